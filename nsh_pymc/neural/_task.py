"""The thesis's Figure 6 as a two-choice task, and the trials needed to test its predictions."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np
import xarray as xr

from nsh_pymc._arguments import one_of, whole
from nsh_pymc._results import STAMP
from nsh_pymc.neural._choices import choice_weights
from nsh_pymc.neural._linear import LinearCircuit
from nsh_pymc.neural._population import Population
from nsh_pymc.neural._tree import Seed
from nsh_pymc.neural._variability import variability
from nsh_pymc.theory import chain_weights, optimal_coupling
from nsh_pymc.theory._arguments import as_positive, check_finite, require

# With this prior, these neurons leave a posterior sd near 1, which is the task's unit.
_SENSORS = Population(np.arange(-15.0, 16, 2), np.full(16, 4.0), np.full(16, 30.0))
_PRIOR_SD = 4.0
_NOISE = 1 / 3  # as in the thesis's Figure 5
_STIMULI = (-1.0, -0.5, 0.0, 0.5, 1.0)


def simulate_choices(
    trials: int,
    n: int = 10,
    *,
    code: Literal["sampling", "population"] = "sampling",
    readout: Literal["optimal", "uniform"] = "optimal",
    noise: float = _NOISE,
    coupling: float | None = None,
    decision_noise: float = 0.25,
    recording_noise: float = 0.0,
    margin: int = 0,
    random_seed: Seed = None,
) -> xr.Dataset:
    """Simulate a subject who reports whether a stimulus is positive.

    Sixteen Poisson neurons respond to the stimulus and define a posterior of sd near 1. A neuron represents
    it for n time bins, and a readout takes the sign of a weighted average of that neuron's activity.

    Parameters
    ----------
    trials, n
        The number of trials, and of time bins in each.
    code
        A sampling neuron follows the stationary linear-Gaussian chain about the posterior mean. In the
        population code it holds that mean throughout, with the same noise in each bin and no coupling.
    readout
        The decoding weights of the chain, or equal weights.
    noise, coupling
        The chain's, in units of the posterior sd. By default the coupling is the best for n.
    decision_noise
        The scale of logistic noise in the readout. The true choice weights are ``readout / decision_noise``.
    recording_noise
        The sd of Gaussian noise that the experimenter sees and the readout does not.
    margin
        Further bins at each end, which the experimenter records and the readout ignores.

    Returns
    -------
    Dataset
        ``activity`` (trial, time); ``choice``, ``stimulus``, ``posterior_mean`` and ``posterior_sd`` by
        trial; ``readout`` by time; and the ``coupling``.
    """
    one_of("code", code, ("sampling", "population"))
    one_of("readout", readout, ("optimal", "uniform"))
    noise = as_positive("noise", noise)
    for name, value in {"decision_noise": decision_noise, "recording_noise": recording_noise}.items():
        check_finite(**{name: value})
        require(np.ndim(value) == 0 and value >= 0, f"{name} must be one number, and cannot be negative.")
    check_finite(coupling=0 if coupling is None else coupling)
    rng, n, margin = np.random.default_rng(random_seed), whole("n", n), whole("margin", margin, 0)
    stimulus = rng.choice(_STIMULI, whole("trials", trials))
    precision, shift = _SENSORS.population_code(rng.poisson(_SENSORS.rates(stimulus)))
    variance = 1 / (precision + _PRIOR_SD**-2)

    if code == "population":
        coupling = 0.0
    elif coupling is None:
        coupling = optimal_coupling(noise, 1, n)
    require(
        np.ndim(coupling) == 0 and abs(coupling) < 1, "coupling must be one number strictly between -1 and 1."
    )
    z = LinearCircuit(coupling, noise)._states(n + 2 * margin, trials, None, rng)[..., 0]
    activity = (shift * variance)[:, None] + np.sqrt(variance)[:, None] * z
    weights = np.pad(chain_weights(coupling if readout == "optimal" else 0.0, n), margin)
    variables = {
        "choice": ("trial", activity @ weights + rng.logistic(0, decision_noise, trials) > 0),
        "activity": (("trial", "time"), activity + rng.normal(0, recording_noise, activity.shape)),
        "stimulus": ("trial", stimulus),
        "posterior_mean": ("trial", shift * variance),
        "posterior_sd": ("trial", np.sqrt(variance)),
        "readout": ("time", weights),
        "coupling": coupling,
    }
    return xr.Dataset(variables, {"time": np.arange(-margin, n + margin)}, {**STAMP, "code": code})


def _edge_pvalue(trials: int, n: int, margin: int, **task: Any) -> float:
    data = simulate_choices(trials, n, margin=margin, **task)
    if data["choice"].values.std() == 0:
        return 1.0
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # separation detects nothing
        fit = choice_weights(data["activity"], data["choice"], whole_window=not margin)
    return fit["readout_pvalue" if margin else "edge_pvalue"].item()


def _slope_pvalue(
    trials: int, budgets: Sequence[int], couplings: list[float], resamples: int, **task: Any
) -> float:
    # The chains are stationary, so only the opening bins that the analysis reads need be simulated.
    each = trials // len(budgets)
    blocks = [simulate_choices(each, min(budgets), coupling=a, **task) for a in couplings]
    activity, stimulus = (
        np.concatenate([b[name].values for b in blocks]) for name in ("activity", "stimulus")
    )
    options = {"conditions": stimulus, "resamples": resamples, "random_seed": task["random_seed"]}
    return variability(activity, np.repeat(budgets, each), **options)["slope_pvalue"].item()


def detection_power(
    trials: Sequence[int],
    *,
    n: int = 20,
    margin: int = 0,
    budgets: Sequence[int] = (10, 200),
    experiments: int = 100,
    significance: float = 0.05,
    power: float = 0.8,
    task: Mapping[str, float] | None = None,
    random_seed: Seed = None,
) -> xr.Dataset:
    """The share of simulated experiments that detect each prediction, against their number of trials.

    "weights" is detected by ``edge_pvalue`` of `choice_weights`, and "variability" by ``slope_pvalue`` of
    `variability`. Their controls are a uniform readout and a population code.

    Parameters
    ----------
    trials
        The experiments' sizes, each at least ten for every budget.
    n
        The time bins in a trial of the "weights" experiment.
    margin
        0 if the experimenter knows which bins the subject reads. Otherwise, how many more are recorded at
        each end; the test is then ``readout_pvalue``.
    budgets
        Those of the "variability" experiment, which share its trials equally. The default is the thesis's
        half a second against ten seconds, in bins of 50 ms.
    experiments
        Simulated at each size.
    significance, power
        The test's level, and the power wanted.
    task
        Noise levels for `simulate_choices`, such as ``{"recording_noise": 0.5}``.

    Returns
    -------
    Dataset
        ``power`` and ``false_positives`` by (prediction, trials), and ``trials_needed`` by prediction:
        interpolated, NaN if no size is enough, and the smallest size if that already is.
    """
    require(len(set(budgets)) > 1, "budgets must hold two different numbers of time bins or more.")
    for name in task or {}:
        one_of("A key of task", name, ("noise", "decision_noise", "recording_noise"))
    significance, power = as_positive("significance", significance), as_positive("power", power)
    require(significance < 1 and power < 1, "significance and power must lie between 0 and 1.")
    sizes = np.unique([whole("trials", size, 10 * len(budgets)) for size in np.ravel(trials).tolist()])
    require(sizes.size > 0, "trials must list at least one size of experiment.")
    count, n = whole("experiments", experiments), whole("n", n, 3)
    shared: dict[str, Any] = {
        "noise": _NOISE,
        **(task or {}),
        "random_seed": np.random.default_rng(random_seed),
    }
    coupling, *couplings = optimal_coupling(shared["noise"], 1, [n, *budgets])

    resamples = max(99, round(5 / significance) - 1)

    def experiment(size: int, readout: str, code: str) -> list[float]:
        return [
            _edge_pvalue(size, n, margin, coupling=coupling, readout=readout, **shared),
            _slope_pvalue(size, budgets, couplings, resamples, code=code, **shared),
        ]

    effect, control = (
        np.mean(
            [[np.less_equal(experiment(size, *world), significance) for size in sizes] for _ in range(count)],
            0,
        ).T
        for world in [("optimal", "sampling"), ("uniform", "population")]
    )
    rising = np.maximum.accumulate(effect, axis=1)
    needed = [np.exp(np.interp(power - 1e-9, curve, np.log(sizes), right=np.nan)).round() for curve in rising]
    dims = ("prediction", "trials")
    return xr.Dataset(
        {"power": (dims, effect), "false_positives": (dims, control), "trials_needed": (dims[0], needed)},
        {"prediction": ["weights", "variability"], "trials": sizes},
        {**STAMP, "significance": significance, "power": power, "experiments": count},
    )
