"""Each of PyMC's distributions, as a prior and as a likelihood, from the centre to far into the tails."""

from itertools import cycle
from math import prod

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from pymc.distributions.transforms import _default_transform
from pymc.pytensorf import rewrite_pregrad

from benchmarks.fuzz import LANES, Comparison, lanes
from nsh_pymc._compiler.evaluate import without_c
from nsh_pymc._model.mixed.example import Example
from nsh_pymc._model.mixed.lookups import without_lookups
from nsh_pymc._model.mixed.supports import lookups_in

pytestmark = pytest.mark.filterwarnings("ignore")
SPREADS = np.c_[[0.1, 1, 4, 12, 40, 400]]

SIZE = 5
RNG = np.random.default_rng(0)
REAL = RNG.normal(size=(2, SIZE)) * [[1], [30]]
POSITIVE, UNIT = np.exp(REAL / 5), 1 / (1 + np.exp(REAL / 5))
COUNTS = np.array([[0, 1, 2, 3, 4], [9, 0, 0, 1, 0]])
SIMPLEX, TABLE = POSITIVE / POSITIVE.sum(1, keepdims=True), np.eye(SIZE) + 0.2
RING = np.roll(np.eye(SIZE, dtype=int), 1, 0) + np.roll(np.eye(SIZE, dtype=int), -1, 0)


def covariance(s):
    return pt.diag(s) + 0.5


def start(*shape):
    return pm.Normal.dist(shape=shape)


def vector_start():
    return pm.MvNormal.dist(np.zeros(SIZE), np.eye(SIZE))


def gaussian(m, s):
    return pm.Normal.dist(m, s)


