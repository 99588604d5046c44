"""Targets that are hard for a Gaussian fit.

Each function adds its variables to the model in context, and returns the marginal law of every element, found
without PyMC. A law is `SIZE` independent draws: (draw,) if a variable's elements share it, or else
(draw, element).
"""

from collections.abc import Callable
from functools import partial

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy import stats

SIZE = 1_000_000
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
    truth = _resampled(prior, sum(terms))
    mu, tau = truth["mu"][:, None], truth["tau"][:, None]
    share = tau**2 / (tau**2 + ERRORS**2)
    effects = rng.normal(mu + share * (EFFECTS - mu), ERRORS * np.sqrt(share))
    return truth | ({"theta": effects} if centred else {"z": (effects - mu) / tau})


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
    given = {"rate": rate, "mean": mean, "sd": np.sqrt(np.einsum("nii->ni", covariance))}
    given = _resampled(given, ((mean * pull).sum(1) + np.linalg.slogdet(covariance)[1]) / 2)
    top, rise = rng.normal(given["mean"], given["sd"]).T
    return {"rate": given["rate"], "top": top, "rise": rise}


def product(seen: float, noise: float) -> Truth:
    pm.Normal("y", pm.HalfNormal("a", 2) * pm.HalfNormal("b", 2), noise, observed=seen)
    a, b = np.abs(rng.normal(0, 2, (2, SIZE)))
    return _resampled({"a": a, "b": b}, stats.norm.logpdf(seen, a * b, noise))


def undefined(under_root: Callable) -> Truth:
    pm.Potential("root", pt.sqrt(under_root(pm.Normal("x", shape=2)[0])))
    x = rng.normal(size=(SIZE, 2))
    with np.errstate(invalid="ignore"):
        return _resampled({"x": x}, np.sqrt(under_root(x[:, 0])))


def scales() -> Truth:
    size = np.logspace(-6, 6, 7)
    pm.Normal("x", size * (3 + pm.Normal("common")), size / 3)
    unit = rng.normal(3, np.hypot(1, 1 / 3), SIZE)
    return {"x": np.outer(unit, size), "common": rng.normal(size=SIZE)}


def modes(weights: list[float], means: list[float], sds: list[float], d: int = 1) -> Truth:
    parts = [pm.MvNormal.dist(np.full(d, m), np.eye(d) * s**2) for m, s in zip(means, sds, strict=True)]
    pm.Mixture("x", weights, parts)
    which = rng.choice(len(weights), SIZE, p=weights)
    return {"x": rng.normal(np.take(means, which), np.take(sds, which))}


def hidden_mode(centre: float, sd: float, d: int) -> Truth:
    """0.7 N(0, I) + 0.3 N(centre, sd² I), written so that no draw of the prior shows the second mode."""
    x = pm.Flat("x", shape=d)
    wide, narrow = (pm.logp(pm.Normal.dist(m, s), x).sum() for m, s in [(0, 1), (centre, sd)])
    pm.Potential("density", pt.logaddexp(np.log(0.7) + wide, np.log(0.3) + narrow))
    return {"x": np.where(rng.random(SIZE) < 0.7, rng.normal(size=SIZE), rng.normal(centre, sd, SIZE))}


def outliers(share: float, scale: float, d: int) -> Truth:
    """A Gaussian, with a rare wide component that is not one."""
    x = pm.Flat("x", shape=d)
    core, wide = (pm.logp(law, x).sum() for law in (pm.Normal.dist(), pm.Laplace.dist(0, scale)))
    pm.Potential("density", pt.logaddexp(np.log1p(-share) + core, np.log(share) + wide))
    return {"x": np.where(rng.random(SIZE) < share, rng.laplace(0, scale, SIZE), rng.normal(size=SIZE))}


def local_level(steps: int) -> Truth:
    """The density is unbounded where the states equal the data, as the noise nears 0."""
    own = np.random.default_rng(3)
    y = 7 + own.normal(0, 0.03, steps).cumsum() + own.normal(0, 0.06, steps)
    noise, start = pm.HalfNormal("noise"), pm.Normal.dist(7, 2)
    level = pm.GaussianRandomWalk("level", sigma=pm.HalfNormal("step"), init_dist=start, shape=steps)
    pm.Normal("y", level, noise, observed=y)
    sds = rng.uniform([0.03, 0.005], [0.1, 0.07], (SIZE, 2)).T
    mean, variance, log_weights = 7.0, 4 - sds[1] ** 2, -(sds**2).sum(0) / 2
    for seen in y:  # Kalman's filter.
        total = (variance := variance + sds[1] ** 2) + sds[0] ** 2
        log_weights -= (np.log(total) + (seen - mean) ** 2 / total) / 2
        mean, variance = mean + variance / total * (seen - mean), variance * sds[0] ** 2 / total
    return _resampled({"noise": sds[0], "step": sds[1]}, log_weights)


def spike_and_slab(spike: float, seen: list[float], noise: float) -> Truth:
    """Each coefficient is near zero or standard normal, with even odds, and is observed once."""
    sds = np.array([spike, 1.0])
    pm.Normal("y", pm.NormalMixture("x", [0.5, 0.5], 0, sds, shape=len(seen)), noise, observed=seen)
    odds = stats.norm.pdf(seen, 0, np.hypot(sds, noise)[:, None])
    sd = sds[(rng.random((SIZE, len(seen))) * odds.sum(0) > odds[0]).astype(int)]
    share = sd**2 / (sd**2 + noise**2)
    return {"x": rng.normal(share * seen, noise * np.sqrt(share))}


def factor_model() -> pm.Model:
    """Its two mirror images are modes that no optimiser finds. Its marginal laws are not known."""
    own = np.random.default_rng(0)
    y = np.outer(own.normal(size=40), [1, 0.8, -0.6, 0.9]) + own.normal(0, 0.5, (40, 4))
    with pm.Model() as model:
        scores = pm.Normal("scores", 0, pm.HalfNormal("spread"), shape=40)
        pm.Normal(
            "y", scores[:, None] * pm.Normal("loadings", shape=4), pm.HalfNormal("noise", shape=4), observed=y
        )
    return model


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
    "a narrow mode, 1 dimension": partial(hidden_mode, 3, 0.01, 1),
    "a narrow mode, 2 dimensions": partial(hidden_mode, 1.5, 0.03, 2),
    "a narrow mode, 3 dimensions": partial(hidden_mode, 1.2, 0.08, 3),
    "a narrow mode, 5 dimensions": partial(hidden_mode, 1, 0.15, 5),
    "a distant mode of the prior": partial(modes, [0.7, 0.3], [0, 8], [1, 0.05], 4),
    "rare outliers": partial(outliers, 0.04, 10, 6),
    "local level": partial(local_level, 150),
    "a narrow core": partial(modes, [0.7, 0.3], [0, 0], [1, 0.003], 3),
    "spike and slab": partial(spike_and_slab, 0.001, [1.0], 0.5),
    "spike and slab, 3 coefficients": partial(spike_and_slab, 0.01, [0.0, 0.6, 1.2], 0.5),
}
