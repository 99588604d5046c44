"""What the filter returns."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr

from nsh_pymc._filtering.inputs import Series
from nsh_pymc._filtering.smoothing.backward import Smoothed
from nsh_pymc._filtering.update.workspace import History
from nsh_pymc._model.one_step import OneStep
from nsh_pymc._results import STAMP

_RESERVED = ("chain", "draw", "time")


@dataclass(frozen=True)
class Belief:
    """What `Filter.update` knows after time step number `time`.

    Attributes
    ----------
    mean, sd, draws
        By variable. The n draws come first.
    learned, learned_se
        The learned parameters, and their standard errors.
    n_evals
        The evaluations of the model that the step took.
    log_evidence
        log p(this observation | the earlier ones), constants included.
    lost
        Whether recent observations fit some other state far better than they fit the belief.
    diverging
        For each draw, whether its transition diverged.
    probability
        For each discrete variable, the probability of each of its values, which come last.
    covariance
        Of the continuous states, flattened in the order of `previous`.
    components
        The mixture: "weight", "<name>_mean" and "<name>_sd" for each continuous state, and the value "<name>"
        of each discrete one. The component comes first.
    """

    time: int
    mean: dict[str, np.ndarray]
    sd: dict[str, np.ndarray]
    draws: dict[str, np.ndarray]
    learned: dict[str, np.ndarray]
    n_evals: int
    log_evidence: float = np.nan
    lost: bool = False
    diverging: np.ndarray = field(default_factory=lambda: np.zeros(0, bool))
    learned_se: dict[str, np.ndarray] = field(default_factory=dict)
    probability: dict[str, np.ndarray] = field(default_factory=dict)
    covariance: np.ndarray = field(default_factory=lambda: np.zeros((0, 0)))
    components: dict[str, np.ndarray] = field(default_factory=dict)


Belief.__module__ = "nsh_pymc"  # Pickles name the public path.


def _draws(step: OneStep, vectors: np.ndarray) -> dict[str, np.ndarray]:
    return {k: v.astype(int) if k in step.cases.support else v for k, v in step.report.split(vectors).items()}


def _components(step: OneStep, numbers: np.ndarray) -> dict[str, dict[str, np.ndarray]]:
    """Unpack `History.components`, by the suffix of each name."""
    size = step.state.size
    return {
        "_mean": step.state.split(numbers[..., 2 : 2 + size]),
        "_sd": step.state.split(numbers[..., 2 + size :]),
        "": step.cases.states.split(step.cases.regimes[numbers[..., 1].astype(int)]),
    }


def belief(step: OneStep, history: History, time: int) -> Belief:
    numbers = history.components[: history.n_components[0], 0]
    parts = {
        k + suffix: v for suffix, arrays in _components(step, numbers).items() for k, v in arrays.items()
    }
    return Belief(
        time=time,
        mean=step.report.split(history.mean[0]),
        sd=step.report.split(history.sd[0]),
        draws=_draws(step, history.draws[0]),
        learned=step.learned.split(history.learned[0]),
        n_evals=int(history.n_evals[0]),
        log_evidence=float(history.log_evidence[0]),
        lost=bool(history.lost[0]),
        diverging=history.diverging[0],
        learned_se=step.learned.split(history.learned_se[0]),
        probability=step.cases.probabilities.split(history.probabilities[0]),
        covariance=history.covariance[0],
        components=parts | {"weight": numbers[:, 0]},
    )


def joined(histories: Sequence[History], lengths: Sequence[int]) -> History:
    """The first `lengths` steps of each, end to end, with only the components that were used."""
    used = max(history.n_components.max(initial=1) for history in histories)
    parts = [
        History._make([*(array[:length] for array in history[:-1]), history.components[:used, :length]])
        for history, length in zip(histories, lengths, strict=True)
    ]
    if len(parts) == 1:
        return parts[0]
    *arrays, components = zip(*parts, strict=True)
    return History._make([*map(np.concatenate, arrays), np.concatenate(components, axis=1)])


class Labels:
    """The dims and coords that a model had when its filter was made."""

    def __init__(self, model: pm.Model) -> None:
        self._dims, self._coords = dict(model.named_vars_to_dims), dict(model.coords)

    def variables(
        self, arrays: Mapping[str, np.ndarray], first: tuple[str, ...], suffix: str = "", last: Mapping = {}
    ) -> dict[str, xr.DataArray]:
        """Name the axes: `first`, then each array's own, then any (dim, labels) in `last`."""
        variables = {}
        for name, array in arrays.items():
            coords = dict([last[name]]) if name in last else {}
            shape = array.shape[len(first) : array.ndim - len(coords)]
            dims = list(self._dims.get(name) or [None] * len(shape))
            trailing = list(coords)
            for axis, size in enumerate(shape):
                labels = self._coords.get(dims[axis])
                if dims[axis] is None or dims[axis] in (*_RESERVED, *first, *trailing):
                    dims[axis] = f"{name}_dim_{axis}"
                coords[dims[axis]] = (
                    np.arange(size) if labels is None else pd.Index(labels, tupleize_cols=False)
                )
            key = name + "_" * (name in _RESERVED) + suffix
            variables[key] = xr.DataArray(array, coords, (*first, *dims, *trailing))
        return variables


