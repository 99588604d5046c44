"""The samplers as PyMC step methods."""

import json
import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import product
from typing import Any, ClassVar, cast

import numpy as np
import pymc as pm
from pymc.model import Model
from pymc.stats.convergence import SamplerWarning
from pymc.step_methods import STEP_METHODS
from pymc.step_methods.compound import BlockedStep, Competence, StepMethodState
from pymc.step_methods.state import dataclass_state
from pymc.util import RandomGenerator, get_default_varnames, get_random_generator
from pymc.vartypes import continuous_types
from pytensor.tensor import TensorVariable
from rich.progress import TextColumn
from rich.table import Column

from nsh_pymc._adaptation.choose import eligible
from nsh_pymc._adaptation.settings import Settings
from nsh_pymc._arguments import names
from nsh_pymc._drivers.step_chain import ChainState, StepChain
from nsh_pymc._model.density import Density, Point
from nsh_pymc._model.moved import moved_by
from nsh_pymc._model.outputs import Outputs
from nsh_pymc._model.structure.levels import Hierarchy
from nsh_pymc._native.guard import Guard
from nsh_pymc._results import DECODED

# PyMC renames model_logp to lp, and mean_tree_accept to acceptance_rate. Under any other name the acceptance
# rate would be lost beside NUTS.
_STATS = {
    "model_logp": np.float64,
    "energy": np.float64,
    "mean_tree_accept": np.float64,
    "distance": np.float64,
    "diverging": bool,
    "divergences": int,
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
    "lost_mass": bool,
    "cured": np.int64,
    "unvisited_mass": np.float64,
    "warning": SamplerWarning,
}

_LOG = logging.getLogger("nsh_pymc")
_PROGRESS = {"divergences": "Divergences", "n_evals": "Evals"}
_LENGTH = 1000  # The tuning and the kept draws that are assumed until PyMC says, as it would by default.
_TEXT: Any = np.dtypes.StringDType()


def _declare(**own: type) -> dict[str, Any]:
    return {name: (dtype, None if name == "warning" else []) for name, dtype in (_STATS | own).items()}


@dataclass_state
class _StepState(StepMethodState):
    tune: bool
    _tune: int
    _n: int
    _divergences: int
    _chain_state: ChainState | None


