"""The samplers as PyMC step methods."""

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
import pymc as pm
from pymc.stats.convergence import SamplerWarning, WarningType
from pymc.step_methods.compound import BlockedStep
from pymc.util import get_random_generator

from nsh_pymc._adaptation.choose import Tuning, choose, untuned
from nsh_pymc._adaptation.interleaved import Interleaved
from nsh_pymc._adaptation.kernels.chain import new_record, run
from nsh_pymc._adaptation.kernels.state import new_chain
from nsh_pymc._adaptation.settings import Settings
from nsh_pymc._adaptation.starts import jittered
from nsh_pymc._adaptation.warmup import Warmup
from nsh_pymc._diagnostics.checks import tuning_problems
from nsh_pymc._model.density import Density, Point
from nsh_pymc._model.moved import moved_by
from nsh_pymc._native.guard import Guard
from nsh_pymc._native.target import Function

# PyMC renames model_logp to lp, and mean_tree_accept to acceptance_rate. Under any other name the acceptance
# rate would be lost beside NUTS.
_STATS = {
    "model_logp": np.float64,
    "energy": np.float64,
    "mean_tree_accept": np.float64,
    "distance": np.float64,
    "diverging": bool,
    "n_evals": np.int64,
    "n": np.int64,
    "exact": bool,
    "predicted_cost": np.float64,
    "predicted_bias": np.float64,
    "variance_ratio": np.float64,
    "misfit": np.float64,
    "misfit_limit": np.float64,
    "modes": np.int64,
    "unvisited_mass": np.float64,
    "warning": SamplerWarning,
}

# A step that owns every variable does its whole warm-up, compiled, within its first transition. PyMC's own
# tuning draws then only let the chain settle, so by default there are few of them.
_SETTLING, _WARMUP = 64, 1000

_TEXT: Any = np.dtypes.StringDType()


def _declare(**own: type) -> dict[str, Any]:
    return {name: (dtype, None if name == "warning" else []) for name, dtype in (_STATS | own).items()}


class _Step(BlockedStep):
    """What the two step methods share. Each chain's state is made afresh at its first step."""

    def __init__(self, variables: Sequence[Any] | None, settings: Settings, model: Any, rng: Any) -> None:
        if variables is not None and not isinstance(variables, list | tuple):
            variables = [variables]
        self._settings, self._density = settings, Density(pm.modelcontext(model), variables)
        settings.check_gradient(self._density.has_gradient)
        self.vars = self._density.moving
        if self._density.size == self._density.width:
            self.default_tune_steps = _SETTLING
        else:  # A second energy, beside that of NUTS, would break ArviZ's plot of it.
            for declared in self.stats_dtypes[0], self.stats_dtypes_shapes:
                declared.pop("energy", None)  # Unblocked steps share these.
            # The summary must know whose statistics describe each variable. ZarrTrace stores no objects.
            self._moved = moved_by(self._density.model, self.vars)
            self.stats_dtypes[0]["moved"], self.stats_dtypes_shapes["moved"] = _TEXT, (_TEXT, [])
        self._bind()  # Compile here, so that forked workers inherit the result.
        self.setup_chain(get_random_generator(rng), 1000, 1000)

    def _bind(self) -> tuple[Any, Guard]:
        guard = Guard()
        return self._density.bind(guard, value_only=not self._settings.needs_langevin), guard

    def setup_chain(self, rng: Any, tune: int, draws: int) -> None:
        super().setup_chain(rng, tune, draws)
        if self._density.is_outdated():
            raise ValueError("New data have changed the shape of a free variable: make a new step method.")
        self.tune, self._tune, self._n = tune > 0, tune, self._settings.n or max(draws, 1)
        self._live: _LiveChain | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_live": None}

    def step(self, point: Point) -> tuple[Point, list[dict[str, Any]]]:
        if self._live is None:
            self._live = _LiveChain(self, self._density.flatten(point))
        moved, stats = self._live.advance(point, self.tune)
        if "moved" in self.stats_dtypes_shapes:
            stats["moved"] = self._moved
        return point | moved, [stats]


