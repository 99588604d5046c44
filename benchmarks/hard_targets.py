"""Targets that are hard for a Gaussian fit, with their true quantiles.

Each is a prior that can be drawn exactly, times a Potential. The truth comes from weighted prior draws.
"""

import numpy as np
import pymc as pm
import pytensor.tensor as pt

LEVELS = np.array([0.01, 0.05, 0.5, 0.95, 0.99])
EFFECTS, ERRORS = np.array([[28, 8, -3, 7, -1, 1, 18, 12], [15, 10, 16, 11, 9, 11, 10, 18]], float)


def funnel(spread: float, d: int) -> None:
    pm.Normal("x", 0, pt.exp(pm.Normal("v", 0, spread) / 2), shape=d)


def schools(centred: bool) -> None:
    mu, tau = pm.Normal("mu", 0, 5), pm.HalfCauchy("tau", 5)
    theta = pm.Normal("theta", mu, tau, shape=8) if centred else mu + tau * pm.Normal("z", shape=8)
    pm.Potential("data", pm.logp(pm.Normal.dist(theta, ERRORS), EFFECTS))


def ridge(bend: float, width: float) -> None:
    pm.Normal("y", bend * pm.Normal("x") ** 2, width)


def ring() -> None:
    radius = pt.sqrt((pm.Normal("x", 0, 2, shape=2) ** 2).sum())
    pm.Potential("ring", -(((radius - 3) / 0.2) ** 2) / 2)


def undefined(gap: bool) -> None:
    x = pm.Normal("x", shape=2)
    pm.Potential("root", pt.sqrt((x[0] - 1.2) ** 2 - 0.3 if gap else x[0] + 1))


def scales() -> None:
    size = np.logspace(-6, 6, 7)
    pm.Normal("x", size * (3 + pm.Normal("common")), size / 3)


def modes(weights: list[float], means: list[float], sds: list[float], d: int = 1) -> None:
    pm.Mixture("x", weights, [pm.MvNormal.dist(np.full(d, m), np.eye(d) * s**2) for m, s in zip(means, sds, strict=True)])


RAW = {"default_transform": None}
TARGETS = {
    "funnel, 10 dimensions": lambda: funnel(3, 9),
    "mild funnel": lambda: funnel(1.5, 2),
    "centred eight schools": lambda: schools(True),
    "non-centred eight schools": lambda: schools(False),
    "curved ridge": lambda: ridge(0.5, 0.5),
    "narrow curved ridge": lambda: ridge(2, 0.1),
    "ring": ring,
    "Student t, 5 degrees": lambda: pm.StudentT("x", 5, shape=3),
    "Student t, 2.5 degrees": lambda: pm.StudentT("x", 2.5, shape=5),
    "Cauchy": lambda: pm.Cauchy("x", 0, 1, shape=2),
    "multivariate t, 3 degrees": lambda: pm.MvStudentT("x", 3, mu=np.zeros(10), scale=np.eye(10)),
    "gamma, shape 0.1": lambda: pm.Gamma("x", 0.1, 1, shape=2),
    "skew normal": lambda: pm.SkewNormal("x", alpha=20, shape=2),
    "untransformed log-normal": lambda: pm.LogNormal("x", 0, 1, **RAW),
    "untransformed exponential": lambda: pm.Exponential("x", 1, shape=2, **RAW),
    "untransformed uniform": lambda: pm.Uniform("x", 0, 1, shape=3, **RAW),
    "beta(0.2, 0.2)": lambda: pm.Beta("x", 0.2, 0.2),
    "NaN half-plane": lambda: undefined(False),
    "NaN gap": lambda: undefined(True),
    "scales 1e-6 to 1e6": scales,
    "two modes": lambda: modes([0.7, 0.3], [-4, 4], [0.5, 0.5]),
    "two modes, 5 dimensions": lambda: modes([0.5, 0.5], [-2, 2], [0.5, 0.5], 5),
    "narrow and wide modes": lambda: modes([0.2, 0.8], [-1.5, 3], [0.05, 1]),
}


def build(name: str) -> pm.Model:
    with pm.Model() as model:
        TARGETS[name]()
    return model


def quantiles(model: pm.Model, size: int = 2_000_000) -> dict[str, np.ndarray]:
    """The true quantiles at `LEVELS` of each free variable's first and last element, (level, 2)."""
    log_weight = pt.as_tensor(sum((p.sum() for p in model.potentials), 0.0))
    ends = [rv.ravel()[[0, -1]] for rv in model.free_RVs]
    *draws, log_weights = pm.draw([*ends, log_weight], size, random_seed=0)
    weights = np.nan_to_num(np.exp(log_weights - np.nanmax(log_weights)))
    return {
        rv.name: np.quantile(x, LEVELS, axis=0, weights=weights, method="inverted_cdf")
        for rv, x in zip(model.free_RVs, draws, strict=True)
    }
