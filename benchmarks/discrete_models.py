"""Models with discrete variables, each with the exact posterior means and sds of some quantities."""

from collections.abc import Callable
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy import special, stats


class Case(NamedTuple):
    """`moments` holds the mean and the sd of each variable that is scored."""

    model: pm.Model
    moments: dict[str, tuple[np.ndarray, np.ndarray]]


def _moments(log_weights: np.ndarray, means: Any, variances: Any = 0.0) -> tuple[np.ndarray, np.ndarray]:
    """Of a mixture along the first axis."""
    weights = special.softmax(log_weights)
    mean = weights @ means
    return mean, np.sqrt(weights @ (variances + (means - mean) ** 2))


def _cells(*axes: np.ndarray) -> np.ndarray:
    return np.stack(np.meshgrid(*axes, indexing="ij"), -1).reshape(-1, len(axes))


def change_point(years: int = 111) -> Case:
    """Poisson counts whose rate falls once, with four missing. The rates are integrated out."""
    t, rng = np.arange(years), np.random.default_rng(1)
    counts, missing = rng.poisson(np.where(t <= 40, 3.0, 1.0)), np.isin(t, [10, 39, 44, 83])
    with pm.Model() as model:
        switch = pm.DiscreteUniform("switch", 0, years - 1)
        early, late = pm.Exponential("early", 1), pm.Exponential("late", 1)
        pm.Poisson("y", pt.switch(t <= switch, early, late), observed=np.ma.masked_array(counts, missing))
    before = t <= t[:, None]
    sides = np.stack([before, ~before]) & ~missing
    shape, rate = 1 + sides @ counts, 1 + sides.sum(2)
    evidence = (special.gammaln(shape) - shape * np.log(rate)).sum(0)
    means, variances = shape / rate, shape / rate**2
    imputed = [np.where(before[:, missing], *part[..., None]) for part in (means, means + variances)]
    moments = {name: _moments(evidence, means[i], variances[i]) for i, name in enumerate(["early", "late"])}
    return Case(
        model, moments | {"switch": _moments(evidence, t), "y_unobserved": _moments(evidence, *imputed)}
    )


def mixture(size: int = 1000) -> Case:
    """Two overlapping Gaussians with a label for each point. The labels are summed out, on a grid."""
    rng = np.random.default_rng(2)
    y, centres = rng.normal(np.where(rng.random(size) < 0.35, 1.5, -1.5)), np.array([-2.0, 2.0])
    with pm.Model() as model:
        w, mu = pm.Dirichlet("w", [2.0, 2.0]), pm.Normal("mu", centres, 0.5)
        z = pm.Categorical("z", w, shape=size)
        pm.Normal("y", mu[z], 1.0, observed=y)
    reach = np.linspace(-14, 14, 29) / np.sqrt(size)
    grid = _cells(0.35 + reach / 4, reach - 1.5, reach + 1.5)
    grid = grid[(grid[:, 0] > 0) & (grid[:, 0] < 1)]
    weights, means = np.column_stack([1 - grid[:, 0], grid[:, 0]]), grid[:, 1:]
    first, second = (weights[:, [k]] * np.exp(-((y - means[:, [k]]) ** 2) / 2) for k in range(2))
    evidence = np.log(first + second).sum(1) + (np.log(weights) + stats.norm.logpdf(means, centres, 0.5)).sum(
        1
    )
    share = second / (first + second)
    labels = _moments(evidence, share, share * (1 - share))
    return Case(model, {"w": _moments(evidence, weights), "mu": _moments(evidence, means), "z": labels})


