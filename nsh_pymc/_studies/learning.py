"""Learning tuning curves online from a few samples a step: the poster's section 4."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr

import nsh_pymc as nsh
from nsh_pymc._studies import _cues, _tracking
from nsh_pymc._studies._learning_report import CENTRAL, PARTS, plot, tables
from nsh_pymc.neural._population import Population

__all__ = ["CAPTION", "plot", "run", "tables"]

CAPTION = (
    "The poster's chain tracks a simulated moving source from 200 Poisson neurons, and learns the centres "
    "and widths of their tuning curves by online EM, from the plain average over its samples. Centres start "
    "with errors of sd 2, and widths 30% too large. One sample a step is enough for the neurons that the "
    "source visits. Those beyond ±20 are rarely driven, and are not learned: their centres do move, but "
    "their error falls little. The spikes cannot reveal a shift of all centres at once, so the model holds "
    "the mean of the central ones fixed. The poster puts its boundary effects down to underestimated "
    "uncertainty. To test that, the controls learn from the same spikes with the posterior's variance "
    "scaled, and nothing else changed. Learned values are averages over the last quarter of a run. Bands, "
    f"bars and ± are standard errors over independent runs. {_cues.FITTED}"
)

_PARTS_AT_ONCE = 5
_CONTROL_DRAWS = 2  # The fewest with which the gradient decoder corrects a variance too.


def _model(start: Population) -> tuple[pm.Model, Any]:
    """The model, and its function from the learned `positions` (..., neuron) to the centres.

    Its density is raised to the power 1 / `variance`, which scales the posterior's variance about its mode.
    """
    central = 1.0 * (abs(start.centres) < CENTRAL)

    def anchored(positions: Any) -> Any:
        return positions - central * ((positions - start.centres) * central / central.sum()).sum(
            -1, keepdims=True
        )

    with pm.Model() as model:
        centres, widths = anchored(pm.Data("positions", start.centres)), pm.Data("widths", start.widths)
        variance, counts = pm.Data("variance", 1.0), pm.Data("counts", np.zeros(len(start.gains)))
        sd = (variance * _tracking.PROCESS_VARIANCE) ** 0.5
        x = pm.Normal("x", _tracking.PERSISTENCE * pm.Data("x_prev", 0.0), sd)
        pm.Potential("spikes", Population(centres, widths, start.gains).log_likelihood(x, counts) / variance)
    return model, anchored


def _learn(model: pm.Model, counts: np.ndarray, variance: float, **settings: Any) -> tuple[np.ndarray, Any]:
    """The positions and widths (2, part, neuron), and the draws (draw, time) of the last part."""
    tracker = nsh.Filter(model, {"x": "x_prev"}, components=1, learn=["positions", "widths"], **settings)
    parts = []
    for part in np.split(counts, PARTS // _PARTS_AT_ONCE):
        # Until the curves are learned, or with too little variance, the filter rightly faults the model.
        with warnings.catch_warnings(action="ignore", category=nsh.SamplingWarning):
            tree = tracker.run({"counts": part, "variance": np.full(len(part), variance)}, progressbar=False)
        paths = [tree["learned"][name].data for name in ("positions", "widths")]
        parts.append([path.reshape(_PARTS_AT_ONCE, -1, path.shape[1]).mean(axis=1) for path in paths])
    return np.concatenate(parts, axis=1), tree["posterior/x"].data[0, :, -len(counts) // PARTS :]


def _repeat(
    budgets: np.ndarray, scales: np.ndarray, steps: int, step_size: float, rng: np.random.Generator
) -> xr.Dataset:
    """Every chain and control, from one start and on one series of spikes."""
    true = _cues.population()
    start = Population(rng.normal(true.centres, 2), 1.3 * true.widths, true.gains)
    (model, anchored), length = _model(start), -(-steps // PARTS)
    counts = _tracking.simulate_source(true, PARTS * length, rng)[1]
    chain: dict[str, Any] = {"decoder": "mean", "step_size": step_size, "precondition": None}
    runs = [(1.0, chain | {"n": budget}) for budget in budgets] + [(v, {"n": _CONTROL_DRAWS}) for v in scales]
    centres, widths = (np.tile(first, (len(runs), PARTS + 1, 1)) for first in start[:2])
    dispersion = np.empty(len(runs))
    for i, (variance, settings) in enumerate(runs):
        (positions, widths[i, 1:]), draws = _learn(model, counts, variance, random_seed=rng, **settings)
        centres[i, 1:] = anchored(positions)
        learned = Population(centres[i, -1], widths[i, -1], true.gains)
        mean, sd = _tracking.source_kalman(learned, counts[-2 * length :])
        dispersion[i] = np.mean(((draws - mean[length:]) / sd[length:]) ** 2)
    variables: dict[str, Any] = {
        "true_centre": ("neuron", true.centres),
        "true_width": ("neuron", true.widths),
    }
    for prefix, dim, part in (
        ("", "n", slice(len(budgets))),
        ("control_", "variance", slice(len(budgets), None)),
    ):
        variables[f"{prefix}centre"] = (dim, "time", "neuron"), centres[part]
        variables[f"{prefix}width"] = (dim, "time", "neuron"), widths[part]
        variables[f"{prefix}dispersion"] = dim, dispersion[part]
    return xr.Dataset(variables, {"n": budgets, "variance": scales, "time": length * np.arange(PARTS + 1)})


def run(
    *, seed: int, n: Sequence[int], steps: int, step_size: float, variances: Sequence[float], repeats: int = 1
) -> xr.Dataset:
    """The first repeat's variables, and those of all repeats as ``repeated_<name>``."""
    rng = np.random.default_rng(seed)
    each = [_repeat(np.unique(n), np.unique(variances), steps, step_size, rng) for _ in range(repeats)]
    learned = xr.concat([own.drop_vars(["true_centre", "true_width"]) for own in each], "repeat")
    return each[0].assign({f"repeated_{name}": values for name, values in learned.items()})
