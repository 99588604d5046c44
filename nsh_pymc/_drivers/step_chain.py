"""One chain of a step method, which PyMC advances a draw at a time."""

from copy import copy, deepcopy
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from pymc.stats.convergence import SamplerWarning, WarningType

from nsh_pymc._adaptation.chains import new_trace
from nsh_pymc._adaptation.choose import Tuning, choose
from nsh_pymc._adaptation.cure import Failure, Stage, attempt_until_sound, first_stage
from nsh_pymc._adaptation.interleaved import Interleaved
from nsh_pymc._adaptation.recentre import rebound
from nsh_pymc._adaptation.settings import Settings
from nsh_pymc._adaptation.starts import jittered
from nsh_pymc._decoding.decoder import Sample
from nsh_pymc._diagnostics.checks import problems, tuning_problems
from nsh_pymc._drivers.attempts import account_for, failure
from nsh_pymc._drivers.binding import posterior_of
from nsh_pymc._drivers.runs import Chains, settled
from nsh_pymc._kernels.state import Tree
from nsh_pymc._model.density import Density
from nsh_pymc._model.outputs import Outputs
from nsh_pymc._model.structure.levels import Hierarchy
from nsh_pymc._native.guard import Guard
from nsh_pymc._native.target import Function
from nsh_pymc._native.threads import workers
from nsh_pymc._posterior.posterior import WARMUP_CHAINS, Context, Posterior, Report
from nsh_pymc._transport.mixture import labelled
from nsh_pymc._transport.transport import apply

_TRIAL = 0.5  # Draws of each chain, as a share of `tune`. Compiled, they cost less than a few of PyMC's.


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
        self._trace, self._counted = new_trace((1, 1), density.width + 1, gradients, trees=True), 0
        self._interleaved: Interleaved | None = None
        self._outputs = outputs
        self._posterior = posterior_of(density, hierarchy, value_only, self._guard, rng)
        self._posterior.warmup_rngs = [
            rng
        ] * WARMUP_CHAINS  # They take turns, so one generator serves them all.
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
            self._chains.advance(new_trace((1, 0), 0))  # This computes the density there.
        self._counted = posterior.n_evals

    def begin(self, x: np.ndarray, tune: int) -> None:
        """Warm up from `x`."""
        density, posterior = self._density, self._posterior
        self._x, self._seen = np.append(x, 0), x
        with self._guard, workers(1, False, self._guard) as pool:
            posterior.runner = pool.run
            # PyMC neither checks nor jitters the start when it is given a step.
            movable = np.outer(np.arange(WARMUP_CHAINS) > 0, np.ones(density.width, bool))
            starts = jittered(posterior, np.tile(x, (WARMUP_CHAINS, 1)), movable, density.explain)
            stage = first_stage(posterior, starts, self._settings, tune)
            attempt_until_sound(posterior, stage, self._settings, tune, partial(self._attempt, tune))
        posterior.runner = None

    def _attempt(self, tune: int, stage: Stage) -> Failure | None:
        """Take up a tuning, and try it if no other step moves the posterior."""
        posterior, found, (warmup, tuning, failed, *_) = self._posterior, None, stage
        if warmup and tune and posterior.context is Context.PYMC:
            self._interleaved = Interleaved(posterior, warmup, tune, self._settings.reparametrizes)
            self._x = warmup.pilot.x[-1].copy()
        elif warmup and tune:
            chains = settled(posterior, warmup, tuning, WARMUP_CHAINS, tune, Function())
            self._x = tuning.choice.transport.forward(chains.positions)[0]
            if self._settings.exact:
                chains.advance(trace := chains.new_trace(max(1, int(_TRIAL * tune)), posterior.d))
                account_for(chains, trace, failed)
                tuning, stats = chains.tuning, chains.statistics(trace)
                found = failure(
                    chains, trace, problems(trace.values, stats, lambda i: posterior.name(np.array([i])))
                )
        self._freeze(tuning)
        return found

    def mismatch(self) -> str | None:
        """What our compiler gets wrong where warm-up has ended, if anything. No draw has been kept yet."""
        if self._chains.tuning.report.runaway:
            return None
        x = self._x[None]
        return self._density.verify(x) or (self._outputs.verify(x) if self._outputs else None)

    def _freeze(self, tuning: Tuning) -> None:
        self._chains = _Frozen(self._posterior, tuning, tuning.choice.transport.inverse(self._x[None]))
        self._constants = tuning.stats()
        found = [] if self._interleaved else tuning_problems(self._constants)
        self._warning = SamplerWarning(WarningType.BAD_PARAMS, " ".join(found), "warn") if found else None

    def decoded(self) -> np.ndarray:
        """What the decoder makes of the last draw, (2, output)."""
        trace, decoder, report = self._trace, self._chains.decoder, self._posterior.report
        assert report
        if decoder is None or self._interleaved or np.isnan(trace.lp[0, 0]):
            return np.full((2, report.width), np.nan)
        with self._guard, np.errstate(all="ignore"):
            values = apply(report.function, trace.values[0], report.width)[0]
            return decoder.decode(Sample(trace.white[0], trace.gradient[0], values))[0]

    def advance(self, x: np.ndarray, tuning: bool) -> tuple[np.ndarray, dict[str, Any]]:
        """The next point from `x`, and its statistics. A draw made while adapting has few."""
        trace, d = self._trace, self._density.size
        trace.tree[:] = 0
        changed = x != self._seen  # By another step, which voids the cached density.
        self._x[:-1][changed] = x[changed]
        with self._guard:
            if self._interleaved:
                self._x = self._interleaved.advance(self._x).copy()  # The pilot keeps the original.
                trace.lp[:] = trace.acceptance_rate[:] = trace.distance[:] = np.nan
                trace.diverging[:] = False
                if self._interleaved.finished or not tuning:
                    warmup, self._interleaved = self._interleaved.warmup, None
                    self._freeze(choose(self._posterior, warmup, self._settings, self._n))
            elif changed.any():
                # Other steps move the point as if it had no label, so its old one may no longer suit it.
                transport = self._chains.tuning.choice.transport
                self._chains.states[0].current.z[:] = transport.inverse(
                    labelled(transport, self._x[None], self._posterior.rng)
                )
                self._chains.stale = True
            if not self._interleaved:
                self._chains.advance(trace)
                self._x = trace.values[0, 0].copy()

        self._seen = np.append(self._x[:d].astype(self._density.moving[0].dtype), x[d:])
        n_evals, self._counted = self._posterior.n_evals - self._counted, self._posterior.n_evals
        stats: dict[str, Any] = {}
        if (family := self._chains.tuning.family).method.needs_gradient:  # PyMC renames the first two.
            stats = dict(zip(("depth", "tree_size", *Tree._fields[2:]), trace.tree[0, 0], strict=True))
        if family.builds_trees:
            stats["leapfrog_steps"] = n_evals
        stats |= self._constants | {
            "model_logp": trace.lp[0, 0],
            "energy": trace.energy[0, 0],
            "mean_tree_accept": trace.acceptance_rate[0, 0],
            "distance": trace.distance[0, 0],
            "diverging": trace.diverging[0, 0],
            "n_evals": n_evals,
            "warning": self._warning,
        }
        self._warning = None
        return self._x, stats
