"""One chain of a step method, which PyMC advances a draw at a time."""

from copy import copy, deepcopy
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from pymc.stats.convergence import SamplerWarning, WarningType

from nsh_pymc._adaptation.chains import new_record
from nsh_pymc._adaptation.choose import Tuning, choose, papers_chain
from nsh_pymc._adaptation.cure import Failure, tune_until_sound
from nsh_pymc._adaptation.interleaved import Interleaved
from nsh_pymc._adaptation.recentre import rebound
from nsh_pymc._adaptation.settings import Settings
from nsh_pymc._adaptation.starts import jittered
from nsh_pymc._adaptation.warmup import Warmup, warm_up
from nsh_pymc._decoding.decoder import Sample
from nsh_pymc._diagnostics.checks import problems, tuning_problems
from nsh_pymc._drivers.runs import Chains, failure, posterior_of, settled
from nsh_pymc._model.density import Density
from nsh_pymc._model.outputs import Outputs
from nsh_pymc._model.structure.levels import Hierarchy
from nsh_pymc._native.guard import Guard
from nsh_pymc._native.target import Function
from nsh_pymc._native.threads import workers
from nsh_pymc._transport.posterior import WALKERS, Posterior, Report
from nsh_pymc._transport.transport import apply

_TRIAL = 0.5  # Draws of each walker, as a share of `tune`. Compiled, they cost less than a few of PyMC's.


@dataclass(eq=False)
class ChainState:
    """All that a chain needs to go on, apart from its generator. It can be copied and pickled."""

    tuning: Tuning
    interleaved: Interleaved | None
    x: np.ndarray
    seen: np.ndarray
    z: np.ndarray
    warning: SamplerWarning | None

    def __eq__(self, other: object) -> bool:
        """The tuning holds NaNs, addresses and scratch space, so it is compared by its effect on `z`."""
        return isinstance(other, ChainState) and np.array_equal([self.x, self.z], [other.x, other.z])


class _Frozen(Chains):
    """One chain that draws from the step method's own generator, which PyMC saves and restores."""

    def __init__(self, posterior: Posterior, tuning: Tuning, z: np.ndarray) -> None:
        rng, posterior.rng = posterior.rng, deepcopy(posterior.rng)  # Even spawning would alter its state.
        super().__init__(posterior, tuning, z, Function())
        posterior.rng, self._rngs = rng, [rng]


def _attached(interleaved: Any, posterior: Posterior | None) -> Interleaved | None:
    """A copy of an unfinished warm-up that runs on `posterior`, or that is stored with none."""
    if interleaved := copy(interleaved):
        interleaved._posterior, interleaved._pairs = posterior, list(interleaved._pairs)
        if posterior:
            warmup = interleaved.warmup
            interleaved.warmup = warmup._replace(transport=rebound(posterior, warmup.transport))
    return interleaved


