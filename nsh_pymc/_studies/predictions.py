"""The thesis's two predictions in a simulated task, its Table 2, and the trials that an experiment needs."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import xarray as xr

from nsh_pymc import neural, theory
from nsh_pymc._studies._prediction_report import NEURON, WORLD, plot, tables

__all__ = ["CAPTION", "plot", "run", "tables"]

CAPTION = (
    "A simulated two-choice task (thesis Figure 6), analysed with the functions that take real recordings. "
    "If the sampler's coupling is positive, the optimal readout leans on the first and last samples; if it "
    "is negative, on the middle ones. That shows in regression weights, and not in raw correlations. A "
    "uniform readout shows raised edges too if the analysed window is narrower than its own. A sampler tuned "
    "to the time allowed varies more when given longer, and a population code does not. The autocorrelation "
    "of a simulated neuron's spikes recovers the budget of Table 2. Bars and bands are 95% intervals."
)

_READOUTS: Any = ("optimal", "uniform")
_CODES: Any = ("sampling", "population")
_BIN = 10.0  # ms
_MARGIN = 3  # bins, by which the control's windows are too narrow or too wide
_BUDGETS = np.array([3, 5, 8, 9, 10, 20, 50, 200])


def _choices(trials: int, n: int, task: dict[str, Any]) -> xr.Dataset:
    parts = []
    for readout in _READOUTS:
        data = neural.simulate_choices(trials, n, readout=readout, **task)
        fit = neural.choice_weights(data["activity"], data["choice"], whole_window=True)
        lagged = neural.choice_correlation(data["activity"], data["choice"], align="start")
        fit["true_weight"] = data["readout"] / task["decision_noise"]
        parts.append(
            fit.assign(
                lagged.rename(lower="correlation_lower", upper="correlation_upper").drop_vars("trials")
            )
        )
    return xr.concat(parts, xr.DataArray(list(_READOUTS), dims="readout", name="readout"))


def _variability(trials: int, budgets: np.ndarray, task: dict[str, Any]) -> xr.Dataset:
    parts, each = [], trials // len(budgets)
    for code in _CODES:
        blocks = [neural.simulate_choices(each, n, code=code, **task) for n in budgets]
        activity = np.concatenate([block["activity"].values[:, : budgets[0]] for block in blocks])
        stimulus = np.concatenate([block["stimulus"].values for block in blocks])
        options = {"groups": len(budgets), "resamples": 400, "random_seed": task["random_seed"]}
        parts.append(neural.variability(activity, np.repeat(budgets, each), conditions=stimulus, **options))
    result = xr.concat(parts, xr.DataArray(list(_CODES), dims="code", name="code"))
    return result.rename(lower="variance_lower", upper="variance_upper").drop_vars(["trials", "mean"])


def _timescale(rng: np.random.Generator) -> xr.Dataset:
    """From the spikes of a neuron whose rate, 100 ± 50 Hz, forgets its past on Table 2's timescale."""
    a = np.exp(-_BIN / NEURON)
    z = neural.LinearCircuit(a, np.sqrt(1 - a**2)).sample(100, chains=2000, random_seed=rng)["posterior/x"]
    spikes = rng.poisson((1 + 0.5 * z.data[..., 0]).clip(0))
    return neural.timescale(spikes, _BIN, world_timescale=WORLD, max_lag=25, resamples=400, random_seed=rng)


def _edge_ratios(noise: float) -> xr.DataArray:
    """The optimal readout's first weight over its second, under each way to tune the sampler."""
    couplings = {
        "coupling ≥ 0, as in the thesis": theory.optimal_coupling(noise, 1, _BUDGETS),
        "coupling of either sign": theory.optimal_coupling(noise, 1, _BUDGETS, bounds=(-1, 1)),
        "either sign, and free noise": theory.optimal_chain(1, _BUDGETS).coupling,
    }
    weights = theory.chain_weights(list(couplings.values()), 3)
    return xr.DataArray(weights[..., 0] / weights[..., 1], {"tuning": list(couplings), "budget": _BUDGETS})


def _windows(trials: int, n: int, experiments: int, level: float, task: dict[str, Any]) -> xr.DataArray:
    """How often each test finds raised edges in a window narrower than the readout's, equal, or wider."""
    margins = np.unique([-min(_MARGIN, (n - 3) // 2), 0, _MARGIN])
    coupling = theory.optimal_coupling(task["noise"], 1, n)

    def verdicts(data: xr.Dataset, margin: int) -> list[bool]:
        with warnings.catch_warnings(
            action="ignore", category=RuntimeWarning
        ):  # `edge_ambiguous` counts them
            fit = neural.choice_weights(data["activity"].loc[:, -margin : n - 1 + margin], data["choice"])
        raised = fit["edge_pvalue"].item() <= level
        return [raised, raised and not fit["edge_ambiguous"], fit["readout_pvalue"].item() <= level]

    def experiment(readout: Any) -> list[list[bool]]:
        data = neural.simulate_choices(trials, n, readout=readout, coupling=coupling, margin=_MARGIN, **task)
        return [verdicts(data, margin) for margin in margins]

    shares = [np.mean([experiment(readout) for _ in range(experiments)], axis=0) for readout in _READOUTS]
    tests = ["edge_pvalue", "edge_pvalue, with no warning", "readout_pvalue"]
    return xr.DataArray(shares, {"readout": list(_READOUTS), "margin": margins, "test": tests})


def run(
    *,
    seed: int,
    trials: int,
    n: int,
    budgets: Sequence[int],
    noise: float,
    decision_noise: float,
    recording_noise: float,
    power_trials: Sequence[int],
    experiments: int,
    window_trials: int,
) -> xr.Dataset:
    rng, sizes = np.random.default_rng(seed), np.unique(budgets)
    noises = {"noise": noise, "decision_noise": decision_noise, "recording_noise": recording_noise}
    task = {**noises, "random_seed": rng}
    power = neural.detection_power(
        power_trials,
        n=n,
        budgets=sizes[[0, -1]].tolist(),
        experiments=experiments,
        task=noises,
        random_seed=rng,
    )
    parts = [_choices(trials, n, task), _variability(trials, sizes, task), _timescale(rng), power]
    dataset = xr.merge(parts, join="exact", compat="no_conflicts", combine_attrs="drop")
    return dataset.assign(
        coupling=("decision_time", theory.optimal_coupling(noise, 1, sizes)),
        edge_ratio=_edge_ratios(noise),
        detected=_windows(window_trials, n, experiments, power.attrs["significance"], task),
    ).assign_attrs(power.attrs, window_trials=window_trials)
