"""The samplers as PyMC step methods."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
import pymc as pm
from pymc.stats.convergence import SamplerWarning
from pymc.step_methods.compound import BlockedStep
from pymc.util import get_random_generator

from nsh_pymc._adaptation.choose import eligible
from nsh_pymc._adaptation.settings import Settings
from nsh_pymc._drivers.step_chain import StepChain
from nsh_pymc._model.density import Density, Point
from nsh_pymc._model.moved import moved_by
from nsh_pymc._model.structure.levels import Hierarchy
from nsh_pymc._native.guard import Guard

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
    "repeats": np.int64,
    "components": np.int64,
    "modes": np.int64,
    "runaway": bool,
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

    def __init__(
        self, variables: Sequence[Any] | None, settings: Settings, model: Any, rewrites: bool, rng: Any
    ) -> None:
        if variables is not None and not isinstance(variables, list | tuple):
            variables = [variables]
        self._settings, self._density = (
            settings,
            Density(pm.modelcontext(model), variables, rewrites=rewrites),
        )
        self._value_only = not eligible(settings, self._density.has_gradient)[0].needs_gradient
        self._hierarchy = Hierarchy(self._density) if settings.reparametrizes else None
        self.vars = self._density.moving
        if self._density.size == self._density.width:
            self.default_tune_steps = _SETTLING
        else:  # A second energy, beside that of NUTS, would break ArviZ's plot of it.
            for declared in self.stats_dtypes[0], self.stats_dtypes_shapes:
                declared.pop("energy", None)  # Unblocked steps share these.
            # The summary must know whose statistics describe each variable. ZarrTrace stores no objects.
            self._moved = moved_by(self._density.model, self.vars)
            self.stats_dtypes[0]["moved"], self.stats_dtypes_shapes["moved"] = _TEXT, (_TEXT, [])
        self._density.bind(Guard(), self._value_only)  # Compile here, so that forked workers inherit it.
        if self._hierarchy:
            self._hierarchy.bind(Guard())
        self.setup_chain(get_random_generator(rng), 1000, 1000)

    def setup_chain(self, rng: Any, tune: int, draws: int) -> None:
        super().setup_chain(rng, tune, draws)
        if self._density.is_outdated():
            raise ValueError(
                "The model, or the shape of a free variable, has changed: make a new step method."
            )
        self.tune, self._tune, self._n = tune > 0, tune, self._settings.n or max(draws, 1)
        self._live: StepChain | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_live": None}

    def step(self, point: Point) -> tuple[Point, list[dict[str, Any]]]:
        density, x = self._density, self._density.flatten(point)
        if self._live is None:
            tune, settings = (
                _WARMUP if self._tune == _SETTLING else self._tune,
                replace(self._settings, n=self._n),
            )
            self._live = StepChain(density, self._hierarchy, self._value_only, settings, tune, x, self.rng)
        x, stats = self._live.advance(x, self.tune)
        if "moved" in self.stats_dtypes_shapes:
            stats["moved"] = self._moved
            del stats["energy"]
        return point | density.unflatten(x, density.moving), [stats]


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
        reparametrize: str | None = "auto",
        order: int = 2,
        objective: str = "moments",
        model: pm.Model | None = None,
        rewrites: bool = True,
        rng: Any = None,
        blocked: bool = True,
    ) -> None:
        settings = Settings(
            n=n,
            methods=("linear_gaussian",),
            exact=exact,
            coupling=coupling,
            noise=noise,
            precondition=precondition,
            reparametrize=reparametrize,
            order=order,
            objective=objective,
        )
        super().__init__(vars, settings, model, rewrites, rng)


class Langevin(_Step):
    """The poster's Langevin chain, preconditioned and tuned for `n` draws; Hamiltonian with more steps.

    Unless `step_size` or `leapfrog_steps` is given, it takes a no-U-turn length where a fixed one will not
    do.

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
        target_accept: float | None = None,
        precondition: str | None = "auto",
        reparametrize: str | None = "auto",
        order: int = 2,
        model: pm.Model | None = None,
        rewrites: bool = True,
        rng: Any = None,
        blocked: bool = True,
    ) -> None:
        settings = Settings(
            n=n,
            methods=("langevin", "walnuts"),
            exact=exact,
            step_size=step_size,
            leapfrog_steps=leapfrog_steps,
            target_accept=target_accept,
            precondition=precondition,
            reparametrize=reparametrize,
            order=order,
        )
        super().__init__(vars, settings, model, rewrites, rng)