class StepChain:
    """Warms up at once if it moves every variable, and otherwise goes on adapting over `tune` sweeps.

    A kept draw cannot be taken back, so the checks and cures are made on a trial run. Call `begin` or
    `resume` first.
    """

    def __init__(
        self,
        density: Density,
        hierarchy: Hierarchy | None,
        value_only: bool,
        settings: Settings,
        rng: np.random.Generator,
        outputs: Outputs | None,
        tune: int,
    ) -> None:
        self._density, self._settings, self._n, self._guard = density, settings, int(settings.n or 1), Guard()
        gradients = density.size * (settings.decodes and settings.exact and density.has_gradient)
        self._record, self._counted = new_record((1, 1), density.width + 1, gradients), 0
        self._interleaved: Interleaved | None = None
        self._posterior = posterior_of(density, hierarchy, value_only, self._guard, rng)
        self._posterior.walker_rngs = [rng] * WALKERS  # They take turns, so one generator serves them all.
        if outputs:
            columns = outputs.columns(settings.tune_for)
            self._posterior.report = Report(outputs.native.bind(self._guard), outputs.width, columns, tune)

    @property
    def state(self) -> ChainState:
        tuning, z = self._chains.tuning, self._chains.positions[0]
        return ChainState(
            tuning, _attached(self._interleaved, None), self._x.copy(), self._seen, z, self._warning
        )

    def resume(self, state: ChainState) -> None:
        """Go on from a saved state. Doing so uses up neither the generator nor the count of evaluations."""
        posterior, choice = self._posterior, state.tuning.choice
        tuning = state.tuning._replace(choice=choice._replace(transport=rebound(posterior, choice.transport)))
        self._x, self._seen, self._warning = state.x.copy(), state.seen, state.warning
        self._interleaved, self._constants = _attached(state.interleaved, posterior), tuning.stats()
        self._chains = _Frozen(posterior, tuning, state.z[None])
        with self._guard:
            self._chains.advance(new_record((1, 0), 0))  # This computes the density there.
        self._counted = posterior.n_evals

    def begin(self, x: np.ndarray, tune: int) -> None:
        """Warm up from `x`."""
        density, posterior, settings = self._density, self._posterior, self._settings
        self._x, self._seen = np.append(x, 0), x
        is_alone = density.size == density.width
        with self._guard, workers(1, False, self._guard) as pool:
            posterior.runner = pool.run
            # PyMC neither checks nor jitters the start when it is given a step.
            movable = np.outer(np.arange(WALKERS) > 0, np.arange(density.width) < density.size)
            starts = jittered(posterior, np.tile(x, (WALKERS, 1)), movable, density.explain)
            if settings.is_papers_chain and not (settings.decodes or (tune and is_alone)):
                self._freeze(papers_chain(settings, self._n, posterior.has_gradient))
            elif tune and is_alone:
                warmup = warm_up(posterior, starts, tune, settings.reparametrizes, settings.may_jump)
                tune_until_sound(posterior, warmup, settings, self._n, tune, partial(self._trial, tune))
            else:
                warmup = warm_up(posterior, starts, tune, settings.reparametrizes, settings.may_jump)
                if tune:
                    self._interleaved = Interleaved(posterior, warmup, tune, settings.reparametrizes)
                    self._x = warmup.pilot.x[-1].copy()
                self._freeze(choose(posterior, warmup, settings, self._n))
        posterior.runner = None

    def _trial(self, tune: int, warmup: Warmup, tuning: Tuning) -> Failure | None:
        chains = settled(self._posterior, warmup, tuning, WALKERS, tune, Function())
        self._x = tuning.choice.transport.forward(chains.positions)[0]
        self._freeze(tuning)
        if not self._settings.exact:
            return None
        chains.advance(record := new_record((WALKERS, max(1, int(_TRIAL * tune))), self._density.size))
        return failure(problems(record.values, chains.statistics(record), str))

    def _freeze(self, tuning: Tuning) -> None:
        self._chains = _Frozen(self._posterior, tuning, tuning.choice.transport.inverse(self._x[None]))
        self._constants = tuning.stats()
        found = [] if self._interleaved else tuning_problems(self._constants)
        self._warning = SamplerWarning(WarningType.BAD_PARAMS, " ".join(found), "warn") if found else None

    def decoded(self) -> np.ndarray:
        """What the decoder makes of the last draw, (2, output)."""
        record, decoder, report = self._record, self._chains.decoder, self._posterior.report
        assert report
        if decoder is None or self._interleaved or np.isnan(record.lp[0, 0]):
            return np.full((2, report.width), np.nan)
        with self._guard, np.errstate(all="ignore"):
            values = apply(report.function, record.values[0], report.width)[0]
            return decoder.decode(Sample(record.white[0], record.gradient[0], values))[0]

    def advance(self, x: np.ndarray, tuning: bool) -> tuple[np.ndarray, dict[str, Any]]:
        """The next point from `x`, and its statistics. A draw made while adapting has few."""
        record, d = self._record, self._density.size
        changed = x != self._seen  # By another step, which voids the cached density.
        self._x[:-1][changed] = x[changed]
        with self._guard:
            if self._interleaved:
                self._x = self._interleaved.advance(self._x).copy()  # The pilot keeps the original.
                record.lp[:] = record.acceptance_rate[:] = record.distance[:] = np.nan
                record.diverging[:] = False
                if self._interleaved.finished or not tuning:
                    warmup, self._interleaved = self._interleaved.warmup, None
                    self._freeze(choose(self._posterior, warmup, self._settings, self._n))
            elif changed.any():
                self._chains.states[0].current.z[:] = self._chains.tuning.choice.transport.inverse(
                    self._x[None]
                )
                self._chains.stale = True
            if not self._interleaved:
                self._chains.advance(record)
                self._x = record.values[0, 0].copy()

        self._seen = np.append(self._x[:d].astype(self._density.moving[0].dtype), x[d:])
        n_evals, self._counted = self._posterior.n_evals - self._counted, self._posterior.n_evals
        stats: dict[str, Any] = {"leapfrog_steps": n_evals} if "step_size" in self._constants else {}
        stats |= self._constants | {
            "model_logp": record.lp[0, 0],
            "energy": record.energy[0, 0],
            "mean_tree_accept": record.acceptance_rate[0, 0],
            "distance": record.distance[0, 0],
            "diverging": record.diverging[0, 0],
            "n_evals": n_evals,
            "warning": self._warning,
        }
        self._warning = None
        return self._x, stats