class _Step(BlockedStep):
    """What the two step methods share. Each chain's state is made afresh at its first step."""

    _state_class = _StepState

    def __init__(
        self,
        variables: Sequence[TensorVariable] | TensorVariable | None,
        settings: Settings,
        model: Model | None,
        rewrites: bool,
        rng: RandomGenerator,
        initial_point: Point | None,
    ) -> None:
        if variables is not None and not isinstance(variables, list | tuple):
            variables = [cast(TensorVariable, variables)]
        self._settings = settings
        self._density = Density(pm.modelcontext(model), variables, rewrites=rewrites)
        for name, shape in self._density.shapes.items():
            if initial_point and name in initial_point and (given := np.shape(initial_point[name])) != shape:
                raise ValueError(f"initial_point gives {name} the shape {given}, but the model's is {shape}.")
        self._value_only = not eligible(settings, self._density.has_gradient)[0].method.needs_gradient
        self._hierarchy = Hierarchy(self._density) if settings.reparametrizes else None
        self.vars = self._density.moving
        if self._density.size < self._density.width:
            # A second energy, beside that of NUTS, would break ArviZ's plot of it.
            for declared in self.stats_dtypes[0], self.stats_dtypes_shapes:
                declared.pop("energy", None)  # Unblocked steps share these.
            # The summary must know whose statistics describe each variable. ZarrTrace stores no objects.
            self._moved = moved_by(self._density.model, self.vars)
            self.stats_dtypes[0]["moved"], self.stats_dtypes_shapes["moved"] = _TEXT, (_TEXT, [])
        self._outputs = self._reported() if settings.decodes or settings.tune_for else None
        self._declare_decoder()
        self._density.bind(Guard(), self._value_only)  # Compile here, so that forked workers inherit it.
        if self._hierarchy:
            self._hierarchy.bind(Guard())
        self.setup_chain(get_random_generator(rng), _LENGTH, _LENGTH)

    def _reported(self) -> Outputs:
        """The variables and deterministics that this step moves."""
        shares = json.loads(moved_by(self._density.model, self.vars))
        outputs = Outputs(self._density, get_default_varnames(shares["wholly"] + shares["partly"], False))
        outputs.read_data(self._density.any_point())
        outputs.columns(self._settings.tune_for)
        outputs.native.bind(Guard())
        return outputs

    def _declare_decoder(self) -> None:
        """PyMC's traces take an array as a statistic only in its dtype, and Zarr only in its shape."""
        shapes: dict[str, tuple[Any, list[int]]] = {}
        if self._settings.decoder != "weighted":
            shapes["decoder"] = np.int64, []
        if self._outputs and self._settings.decodes:
            shapes["decoder_fallback"] = np.int64, []
            for (name, columns), kind in product(self._outputs.layout.items(), DECODED):
                shapes[f"{name}_{kind}"] = np.float64, [len(columns)]
        dtypes = {name: np.dtype((kind, tuple(shape))) for name, (kind, shape) in shapes.items()}
        self.__dict__.update(  # Copies, as unblocked steps share these.
            stats_dtypes_shapes=self.stats_dtypes_shapes | shapes,
            stats_dtypes=[self.stats_dtypes[0] | dtypes],
        )

    def setup_chain(self, rng: RandomGenerator, tune: int, draws: int) -> None:
        super().setup_chain(rng, tune, draws)
        if self._density.is_outdated():
            raise ValueError(
                "The model, or the shape of a free variable, has changed: make a new step method."
            )
        if self._outputs:
            layout = self._outputs.layout
            self._outputs.read_data(self._density.any_point())
            if layout != self._outputs.layout:
                raise ValueError("The shape of a deterministic has changed: make a new step method.")
        self.tune, self._tune, self._n = tune > 0, tune, self._settings.n or max(draws, 1)
        self._divergences = 0
        self._chain: StepChain | ChainState | None = None

    @property
    def _chain_state(self) -> ChainState | None:
        return self._chain.state if isinstance(self._chain, StepChain) else self._chain

    @_chain_state.setter
    def _chain_state(self, state: ChainState | None) -> None:
        self._chain = state

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_chain": self._chain_state}

    @staticmethod
    def _progressbar_config(n_chains: int = 1) -> tuple[list[TextColumn], dict[str, list[int]]]:
        columns = [
            TextColumn(f"{{task.fields[{name}]}}", table_column=Column(heading, ratio=1))
            for name, heading in _PROGRESS.items()
        ]
        return columns, {name: [0] * n_chains for name in _PROGRESS}

    @staticmethod
    def _make_progressbar_update_functions() -> tuple[Callable[[dict[str, Any]], dict[str, Any]]]:
        return (
            lambda stats: {name: stats[name] for name in _PROGRESS} | {"failing": stats["divergences"] > 0},
        )

    def _running(self, x: np.ndarray) -> StepChain:
        if isinstance(self._chain, StepChain):
            return self._chain
        settings = replace(self._settings, n=self._n)
        chain = StepChain(
            self._density, self._hierarchy, self._value_only, settings, self.rng, self._outputs, self._tune
        )
        if self._chain is None:
            chain.begin(x, self._tune)
            if mismatch := chain.mismatch():
                _LOG.warning("%s Warm-up is made again.", mismatch)
                return self._running(x)
        else:
            chain.resume(self._chain)
        self._chain = chain
        return chain

    def step(self, point: Point) -> tuple[Point, list[dict[str, Any]]]:
        """One transition from `point`: the next point, and its statistics."""
        density, x = self._density, self._density.flatten(point)
        x, stats = (chain := self._running(x)).advance(x, self.tune)
        if self._outputs and self._settings.decodes:
            for kind, row in zip(DECODED, chain.decoded(), strict=True):
                stats |= {
                    f"{name}_{kind}": row[own.start : own.stop] for name, own in self._outputs.layout.items()
                }
        self._divergences += bool(stats["diverging"]) and not self.tune
        stats["divergences"] = self._divergences
        if "moved" in self.stats_dtypes_shapes:
            stats["moved"] = self._moved
            del stats["energy"]
        return point | density.unflatten(x, density.moving), [stats]


