"""Cue combination by Langevin sampling, and the samples that it needs: the poster's sections 1 and 2."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr
from scipy.signal import fftconvolve

import nsh_pymc as nsh
from nsh_pymc._studies import _cues
from nsh_pymc._studies._cue_report import plot, tables

__all__ = ["CAPTION", "plot", "run", "tables"]

CAPTION = (
    "Visual and auditory Poisson neurons respond to one source, and the Metropolis-adjusted Langevin sampler "
    "draws from the PyMC model's posterior (poster sections 1 and 2). A few draws come close to the "
    "maximum-likelihood and population-code estimators, and weight each cue by its reliability. The excess "
    "error is the squared error of an n-draw mean about the posterior mean, over the posterior variance. "
    + _cues.FITTED
)

_NEURONS = _cues.population()
_VISUAL = np.arange(200) < 100
_BURN_IN = 300
_LONGEST = 1000  # draws in a mean
_POOL = 10_000
_SCAN = np.array([1.1, 1.2, 1.3, 1.4, 1.5, 1.6, 1.7, 1.8])
_VISUAL_GAINS = np.array([3.0, 6.0, 12.0, 25.0, 50.0])
_CONFLICT = 8.0  # the sight is at plus this, and the sound at minus this


class _Observer:
    """The compiled model, shown one trial's spikes at a time."""

    def __init__(self, rng: np.random.Generator) -> None:
        self.rng, self._model = rng, _cues.static_model(_NEURONS)
        self._sampler = nsh.compile(self._model)

    def sample(self, counts: np.ndarray, draws: int, **settings: Any) -> xr.DataTree:
        pm.set_data({"counts": counts}, model=self._model)
        mode = _cues.GRID[_cues.posterior(_NEURONS, counts).argmax()]
        options: Any = {
            "precondition": None,
            "leapfrog_steps": 1,
            "chains": 1,
            "cores": 1,
            "progressbar": False,
        }
        # Poor steps are the subject.
        with warnings.catch_warnings(action="ignore", category=nsh.SamplingWarning):
            return self._sampler.sample(
                draws, initvals={"x": mode}, random_seed=self.rng, **options, **settings
            )

    def draws(self, trials: np.ndarray, draws: int, step_size: float) -> np.ndarray:
        """(trial, draw). A step size of 0 stands for independent draws from the quadrature grid."""
        if not step_size:
            return np.array(
                [self.rng.choice(_cues.GRID, draws, p=p) for p in _cues.posterior(_NEURONS, trials)]
            )
        trees = (self.sample(counts, _BURN_IN + draws, step_size=step_size, tune=0) for counts in trials)
        return np.array([tree["posterior/x"].data[0, _BURN_IN:] for tree in trees])


def _typical(pool: np.ndarray, trials: int) -> np.ndarray:
    """Trials at even quantiles of reliability. Mixing depends on little else, so a few stand for the pool."""
    order = np.argsort(_NEURONS.population_code(pool)[0])
    return pool[order[((np.arange(trials) + 0.5) / trials * len(pool)).astype(int)]]


def _autocovariance(x: np.ndarray, lags: int) -> np.ndarray:
    """The mean product of `x`, (trial, draw), with itself at lags 0, 1, ..."""
    draws = x.shape[1]
    sums = np.mean([fftconvolve(row, row[::-1])[draws - 1 :][:lags] for row in x], axis=0)
    return sums / (draws - np.arange(lags))


def _mean_square(autocovariance: np.ndarray) -> np.ndarray:
    """That of the mean of n = 1, 2, ... consecutive values."""
    n = np.arange(1, len(autocovariance) + 1)
    return np.cumsum(2 * np.cumsum(autocovariance) - autocovariance[0]) / n**2


def _mixing(observer: _Observer, trials: np.ndarray, draws: int, step_size: float, n: int) -> dict[str, Any]:
    mean, variance = _cues.posterior_moments(_NEURONS, trials)
    error = observer.draws(trials, draws, step_size) - mean[:, None]
    lagged, z = _autocovariance(error, _LONGEST) / variance.mean(), error / np.sqrt(variance)[:, None]
    first, second = (_mean_square(_autocovariance(values, n))[-1] for values in (z, z**2 - 1))
    return {"lag1": lagged[1] / lagged[0], "excess": _mean_square(lagged), "cost": first + second / 2}