def _moments(labels: Labels, step: OneStep, source: History | Smoothed) -> dict[str, xr.DataArray]:
    """Variables with the first one's values share the dim `value`."""
    supports = step.cases.support
    first = next(iter(supports.values()), np.zeros(0))
    last = {k: ("value" if np.array_equal(v, first) else f"{k}_value", v) for k, v in supports.items()}
    means, circular = (
        labels.variables(step.report.split(source.mean), ("time",), "_mean"),
        np.isin(step.reported, step.angles),
    )
    for mean, is_angle in zip(means.values(), step.report.split(circular).values(), strict=True):
        mean.attrs |= {"period": 2 * np.pi} if is_angle.any() else {}
    return (
        means
        | labels.variables(step.report.split(source.sd), ("time",), "_sd")
        | labels.variables(
            step.cases.probabilities.split(source.probabilities), ("time",), "_probability", last
        )
    )


def _belief(labels: Labels, step: OneStep, history: History) -> dict[str, xr.DataArray]:
    numbers, dims = history.components.swapaxes(0, 1), ("time", "component")
    used = np.arange(numbers.shape[1]) < history.n_components[:, None]
    numbers[~used, 2:] = np.nan
    variables: dict[str, xr.DataArray] = {}
    for suffix, arrays in _components(step, numbers).items():
        variables |= labels.variables(arrays, dims, suffix)
    elements = np.array(step.state.labels(), str)
    return variables | {
        "weight": xr.DataArray(numbers[..., 0], dims=dims),
        "covariance": xr.DataArray(
            history.covariance, {"row": elements, "column": elements}, ("time", "row", "column")
        ).rename(row="state_row", column="state_column"),
    }


def _statistics(history: History) -> dict[str, xr.DataArray]:
    length, n = history.diverging.shape
    n_evals = np.ones((1, n, length), np.int32)  # A transition costs one. The rest go to a step's first draw.
    n_evals[0, 0] = history.n_evals - (n - 1)
    each_step = "acceptance_rate", "step_size", "log_evidence", "lost", "n_components"
    return {
        "n_evals": xr.DataArray(n_evals, dims=_RESERVED),
        "diverging": xr.DataArray(history.diverging.T[None], dims=_RESERVED),
    } | {name: xr.DataArray(getattr(history, name), dims="time") for name in each_step}


def tree(
    labels: Labels,
    step: OneStep,
    history: History,
    smoothed: Smoothed | None,
    series: Sequence[Series],
    coords: Mapping[str, object],
    attrs: Mapping[str, object],
) -> xr.DataTree:
    """`coords` are those along time."""
    length, n = history.diverging.shape
    data = {
        name: np.concatenate([part.arrays[name] for part in series])[:length] for name in series[0].arrays
    }
    learned = step.learned if history.learned.shape[1] else step.learned.only([])
    groups = {
        "filtered": _moments(labels, step, history),
        "smoothed": _moments(labels, step, smoothed) if smoothed else {},
        "posterior": labels.variables(
            _draws(step, (smoothed or history).draws.swapaxes(0, 1)[None]), _RESERVED
        ),
        "belief": _belief(labels, step, history),
        "sample_stats": _statistics(history),
        "learned": labels.variables(learned.split(history.learned), ("time",)),
        "learned_se": labels.variables(learned.split(history.learned_se), ("time",)),
        "observed_data": labels.variables({k: v for k, v in data.items() if k in step.observed}, ("time",)),
        "constant_data": labels.variables(
            {k: v for k, v in data.items() if k not in step.observed}, ("time",)
        ),
    }
    datasets = {"/": xr.Dataset(attrs=STAMP)}
    for name, variables in groups.items():
        if variables or name in ("filtered", "posterior"):
            own = {"chain": [0], "draw": np.arange(n)} if name in ("posterior", "sample_stats") else {}
            taken = {*variables, *(dim for v in variables.values() for dim in v.dims)} - {"time"}
            own |= {key + "_" * (key in taken): values for key, values in coords.items()}
            datasets[name] = xr.Dataset(variables, own, {**attrs, **STAMP})
    return xr.DataTree.from_dict(datasets)
