"""Targets that are hard for a Gaussian fit.

Each function adds its variables to the model in context, and returns `SIZE` independent draws of the first
element of some of them, made without PyMC.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy import stats

SIZE = 2_000_000
EFFECTS, ERRORS = np.array([[28, 8, -3, 7, -1, 1, 18, 12], [15, 10, 16, 11, 9, 11, 10, 18]], float)
RAW = {"default_transform": None}

Truth = dict[str, np.ndarray]
rng = np.random.default_rng(0)


def _resampled(draws: Truth, log_weights: np.ndarray) -> Truth:
    weights = np.nan_to_num(np.exp(log_weights - np.nanmax(log_weights)))
    rows = np.searchsorted(np.cumsum(weights), (np.arange(SIZE) + 0.5) / SIZE * weights.sum())
    return {name: x[rows] for name, x in draws.items()}


def funnel(spread: float, d: int) -> Truth:
    pm.Normal("x", 0, pt.exp(pm.Normal("v", 0, spread) / 2), shape=d)
    v = rng.normal(0, spread, SIZE)
    return {"v": v, "x": rng.normal(0, np.exp(v / 2))}


def schools(centred: bool) -> Truth:
    mu, tau = pm.Normal("mu", 0, 5), pm.HalfCauchy("tau", 5)
    theta = pm.Normal("theta", mu, tau, shape=8) if centred else mu + tau * pm.Normal("z", shape=8)
    pm.Normal("y", theta, ERRORS, observed=EFFECTS)
    prior = {"mu": rng.normal(0, 5, SIZE), "tau": 5 * np.abs(rng.standard_cauchy(SIZE))}
    terms = (
        stats.norm.logpdf(effect, prior["mu"], np.hypot(prior["tau"], error))
        for effect, error in zip(EFFECTS, ERRORS, strict=True)
    )
    return _resampled(prior, sum(terms))


def ridge(bend: float, width: float) -> Truth:
    pm.Normal("y", bend * pm.Normal("x") ** 2, width)
    x = rng.normal(size=SIZE)
    return {"x": x, "y": rng.normal(bend * x**2, width)}


def ring() -> Truth:
    radius = pt.sqrt((pm.Normal("x", 0, 2, shape=2) ** 2).sum())
    pm.Potential("ring", -(((radius - 3) / 0.2) ** 2) / 2)
    x = rng.normal(0, 2, (2, SIZE))
    return _resampled({"x": x[0]}, -(((np.hypot(*x) - 3) / 0.2) ** 2) / 2)


def growth(noise: float, seed: int) -> Truth:
    """y = top - rise * rate^age. Noisy data also allow a straight line: a thin ridge toward rate = 1."""
    ages = np.linspace(1, 31, 27)
    y = np.random.default_rng(seed).normal(2.65 - 0.97 * 0.87**ages, noise)
    curve = pm.Normal("top", 0, 100) - pm.Normal("rise", 0, 100) * pm.Uniform("rate", 0.5, 1) ** ages
    pm.Normal("y", curve, noise, observed=y)
    rate = np.linspace(0.5, 1, 100_001)[:-1]
    design = np.stack(np.broadcast_arrays(1, -(rate[:, None] ** ages)), axis=1) / noise
    covariance, pull = np.linalg.inv(design @ design.mT + np.eye(2) / 100**2), design @ y / noise
    mean = (covariance * pull[:, None]).sum(-1)
    given = {"rate": rate, "mean": mean[:, 0], "sd": np.sqrt(covariance[:, 0, 0])}
    given = _resampled(given, ((mean * pull).sum(1) + np.linalg.slogdet(covariance)[1]) / 2)
    return {"rate": given["rate"], "top": rng.normal(given["mean"], given["sd"])}


def product(seen: float, noise: float) -> Truth:
    pm.Normal("y", pm.HalfNormal("a", 2) * pm.HalfNormal("b", 2), noise, observed=seen)
    a, b = np.abs(rng.normal(0, 2, (2, SIZE)))
    return _resampled({"a": a}, stats.norm.logpdf(seen, a * b, noise))


def undefined(under_root: Callable) -> Truth:
    pm.Potential("root", pt.sqrt(under_root(pm.Normal("x", shape=2)[0])))
    x = rng.normal(size=SIZE)
    with np.errstate(invalid="ignore"):
        return _resampled({"x": x}, np.sqrt(under_root(x)))


def scales() -> Truth:
    size = np.logspace(-6, 6, 7)
    x = pm.Normal("x", size * (3 + pm.Normal("common")), size / 3)
    pm.Deterministic("largest", x[-1])
    unit = rng.normal(3, np.hypot(1, 1 / 3), SIZE)
    return {"x": size[0] * unit, "largest": size[-1] * unit}


def modes(weights: list[float], means: list[float], sds: list[float], d: int = 1) -> Truth:
    parts = [pm.MvNormal.dist(np.full(d, m), np.eye(d) * s**2) for m, s in zip(means, sds, strict=True)]
    pm.Mixture("x", weights, parts)
    which = rng.choice(len(weights), SIZE, p=weights)
    return {"x": rng.normal(np.take(means, which), np.take(sds, which))}


def plain(law: stats.rv_continuous, family: type, *parameters: float, **keywords: object) -> Truth:
    family("x", *parameters, **keywords)
    return {"x": law.rvs(SIZE, random_state=rng)}


TARGETS = {
    "funnel, 10 dimensions": partial(funnel, 3, 9),
    "mild funnel": partial(funnel, 1.5, 2),
    "centred eight schools": partial(schools, True),
    "non-centred eight schools": partial(schools, False),
    "curved ridge": partial(ridge, 0.5, 0.5),
    "narrow curved ridge": partial(ridge, 2, 0.1),
    "ring": ring,
    "growth curve": partial(growth, 0.16, 2),
    "product of two scales": partial(product, 1, 0.4),
    "Student t, 5 degrees": partial(plain, stats.t(5), pm.StudentT, 5, shape=3),
    "Student t, 2.5 degrees": partial(plain, stats.t(2.5), pm.StudentT, 2.5, shape=5),
    "Cauchy": partial(plain, stats.cauchy(), pm.Cauchy, 0, 1, shape=2),
    "multivariate t, 3 degrees": partial(
        plain, stats.t(3), pm.MvStudentT, 3, mu=np.zeros(10), scale=np.eye(10)
    ),
    "gamma, shape 0.1": partial(plain, stats.gamma(0.1), pm.Gamma, 0.1, 1, shape=2),
    "skew normal": partial(plain, stats.skewnorm(20), pm.SkewNormal, 20, shape=2),
    "untransformed log-normal": partial(plain, stats.lognorm(1), pm.LogNormal, 0, 1, **RAW),
    "untransformed exponential": partial(plain, stats.expon(), pm.Exponential, 1, shape=2, **RAW),
    "untransformed uniform": partial(plain, stats.uniform(), pm.Uniform, 0, 1, shape=3, **RAW),
    "beta(0.2, 0.2)": partial(plain, stats.beta(0.2, 0.2), pm.Beta, 0.2, 0.2),
    "NaN half-plane": partial(undefined, lambda x: x + 1),
    "NaN gap": partial(undefined, lambda x: (x - 1.2) ** 2 - 0.3),
    "scales 1e-6 to 1e6": scales,
    "two modes": partial(modes, [0.7, 0.3], [-4, 4], [0.5, 0.5]),
    "two modes, 5 dimensions": partial(modes, [0.5, 0.5], [-2, 2], [0.5, 0.5], 5),
    "a rare wide component": partial(modes, [0.97, 0.03], [0, 0], [1, 10], 3),
    "a small mode past a shallow valley": partial(modes, [0.95, 0.05], [0, 3], [1, 1], 3),
    "a narrow mode beyond the starts": partial(modes, [0.2, 0.8], [-1.5, 3], [0.05, 1]),
}