def _estimators(source: np.ndarray, pool: np.ndarray) -> dict[str, float]:
    """Each estimator's mean squared error about the true source."""
    log_likelihood = _cues.log_likelihoods(_NEURONS, pool)
    peak = log_likelihood[:, 1:-1].argmax(1) + 1
    below, top, above = np.take_along_axis(log_likelihood, peak[:, None] + np.arange(-1, 2), 1).T
    between = (above - below) / (2 * (2 * top - above - below))  # the vertex of their parabola
    precision, shift = _NEURONS.population_code(pool)
    estimates = {
        "maximum likelihood": _cues.GRID[peak] + between.clip(-1, 1) * np.diff(_cues.GRID)[0],
        "population code": shift / (precision + _cues.PRIOR_SD**-2),
        "posterior mean": _cues.posterior_moments(_NEURONS, pool)[0],
    }
    return {name: np.mean((estimate - source) ** 2) for name, estimate in estimates.items()}


def _visual_weight(observer: _Observer, gain: float, trials: int) -> list[float]:
    """The mean's share of the way from sound to sight, its standard error and its prediction.

    The two cues conflict, and vision has a gain that the model is not told.
    """
    neurons = _NEURONS._replace(gains=np.where(_VISUAL, gain, _NEURONS.gains))
    rates = np.where(_VISUAL, *neurons.rates(np.array([_CONFLICT, -_CONFLICT])))
    means = observer.draws(observer.rng.poisson(rates, (trials, len(rates))), 200, 1.3).mean(1)
    weights = (1 + means / _CONFLICT) / 2
    seen, heard = (neurons.gains / neurons.widths**2)[[0, -1]]
    predicted = (1 + (seen - heard) / (seen + heard + _cues.PRIOR_SD**-2)) / 2
    return [weights.mean(), weights.std(ddof=1) / np.sqrt(trials), predicted]


def run(
    *,
    seed: int,
    step_sizes: Sequence[float],
    trials: int,
    draws: int,
    n: int,
    tuned_trials: int,
    conflict_trials: int,
) -> xr.Dataset:
    rng = np.random.default_rng(seed)
    observer, source = _Observer(rng), rng.normal(0, _cues.PRIOR_SD, _POOL)
    pool = rng.poisson(_NEURONS.rates(source))
    many, few, steps = _typical(pool, trials), _typical(pool, tuned_trials), np.unique([0, *step_sizes])
    # A short step mixes slowly, so it needs more draws for the same precision.
    lengths = [round(draws * np.clip(1.2 / step**2, 1, 5)) if step else draws for step in steps]
    table = [_mixing(observer, many, length, step, n) for length, step in zip(lengths, steps, strict=True)]
    scan = [_mixing(observer, few, draws, step, n) for step in _SCAN]
    tuned = [observer.sample(c, 1, n=n, method="langevin")["sample_stats/step_size"].item() for c in few]
    errors, excess = _estimators(source, pool), np.array([row["excess"] for row in table])
    weights = np.transpose([_visual_weight(observer, gain, conflict_trials) for gain in _VISUAL_GAINS])
    example = _typical(pool, 1)
    variables = {
        "lag1": ("step_size", [row["lag1"] for row in table]),
        "excess": (("step_size", "n"), excess),
        "samples_needed": (("step_size", "threshold"), _cues.samples_needed(excess)),
        "scan_lag1": ("scan", [row["lag1"] for row in scan]),
        "scan_cost": ("scan", [row["cost"] for row in scan]),
        "tuned_step_size": ("tuned_trial", tuned),
        "squared_error": ("estimator", list(errors.values())),
        "posterior_variance": _cues.posterior_moments(_NEURONS, many)[1].mean(),
        "visual_weight": ("visual_gain", weights[0]),
        "visual_weight_stderr": ("visual_gain", weights[1]),
        "predicted_visual_weight": ("visual_gain", weights[2]),
        "example_counts": (("cue", "centre"), example.reshape(2, -1)),
        "example_posterior": ("x", _cues.posterior(_NEURONS, example)[0] / np.diff(_cues.GRID)[0]),
        "example_draws": ("draw", observer.draws(example, 2000, 1.3)[0]),
    }
    coords = {
        "step_size": steps,
        "n": np.arange(1, _LONGEST + 1),
        "threshold": list(_cues.THRESHOLDS),
        "scan": _SCAN,
        "estimator": list(errors),
        "visual_gain": _VISUAL_GAINS,
        "cue": ["visual", "auditory"],
        "centre": _NEURONS.centres[_VISUAL],
        "x": _cues.GRID,
    }
    return xr.Dataset(variables, coords, {"n": n, "independent_step_size": 0})