# The data, and the arguments from vectors of real (m), positive (s, t) and unit (p) parameters.
CASES = {
    "AR": (REAL, lambda m, s, t, p: dict(rho=p[:2], sigma=s[0], init_dist=start(2))),
    "AsymmetricLaplace": (REAL, lambda m, s, t, p: dict(kappa=s, mu=m, b=t)),
    "Bernoulli": (COUNTS % 2, lambda m, s, t, p: dict(logit_p=m)),
    "Beta": (UNIT, lambda m, s, t, p: dict(alpha=s, beta=t)),
    "BetaBinomial": (COUNTS, lambda m, s, t, p: dict(n=9, alpha=s, beta=t)),
    "Binomial": (COUNTS, lambda m, s, t, p: dict(n=9, p=p)),
    "CAR": (REAL, lambda m, s, t, p: dict(mu=m, W=RING, alpha=p[0], tau=s[0])),
    "Categorical": (COUNTS % SIZE, lambda m, s, t, p: dict(logit_p=m)),
    "Cauchy": (REAL, lambda m, s, t, p: dict(alpha=m, beta=s)),
    "Censored": (REAL.clip(-1, 2), lambda m, s, t, p: dict(dist=gaussian(m, s), lower=-1, upper=2)),
    "ChiSquared": (POSITIVE, lambda m, s, t, p: dict(nu=s)),
    "CustomDist": (POSITIVE, lambda m, s, t, p: dict(dist=lambda size: pt.exp(pm.Normal.dist(size=size)))),
    "DiracDelta": (COUNTS * 0, lambda m, s, t, p: dict(c=0)),
    "Dirichlet": (SIMPLEX, lambda m, s, t, p: dict(a=s)),
    "DirichletMultinomial": (COUNTS, lambda m, s, t, p: dict(n=10, a=s)),
    "DiscreteUniform": (COUNTS, lambda m, s, t, p: dict(lower=0, upper=9 + s)),
    "DiscreteWeibull": (COUNTS, lambda m, s, t, p: dict(q=p, beta=s)),
    "EulerMaruyama": (
        REAL,
        lambda m, s, t, p: dict(
            dt=0.1, sde_fn=lambda x, a, b: (a * x, b), sde_pars=(m[0], s[0]), init_dist=start()
        ),
    ),
    "ExGaussian": (REAL, lambda m, s, t, p: dict(mu=m, sigma=s, nu=t)),
    "Exponential": (POSITIVE, lambda m, s, t, p: dict(lam=s)),
    "Flat": (REAL, lambda m, s, t, p: {}),
    "GARCH11": (REAL, lambda m, s, t, p: dict(omega=s[0], alpha_1=p[0], beta_1=p[1], initial_vol=t[0])),
    "Gamma": (POSITIVE, lambda m, s, t, p: dict(mu=s, sigma=t)),
    "GaussianRandomWalk": (REAL, lambda m, s, t, p: dict(mu=m[0], sigma=s[0], init_dist=start())),
    "Geometric": (COUNTS + 1, lambda m, s, t, p: dict(p=p)),
    "Gumbel": (REAL, lambda m, s, t, p: dict(mu=m, beta=10 * s)),
    "HalfCauchy": (POSITIVE, lambda m, s, t, p: dict(beta=s)),
    "HalfFlat": (POSITIVE, lambda m, s, t, p: {}),
    "HalfNormal": (POSITIVE, lambda m, s, t, p: dict(tau=s)),
    "HalfStudentT": (POSITIVE, lambda m, s, t, p: dict(nu=s, sigma=t)),
    "HurdleGamma": (COUNTS / 2, lambda m, s, t, p: dict(psi=p, alpha=s, beta=t)),
    "HurdleLogNormal": (COUNTS / 2, lambda m, s, t, p: dict(psi=p, mu=m, sigma=s)),
    "HurdleNegativeBinomial": (COUNTS, lambda m, s, t, p: dict(psi=p, mu=s, alpha=t)),
    "HurdlePoisson": (COUNTS, lambda m, s, t, p: dict(psi=p, mu=s)),
    "HyperGeometric": (COUNTS, lambda m, s, t, p: dict(N=30, k=10 + 5 * p, n=12)),
    "ICAR": (REAL[0], lambda m, s, t, p: dict(W=RING, sigma=s[0])),
    "Interpolated": (
        UNIT[0, 0],
        lambda m, s, t, p: dict(x_points=np.linspace(0, 1, SIZE), pdf_points=UNIT[0]),
    ),
    "InverseGamma": (POSITIVE, lambda m, s, t, p: dict(alpha=s, beta=t)),
    "KroneckerNormal": (
        REAL[:, :4],
        lambda m, s, t, p: dict(mu=m[:4], covs=[covariance(s[:2]), TABLE[:2, :2]], sigma=t[0]),
    ),
    "Kumaraswamy": (UNIT, lambda m, s, t, p: dict(a=s, b=t)),
    "LKJCholeskyCov": (
        np.linalg.cholesky(TABLE[:3, :3])[np.tril_indices(3)],
        lambda m, s, t, p: dict(n=3, eta=2, sd_dist=pm.Exponential.dist(s[:3]), compute_corr=False),
    ),
    "LKJCorr": (np.linalg.cholesky(TABLE[:3, :3] / 1.2), lambda m, s, t, p: dict(n=3, eta=2)),
    "Laplace": (REAL, lambda m, s, t, p: dict(mu=m, b=s)),
    "LogNormal": (POSITIVE, lambda m, s, t, p: dict(mu=m, sigma=s)),
    "Logistic": (REAL, lambda m, s, t, p: dict(mu=m, s=s)),
    "LogitNormal": (UNIT, lambda m, s, t, p: dict(mu=m, sigma=s)),
    "MatrixNormal": (REAL, lambda m, s, t, p: dict(mu=m + 0 * REAL, rowcov=covariance(s[:2]), colcov=TABLE)),
    "Mixture": (
        POSITIVE,
        lambda m, s, t, p: dict(w=[p[0], 1 - p[0]], comp_dists=[pm.Gamma.dist(s, t), pm.HalfNormal.dist(s)]),
    ),
    "Moyal": (REAL, lambda m, s, t, p: dict(mu=m, sigma=10 * s)),
    "Multinomial": (COUNTS, lambda m, s, t, p: dict(n=10, p=s / s.sum())),
    "MvGaussianRandomWalk": (
        REAL,
        lambda m, s, t, p: dict(mu=m, cov=covariance(s), init_dist=vector_start()),
    ),
    "MvNormal": (REAL, lambda m, s, t, p: dict(mu=m, cov=covariance(s))),
    "MvStudentT": (REAL, lambda m, s, t, p: dict(nu=t[0], mu=m, scale=covariance(s))),
    "MvStudentTRandomWalk": (
        REAL,
        lambda m, s, t, p: dict(nu=t[0], mu=m, scale=TABLE, init_dist=vector_start()),
    ),
    "NegativeBinomial": (COUNTS, lambda m, s, t, p: dict(mu=s, alpha=t)),
    "Normal": (REAL, lambda m, s, t, p: dict(mu=m, sigma=s)),
    "NormalMixture": (REAL, lambda m, s, t, p: dict(w=t / t.sum(), mu=m, sigma=s)),
    "OrderedLogistic": (COUNTS % 3, lambda m, s, t, p: dict(eta=m, cutpoints=s[:2].cumsum())),
    "OrderedMultinomial": (COUNTS, lambda m, s, t, p: dict(eta=m[0], cutpoints=s[:4].cumsum(), n=10)),
    "OrderedProbit": (COUNTS % 3, lambda m, s, t, p: dict(eta=m, cutpoints=s[:2].cumsum())),
    "Pareto": (1 + POSITIVE, lambda m, s, t, p: dict(alpha=s, m=p)),
    "Poisson": (COUNTS, lambda m, s, t, p: dict(mu=s)),
    "RandomWalk": (
        REAL,
        lambda m, s, t, p: dict(innovation_dist=pm.Laplace.dist(m[0], s[0]), init_dist=start()),
    ),
    "Rice": (3 * UNIT, lambda m, s, t, p: dict(nu=s, sigma=t)),
    "SkewNormal": (REAL, lambda m, s, t, p: dict(mu=m, sigma=s, alpha=t - 1)),
    "SkewStudentT": (REAL, lambda m, s, t, p: dict(a=s, b=t, mu=m, sigma=p)),
    "StickBreakingWeights": (SIMPLEX, lambda m, s, t, p: dict(alpha=s[0], K=SIZE - 1)),
    "StudentT": (REAL, lambda m, s, t, p: dict(nu=t, mu=m, sigma=s)),
    "Triangular": (UNIT, lambda m, s, t, p: dict(lower=-s, c=p, upper=1 + t)),
    "Truncated": (UNIT, lambda m, s, t, p: dict(dist=pm.Logistic.dist(m, s), lower=0, upper=1 + t)),
    "TruncatedNormal": (UNIT, lambda m, s, t, p: dict(mu=m, sigma=s, lower=0, upper=1 + t)),
    "Uniform": (UNIT, lambda m, s, t, p: dict(lower=-s, upper=1 + t)),
    "VonMises": (3 * UNIT, lambda m, s, t, p: dict(mu=m, kappa=s)),
    "Wald": (POSITIVE, lambda m, s, t, p: dict(mu=s, lam=t)),
    "Weibull": (POSITIVE, lambda m, s, t, p: dict(alpha=s, beta=t)),
    "Wishart": (TABLE[:2, :2], lambda m, s, t, p: dict(nu=3 + t[0], V=covariance(s[:2]))),
    "ZeroInflatedBinomial": (COUNTS, lambda m, s, t, p: dict(psi=p, n=9, p=p[::-1])),
    "ZeroInflatedNegativeBinomial": (COUNTS, lambda m, s, t, p: dict(psi=p, mu=s, alpha=t)),
    "ZeroInflatedPoisson": (COUNTS, lambda m, s, t, p: dict(psi=p, mu=s)),
    "ZeroSumNormal": (REAL - REAL.mean(1, keepdims=True), lambda m, s, t, p: dict(sigma=s[0])),
}
ABSTRACT_OR_RENAMED = {
    "Continuous",
    "Discrete",
    "Distribution",
    "SymbolicRandomVariable",
    "DensityDist",
    "Lognormal",
}
WITHOUT_A_DENSITY = {"Simulator", "PolyaGamma"}  # The one is random, and the other needs a package.