def _selection(build: Callable[[Any, int], Any], spike: float, count: int) -> Case:
    """A regression whose coefficients have an sd of 1 or of `spike`. Every subset is enumerated."""
    rng = np.random.default_rng(3)
    x = rng.normal(size=(100, count)) + 0.5 * rng.normal(size=(100, 1))
    y = x[:, :5] @ [1.0, -0.6, 0.35, 0.25, -0.2] + rng.normal(size=100)
    with pm.Model() as model:
        pm.Normal("y", x @ build(pm.Bernoulli("included", 0.3, shape=count), count), 1.0, observed=y)
    subsets = np.array(list(product([0, 1], repeat=count)))
    sd = np.where(subsets, 1.0, spike)
    precision = np.eye(count) + sd[:, :, None] * (x.T @ x) * sd[:, None]
    covariance = sd[:, :, None] * np.linalg.inv(precision) * sd[:, None]
    means = covariance @ (x.T @ y)
    evidence = (means @ (x.T @ y) - np.linalg.slogdet(precision)[1]) / 2 + subsets.sum(1) * np.log(0.3 / 0.7)
    beta = _moments(evidence, means, covariance.diagonal(0, 1, 2))
    return Case(model, {"included": _moments(evidence, subsets), "beta": beta})


def spike_and_slab(count: int = 12) -> Case:
    """Indicators multiply the coefficients, so each depends on all the others."""
    return _selection(lambda on, p: pm.Deterministic("beta", on * pm.Normal("slab", shape=p)), 0.0, count)


def narrow_spike(count: int = 12) -> Case:
    """Indicators choose each coefficient's prior sd."""
    return _selection(lambda on, p: pm.Normal("beta", 0, pt.switch(on, 1.0, 0.05)), 0.05, count)


def markov_labels(length: int = 200) -> Case:
    """A hidden Markov chain with an unknown gap between its two means; by forward-backward, on a grid."""
    rng, stay = np.random.default_rng(4), np.array([[0.9, 0.1], [0.1, 0.9]])
    y = rng.normal(1.5 * (np.cumsum(rng.random(length) < 0.1) % 2))
    with pm.Model() as model:
        gap, z = pm.Normal("gap", 1.5, 0.5), pm.Bernoulli("z", 0.5, shape=length)
        pm.Potential("chain", pt.log(pt.as_tensor(stay)[z[:-1], z[1:]]).sum())
        pm.Normal("y", gap * z, 1.0, observed=y)
    gaps = np.linspace(-1, 4, 201)
    likelihood = stats.norm.pdf(y[:, None, None], gaps[:, None] * [0, 1])
    forward, backward = likelihood.copy(), np.ones_like(likelihood)
    for t in range(1, length):
        forward[t] *= forward[t - 1] @ stay
        backward[-1 - t] = (backward[-t] * likelihood[-t]) @ stay.T
    evidence = np.log(forward[-1].sum(1)) + stats.norm.logpdf(gaps, 1.5, 0.5)
    share = ((forward * backward)[..., 1] / (forward * backward).sum(2)).T
    return Case(model, {"gap": _moments(evidence, gaps), "z": _moments(evidence, share, share * (1 - share))})


def abundance(sites: int = 50) -> Case:
    """Latent Poisson counts, each seen thrice through a binomial. The counts are summed out, on a grid."""
    rng = np.random.default_rng(5)
    seen = rng.binomial(rng.poisson(8, sites), 0.6, (3, sites))
    with pm.Model() as model:
        rate, p = pm.Gamma("rate", 4, 0.5), pm.Beta("p", 12, 8)
        n = pm.Poisson("n", rate, shape=sites, initval=seen.max(0) + 1)
        pm.Binomial("seen", n, p, observed=seen)
    rates, ps, counts = np.linspace(4, 25, 85), np.linspace(0.15, 0.9, 76), np.arange(70)
    likelihood = stats.binom.pmf(seen[..., None], counts, ps[:, None, None, None]).prod(1)
    prior, grid = stats.poisson.pmf(counts, rates[:, None]), _cells(rates, ps)
    mass, first, second = (
        np.einsum("rn,psn->rps", prior * counts**k, likelihood).reshape(-1, sites) for k in range(3)
    )
    evidence = (
        np.log(mass).sum(1)
        + stats.gamma.logpdf(grid[:, 0], 4, scale=2)
        + stats.beta.logpdf(grid[:, 1], 12, 8)
    )
    moments = {name: _moments(evidence, grid[:, i]) for i, name in enumerate(["rate", "p"])}
    return Case(model, moments | {"n": _moments(evidence, first / mass, second / mass - (first / mass) ** 2)})


CASES = {
    case.__name__: case
    for case in (change_point, mixture, spike_and_slab, narrow_spike, markov_labels, abundance)
}