class LinearGaussian(_Step):
    """The thesis's autoregressive chain about a Gaussian fit, tuned for `n` draws. It needs no gradient.

    `vars` are the continuous variables to move; the default is all. `rng`, `blocked` and `initial_point`
    are as for PyMC's steps. `compile_kwargs` has no effect, since the density is always compiled for the CPU.
    The other keywords are as in `nsh.sample`.
    """

    name = "nsh_linear_gaussian"
    stats_dtypes_shapes: ClassVar = _declare(coupling=np.float64, noise=np.float64)

    def __init__(
        self,
        vars: Sequence[TensorVariable] | None = None,
        *,
        n: int | None = None,
        exact: bool = True,
        coupling: float | None = None,
        noise: float | None = None,
        precondition: str | None = "auto",
        reparametrize: str | None = "auto",
        order: int = 2,
        objective: str = "moments",
        decoder: str = "weighted",
        tune_for: Sequence[str] | None = None,
        model: pm.Model | None = None,
        rewrites: bool = True,
        rng: RandomGenerator = None,
        blocked: bool = True,
        initial_point: Point | None = None,
        compile_kwargs: Mapping[str, Any] | None = None,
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
            decoder=decoder,
            tune_for=names(tune_for),
        )
        super().__init__(vars, settings, model, rewrites, rng, initial_point)

    @staticmethod
    def competence(var: TensorVariable, has_grad: bool) -> Competence:
        """Once in PyMC's `STEP_METHODS`, it takes the continuous variables that `Langevin` does not."""
        if var.dtype not in continuous_types:
            return Competence.INCOMPATIBLE
        return Competence.COMPATIBLE if has_grad and Langevin in STEP_METHODS else Competence.IDEAL


class Langevin(_Step):
    """The poster's Langevin chain, preconditioned and tuned for `n` draws; Hamiltonian with more steps.

    Unless `step_size` or `leapfrog_steps` is given, it takes a no-U-turn length where a fixed one will not
    do.

    `vars` are the continuous variables to move; the default is all. `rng`, `blocked` and `initial_point`
    are as for PyMC's steps. `compile_kwargs` has no effect, since the density is always compiled for the CPU.
    The other keywords are as in `nsh.sample`.
    """

    name = "nsh_langevin"
    stats_dtypes_shapes: ClassVar = _declare(
        step_size=np.float64,
        leapfrog_steps=np.int64,
        depth=np.int64,
        tree_size=np.float64,
        reached_max_treedepth=bool,
        refused_steps=np.int64,
    )

    def __init__(
        self,
        vars: Sequence[TensorVariable] | None = None,
        *,
        n: int | None = None,
        exact: bool = True,
        step_size: float | None = None,
        leapfrog_steps: int | None = None,
        target_accept: float | None = None,
        precondition: str | None = "auto",
        reparametrize: str | None = "auto",
        order: int = 2,
        decoder: str = "weighted",
        tune_for: Sequence[str] | None = None,
        model: pm.Model | None = None,
        rewrites: bool = True,
        rng: RandomGenerator = None,
        blocked: bool = True,
        initial_point: Point | None = None,
        compile_kwargs: Mapping[str, Any] | None = None,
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
            decoder=decoder,
            tune_for=names(tune_for),
        )
        super().__init__(vars, settings, model, rewrites, rng, initial_point)

    @staticmethod
    def competence(var: TensorVariable, has_grad: bool) -> Competence:
        """Once in PyMC's `STEP_METHODS`, it takes the variables that NUTS would."""
        return Competence.IDEAL if has_grad and var.dtype in continuous_types else Competence.INCOMPATIBLE