def test_no_distribution_is_left_out():
    names = {name for name in pm.distributions.__all__ if isinstance(getattr(pm.distributions, name), type)}
    assert names - ABSTRACT_OR_RENAMED - WITHOUT_A_DENSITY == set(CASES)


def log_density(name, x):
    """Of the data and of an unknown value, which follows the parameters in `x`; and whether it is whole."""
    data, arguments = CASES[name]
    m, s, t, p = (x[i * SIZE : (i + 1) * SIZE] for i in range(4))
    given = arguments(m, pt.exp(s), pt.exp(t), pt.sigmoid(p))
    rv = getattr(pm, name).dist(**given, **{} if name.startswith("LKJ") else {"shape": data.shape})
    inputs, unknown = rv.owner.inputs, x[4 * SIZE :]
    if "int" in rv.dtype:
        prior = pm.logp(rv, unknown[: data.size].reshape(data.shape).astype(rv.dtype)).sum()
    elif transform := _default_transform(rv.owner.op, rv):
        shape = Example(x, np.zeros(x.type.shape)).shape(transform.forward(pt.as_tensor(data), *inputs))
        free = unknown[: prod(shape)].reshape(shape)
        prior = (
            pm.logp(rv, transform.backward(free, *inputs)).sum() + transform.log_jac_det(free, *inputs).sum()
        )
    else:
        free = unknown[: data.size].reshape(data.shape)
        prior = pm.logp(rv, free if data.min() < 0 else data * pt.exp(-abs(free))).sum()
    return rewrite_pregrad(prior + pm.logp(rv, data).sum()), "int" in rv.dtype


@pytest.mark.parametrize(("name", "width"), list(zip(CASES, cycle(LANES))))
@without_c()
def test_as_prior_and_likelihood(name, width, no_calls):
    data = CASES[name][0]
    x = pt.tensor("x", shape=(4 * SIZE + data.size,))
    logp, is_discrete = log_density(name, x)
    if is_discrete:
        example = Example(x, np.r_[np.zeros(4 * SIZE), data.ravel()])
        picks = {
            node: {
                axis: example.shape(node.inputs[0])[axis]
                for axis, v in indices.items()
                if example.is_moving(v)
            }
            for node, indices in lookups_in([logp])
        }
        [logp] = without_lookups([logp], {node: axes for node, axes in picks.items() if axes})
    points = SPREADS * np.random.default_rng(0).normal(size=(len(SPREADS), *x.type.shape))
    points[abs(abs(points) - 727) < 20] *= 2  # There our sigmoid is subnormal, and PyTensor's is 0.
    if is_discrete:
        points[:, 4 * SIZE :] = data.ravel()
    comparison = Comparison(x, [logp, pytensor.grad(logp, x, disconnected_inputs="ignore")], points.shape[1])
    with lanes(width):
        values = [comparison.at(point) for point in points]
    assert np.isfinite(values[0])
