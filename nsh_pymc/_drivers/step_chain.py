"""One chain of a step method, which PyMC advances a draw at a time."""

from functools import partial
from typing import Any

import numpy as np
from pymc.stats.convergence import SamplerWarning, WarningType

from nsh_pymc._adaptation.chains import new_record
from nsh_pymc._adaptation.choose import Tuning, choose, papers_chain
from nsh_pymc._adaptation.cure import Failure, tune_until_sound
from nsh_pymc._adaptation.interleaved import Interleaved
from nsh_pymc._adaptation.settings import Settings
from nsh_pymc._adaptation.starts import jittered
from nsh_pymc._adaptation.warmup import Warmup, warm_up
from nsh_pymc._diagnostics.checks import problems, tuning_problems
from nsh_pymc._drivers.runs import Chains, failure, posterior_of, settled
from nsh_pymc._model.density import Density
from nsh_pymc._model.structure.levels import Hierarchy
from nsh_pymc._native.guard import Guard
from nsh_pymc._native.target import Function
from nsh_pymc._native.threads import workers
from nsh_pymc._transport.posterior import WALKERS
from nsh_pymc._transport.transport import Transport

_TRIAL = 0.5  # Draws of each walker, as a share of `tune`. Compiled, they cost less than a few of PyMC's.


class StepChain:
    """Warms up at once if it moves every variable, and otherwise goes on adapting over `tune` sweeps.

    A kept draw cannot be taken back, so the checks and cures are made on a trial run.
    """

    def __init__(
        self,
        density: Density,
        hierarchy: Hierarchy | None,
        value_only: bool,
        settings: Settings,
        tune: int,
        x: np.ndarray,
        rng: np.random.Generator,
    ) -> None:
        self._density, self._settings, self._n, self._guard = density, settings, int(settings.n or 1), Guard()
        self._record, self._counted = new_record((1, 1), density.width + 1), 0
        self._x, self._seen = np.append(x, 0), x
        self._interleaved: Interleaved | None = None
        is_alone = density.size == density.width
        with self._guard, workers(1, False, self._guard) as pool:
            self._posterior = posterior = posterior_of(
                density, hierarchy, value_only, self._guard, rng, pool.run
            )
            # PyMC neither checks nor jitters the start when it is given a step.
            movable = np.outer(np.arange(WALKERS) > 0, np.arange(density.width) < density.size)
            starts = jittered(posterior, np.tile(x, (WALKERS, 1)), movable, density.explain)
            if settings.is_papers_chain and not (tune and is_alone):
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
        self._chains = Chains(self._posterior, tuning, self._white(tuning.choice.transport), Function())
        self._constants = tuning.stats()
        found = [] if self._interleaved else tuning_problems(self._constants)
        self._warning = SamplerWarning(WarningType.BAD_PARAMS, " ".join(found), "warn") if found else None

    def _white(self, transport: Transport) -> np.ndarray:
        return transport.inverse(self._x[None])

    def advance(self, x: np.ndarray, tuning: bool) -> tuple[np.ndarray, dict[str, Any]]:
        """The next point from `x`, and its statistics. A draw made while adapting has few."""
        record, d = self._record, self._density.size
        changed = x != self._seen  # By another step, which voids the cached density.
        self._x[:-1][changed] = x[changed]
        with self._guard:
            if self._interleaved:
                self._x = self._interleaved.advance(self._x)
                record.lp[:] = record.acceptance_rate[:] = record.distance[:] = np.nan
                record.diverging[:] = False
                if self._interleaved.finished or not tuning:
                    warmup, self._interleaved = self._interleaved.warmup, None
                    self._freeze(choose(self._posterior, warmup, self._settings, self._n))
            elif changed.any():
                self._chains.states[0].current.z[:] = self._white(self._chains.tuning.choice.transport)[0]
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