class _LiveChain:
    def __init__(self, step: _Step, x: np.ndarray) -> None:
        density, settings, d = step._density, step._settings, step._density.size
        self._density, self._settings, self._rng = density, settings, step.rng
        self._target, self._guard = step._bind()
        self._chain, self._record = new_chain(x, d), new_record((1,), 0)
        self._seen, self._counted = x, 0
        self._interleaved: Interleaved | None = None

        # PyMC neither checks nor jitters the start when it is given a step.
        movable = np.arange(density.width) < d
        centres, masks = np.tile(x, (4, 1)), np.array([movable & False] + [movable] * 3)
        starts = jittered(self._target, self._chain, centres, masks, self._rng, density.explain)
        self._chain.current.x[:] = x
        self._freeze(untuned(settings, step._n, d))
        if not settings.is_papers_chain or (step._tune and d == density.width):
            warmup = Warmup(self._target, starts, d, density.work, self._rng)
            warmup.run(_WARMUP if step._tune == _SETTLING else step._tune)
            if step._tune and d < density.width:
                self._interleaved = Interleaved(warmup, step._tune)
            else:
                self._finish(warmup)
            if step._tune:
                self._chain.current.x[:] = self._tuning.stationary_start(warmup.pilot.x[-1], self._rng)

    def _freeze(self, tuning: Tuning) -> None:
        self._tuning, self._constants, self._stale = tuning, tuning.stats(), True

    def _finish(self, warmup: Warmup) -> None:
        self._freeze(choose(warmup, self._settings, self._tuning.n))
        self._chain.n_evals[0] += warmup.n_evals
        if found := tuning_problems(self._constants):
            self._constants["warning"] = SamplerWarning(WarningType.BAD_PARAMS, " ".join(found), "warn")

    def advance(self, point: Point, tuning: bool) -> tuple[Point, dict[str, Any]]:
        chain, record, d = self._chain, self._record, self._density.size
        x = self._density.flatten(point)
        if not np.array_equal(x, self._seen):  # Another step has moved, so the cached density is void.
            chain.current.x[:], self._stale = x, True
        if self._interleaved:
            self._interleaved.advance(chain.current.x)
            record.lp[0] = record.acceptance_rate[0] = record.distance[0] = np.nan
            record.diverging[0] = False
            if self._interleaved.finished or not tuning:
                self._finish(self._interleaved.warmup)
                self._interleaved = None
        if not self._interleaved:
            fit, move = self._tuning.fit, self._tuning.move
            run(self._target, fit, move, chain, self._rng, self._stale, Function(), record)
            self._stale = False

        self._guard.check()
        moved = self._density.unflatten(chain.current.x, self._density.moving)
        x[:d] = chain.current.x[:d].astype(self._density.moving[0].dtype)
        self._seen = x
        stats = self._constants | {
            "model_logp": record.lp[0],
            "mean_tree_accept": record.acceptance_rate[0],
            "distance": record.distance[0],
            "diverging": record.diverging[0],
            "n_evals": chain.n_evals[0] - self._counted,
        }
        if d == len(x):
            stats["energy"] = record.energy[0]
        stats.setdefault("warning", None)
        self._constants.pop("warning", None)
        self._counted = chain.n_evals[0]
        return moved, stats


class LinearGaussian(_Step):
    """The thesis's autoregressive chain about a Gaussian fit, tuned for `n` draws. It needs no gradient.

    `vars` are the continuous variables to move; the default is all. The other keywords are as in
    `nsh.sample`.
    """

    name = "nsh_linear_gaussian"
    stats_dtypes_shapes: ClassVar = _declare(coupling=np.float64, noise=np.float64)

    def __init__(
        self,
        vars: Sequence[Any] | None = None,
        *,
        n: int | None = None,
        exact: bool = True,
        coupling: float | None = None,
        noise: float | None = None,
        precondition: str | None = "auto",
        order: int = 2,
        objective: str = "moments",
        model: pm.Model | None = None,
        rng: Any = None,
        blocked: bool = True,
    ) -> None:
        settings = Settings(
            n, "linear_gaussian", exact, coupling, noise, None, None, precondition, order, objective
        )
        super().__init__(vars, settings, model, rng)


class Langevin(_Step):
    """The poster's Langevin chain, preconditioned and tuned for `n` draws; Hamiltonian with more steps.

    `vars` are the continuous variables to move; the default is all. The other keywords are as in
    `nsh.sample`.
    """

    name = "nsh_langevin"
    stats_dtypes_shapes: ClassVar = _declare(step_size=np.float64, leapfrog_steps=np.int64)

    def __init__(
        self,
        vars: Sequence[Any] | None = None,
        *,
        n: int | None = None,
        exact: bool = True,
        step_size: float | None = None,
        leapfrog_steps: int | None = None,
        precondition: str | None = "auto",
        order: int = 2,
        model: pm.Model | None = None,
        rng: Any = None,
        blocked: bool = True,
    ) -> None:
        settings = Settings(n, "langevin", exact, None, None, step_size, leapfrog_steps, precondition, order)
        super().__init__(vars, settings, model, rng)
