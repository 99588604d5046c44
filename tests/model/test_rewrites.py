"""Rewritten densities against PyMC's own log density and gradient."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pytensor.compile.builders import OpFromGraph

from nsh_pymc._compiler.evaluate import without_c
from nsh_pymc._compiler.simd import foreign
from nsh_pymc._compiler.simd.machine import compile_text
from nsh_pymc._model.density import Density
from nsh_pymc._native.guard import Guard

PYTHON = pytensor.compile.mode.Mode("py", "fast_compile")
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning", "ignore:.*imputed")


@pytest.fixture(scope="module")
def agrees(call):
    """Makes a check that a model's density is vectorised, and is PyMC's on the data as they then are."""

    def prepare(model, variables=None, vectorised=True):
        density = Density(model, variables)
        with model, without_c():
            graphs = [model.logp(), model.dlogp([model.values_to_rvs[v] for v in density.moving])]
            own = pm.compile(density.variables, graphs, mode=PYTHON, on_unused_input="ignore")

        def check(seed=0, spread=0.5, x=None):
            if x is None:
                x = density.starts(None, 1, rng := np.random.default_rng(seed))[0][0]
                x[: density.size] += spread * rng.normal(size=density.size)
            with without_c():
                value, gradient = own(*density.unflatten(x, density.variables).values())
            target = density.bind(guard := Guard(), value_only=vectorised)
            assert density.mismatch is None
            assert (density._with_gradient.refusal is None) == vectorised, density._with_gradient.refusal
            found, gradients = call(target.with_gradient, x, density.size)
            values = np.array([found, call(target.value_only, x, 0)[0]])
            guard.check()
            if np.isfinite(value):
                assert values == pytest.approx(float(value), rel=1e-10, abs=1e-10)
                assert gradients == pytest.approx(gradient, rel=1e-9, abs=1e-10 * abs(gradient).max())
            else:
                np.testing.assert_equal(values, value)
            return value

        check.density = density
        return check

    return prepare


def positive(name="scale"):
    return pm.HalfNormal(name)


FAMILIES = {
    "normal": lambda eta, y: pm.Normal("y", eta, positive(), observed=y),
    "weighted": lambda eta, y: pm.Normal("y", eta, positive() * (1 + y % 3), observed=y),
    "bernoulli": lambda eta, y: pm.Bernoulli("y", logit_p=eta, observed=y % 2),
    "binomial": lambda eta, y: pm.Binomial("y", 9, logit_p=eta, observed=y),
    "poisson": lambda eta, y: pm.Poisson("y", pt.exp(eta), observed=y),
    "negative binomial": lambda eta, y: pm.NegativeBinomial("y", pt.exp(eta), positive(), observed=y),
    "gamma": lambda eta, y: pm.Gamma("y", positive(), pt.exp(-eta), observed=y + 0.5),
    "student": lambda eta, y: pm.StudentT("y", positive("nu"), mu=eta, sigma=positive(), observed=y),
}


@pytest.mark.parametrize("family", FAMILIES)
def test_regressions_follow_their_data(agrees, family):
    with pm.Model() as model:
        x, y, group = (
            pm.Data("x", np.ones((2, 3))),
            pm.Data("seen", np.ones(2)),
            pm.Data("group", np.arange(2)),
        )
        FAMILIES[family](pm.Normal("a", 0, positive("sd"), shape=5)[group] + x @ pm.Normal("b", shape=3), y)
    check = agrees(model)

    @settings(max_examples=8, deadline=None, derandomize=True, database=None)
    @given(
        st.sampled_from([1, 6, 64, 67, 67, 67]),
        st.integers(0, 99),
        st.sampled_from([1, 2, 10]),
        st.booleans(),
    )
    def on_any_data(rows, seed, levels, is_collinear):
        rng = np.random.default_rng(seed)
        design = rng.normal(size=(rows, 3))[:, [0, 1, 1 if is_collinear else 2]]
        codes, seen = rng.integers(-2, 3, rows) % levels % 5 - seed % 2, rng.integers(levels, size=rows)
        pm.set_data({"x": design, "seen": seen, "group": codes}, model)
        assert np.isfinite(check(seed))

    on_any_data()
    model["x"].get_value(borrow=True)[0, 0] = np.nan
    check()


DATA = np.random.default_rng(1).normal(size=(90, 40))
Y, CODES = DATA[:, 0], np.arange(90) % 4


def mixture():
    mu = pm.Normal("mu", shape=3, transform=pm.distributions.transforms.ordered, initval=[-1, 0, 1])
    pm.NormalMixture("y", pm.Dirichlet("w", np.ones(3)), mu, pm.HalfNormal("sd", shape=3), observed=Y)
    pm.ZeroInflatedPoisson("counts", pm.Beta("psi", 2, 2), pt.exp(mu[0] * Y), observed=CODES)


def categories():
    pm.Categorical("y", logit_p=DATA[:, :3] @ pm.Normal("w", shape=(3, 4)), observed=CODES)
    pm.OrderedLogistic(
        "rank", Y * positive(), pt.cumsum(pm.HalfNormal("gaps", shape=3)), observed=CODES, compute_p=False
    )


def wide_design():
    b = pm.Laplace("b", 0, 1, shape=40)
    pm.Normal("y", DATA @ b + pm.Normal("level"), tau=pm.Gamma("tau", 2, 1), observed=Y)
    pm.Bernoulli("z", logit_p=DATA @ b / 9, observed=Y > 0)


def network():
    hidden = pt.tanh(DATA[:, :12] @ pm.Normal("w", shape=(12, 11)))
    pm.Normal("y", (hidden @ pm.Normal("v", shape=(11, 12)).T.T).max(1), observed=Y)


def correlated_effects():
    chol, *_ = pm.LKJCholeskyCov("cov", n=3, eta=2, sd_dist=pm.Exponential.dist(1, shape=3))
    effects = pm.MvNormal("effects", np.zeros(3), chol=chol, shape=(4, 3))
    pm.Normal("y", (effects[CODES] * DATA[:, 1:4]).sum(1), observed=Y)


def gaussian_process():
    covariance = pm.gp.cov.Matern32(1, positive("length"))(Y[:6, None]) + positive() * np.eye(6)
    pm.MvNormal("y", pm.MvNormal("mean", np.zeros(6), np.eye(6) + 0.5), covariance, observed=DATA[:20, :6])


def series():
    level = pm.GaussianRandomWalk("level", sigma=positive(), init_dist=pm.Normal.dist(), shape=90)
    pm.Normal("y", level + pm.Normal("steps", shape=90).cumsum()[::-1], observed=Y)
    pm.AR("ar", pm.Normal("rho", shape=2), init_dist=pm.Normal.dist(shape=2), observed=Y)


def recursion():
    def step(seen, before, last, rate):
        return rate * pt.sin(last) - before / 4 + seen, last**2

    first = {"initial": pm.Normal("first", shape=2), "taps": [-2, -1]}
    path, squares = pytensor.scan(step, [Y[:12]], [first, None], [positive()], return_updates=False)
    pm.Normal("y", path, 1 + squares, observed=Y[12:24])


def hidden_markov():
    def step(likelihood, belief, transition):
        return pt.logsumexp(belief[:, None] + transition, axis=0) + likelihood

    likelihoods = pm.logp(pm.Normal.dist(pm.Normal("mu", shape=3)), Y[:40, None])
    transition = pt.log(pm.Dirichlet("transition", np.ones((3, 3))))
    beliefs = pytensor.scan(step, [likelihoods], [np.zeros(3)], [transition], return_updates=False)
    pm.Potential("p", pt.logsumexp(beliefs[-1]))


def indexed_recursion():
    def step(code, value, rate):
        return value[code].inc(rate * (1 - value[code]))

    values = pytensor.scan(
        step, [CODES[:12]], [pm.Normal("first", shape=4)], [positive()], return_updates=False
    )
    pm.Normal("y", values, observed=DATA[:12, :4])


def large_factorisations():
    covariance = pm.gp.cov.ExpQuad(1, positive("length"))(Y[:14, None]) + positive() * np.eye(14)
    pm.MvNormal("y", pm.Normal("mean"), covariance, observed=DATA[:3, :14])
    upper = pt.linalg.cholesky(covariance, lower=False)
    pm.Potential("p", pt.sin(pt.linalg.solve_triangular(upper, pm.Normal("z", shape=(14, 2)), lower=False)))


def special_functions():
    eta, scale = pm.Normal("b") * DATA[:, 1] / 3, positive()
    pm.HurdlePoisson("hurdle", pm.Beta("psi", 2, 2), pt.exp(eta), observed=CODES)
    pm.Censored("gamma", pm.Gamma.dist(2, pt.exp(eta)), None, 1, observed=abs(Y).clip(0, 1))
    pm.Censored("t", pm.StudentT.dist(4, mu=eta, sigma=scale), None, 1, observed=Y.clip(None, 1))
    pm.VonMises("angle", eta, scale, observed=Y.clip(-3, 3))
    pm.Potential("p", pt.erfinv(pt.tanh(eta)) + pt.erfcinv(pt.sigmoid(eta)) + pt.ive(2, scale))


def censored_and_missing():
    mu, sd = pm.Normal("mu") * DATA[:, 1], positive()
    pm.Censored("y", pm.Normal.dist(mu, sd), -1, 1, observed=Y.clip(-1, 1))
    pm.TruncatedNormal("z", mu, sd, lower=-5, observed=Y)
    pm.Normal("gappy", mu, sd, observed=np.where(CODES, Y, np.nan))
    pm.Weibull("time", positive("shape"), pt.exp(mu), observed=abs(Y))


def rearrangements():
    table = pm.ZeroSumNormal("table", shape=(4, 15), n_zerosum_axes=2)
    totals = table[CODES, np.arange(90) % 15].reshape((9, 10)).T[::2].sum(0)
    bumped = pt.concatenate([totals, table.mean(0), [2.0]])[CODES].inc(Y * table[0, 0])[3:9].set(table[1, 1])
    pm.Potential(
        "p", -(bumped**2).sum() + pt.prod(1 + table / 9, axis=1).sum() + pt.logsumexp(table, axis=1).min()
    )


def untaken_branches():
    x = pm.Normal("x", shape=9)
    pm.Potential("root", pt.switch(x > 0, pt.sqrt(abs(x)), x % 0.7 + x // 0.3) + pt.clip(x, -0.2, 0.4) ** 3)


@pytest.mark.parametrize(
    "build",
    [
        mixture,
        categories,
        wide_design,
        network,
        correlated_effects,
        gaussian_process,
        series,
        recursion,
        hidden_markov,
        indexed_recursion,
        large_factorisations,
        special_functions,
        censored_and_missing,
        rearrangements,
        untaken_branches,
    ],
)
def test_kinds_of_model(agrees, build):
    with pm.Model() as model:
        build()
    check = agrees(model)
    for seed in range(3):
        assert np.isfinite(check(seed))


def test_the_switch_gives_the_same_density_of_a_hierarchy_on_new_data(call):
    with pm.Model() as model:
        effects = pm.Normal("effects", 0, positive(), shape=4)
        pm.Poisson("y", pt.exp(effects[pm.Data("group", CODES)]), observed=pm.Data("seen", CODES[::-1]))
    ours, theirs, guard = Density(model), Density(model, rewrites=False), Guard()
    for rows in 90, 7:
        pm.set_data({"group": CODES[:rows], "seen": CODES[:rows] ** 2}, model)
        found = [np.append(*call(d.bind(guard, False).with_gradient, Y[:5], 5)) for d in (ours, theirs)]
        assert found[0] == pytest.approx(found[1], rel=1e-10)


def test_a_long_scan_follows_its_data(agrees):
    with pm.Model() as model:
        y, start = pm.Data("seen", Y), pm.Data("start", 1.0)
        pm.GARCH11("y", positive(), pm.Beta("a", 2, 5), pm.Beta("b", 2, 5), start, observed=y)
    check = agrees(model)
    for seen in Y, Y[::-1], DATA.ravel()[:700], Y[:5]:
        pm.set_data({"seen": seen, "start": abs(seen[0])}, model)
        assert np.isfinite(check())


def test_a_large_matrix_that_is_not_positive_definite_has_no_density(agrees):
    with pm.Model() as model:
        pm.MvNormal("y", 0, np.eye(20) + pm.Flat("c"), observed=Y[:20])
    check = agrees(model)
    assert np.isfinite(check(x=np.array([0.3]))) and not np.isfinite(check(x=np.array([-0.3])))


def test_nan_in_an_untaken_branch_stays_there(call):
    with pm.Model() as model:
        x, y = pm.Flat("x", shape=5), np.array([1, np.nan, 2, 3, 4])
        pm.Potential("p", pt.switch(x > 0, pt.sqrt(x), x) + pt.switch(np.isnan(y), 0, x * y))
    target = Density(model).bind(_guard := Guard(), True)
    value, gradients = call(target.with_gradient, [4, 1, -1, 0, 1], 5)
    assert (value, list(gradients)) == (9, [1.25, 0.5, 3, 4, 4.5])


@pytest.mark.parametrize("check_bounds", [True, False])
def test_parameter_checks(agrees, check_bounds):
    with pm.Model(check_bounds=check_bounds) as model:
        p = pm.Normal("p", 0.5, 1, shape=9)
        pm.Bernoulli("y", p, observed=np.ones(9))
    check = agrees(model)
    assert np.isfinite(check(x=np.full(9, 0.5)))
    assert np.isfinite(check(x=np.r_[np.full(8, 0.5), 1.5])) != check_bounds


def test_other_variables_are_context_and_whole_numbers_stay_whole(agrees):
    with pm.Model() as model:
        k = pm.DiscreteUniform("k", 0, 98, shape=8)
        x = pm.Normal("x", pt.floor(k / 49) + k // 7, shape=8)
    agrees(model, [x])()


def linear(rows, offset=0.0):
    rng = np.random.default_rng(rows)
    x = offset + rng.normal(size=(rows, 2))
    return {"x": x, "seen": x.sum(1) + rng.normal(size=rows)}


@pytest.fixture(scope="module")
def least_squares():
    with pm.Model() as model:
        x, y = (pm.Data(name, value) for name, value in linear(100).items())
        pm.Normal("y", x @ pm.Flat("b", shape=2), pm.HalfFlat("sd"), observed=y)
    return Density(model)


def test_sufficient_statistics_are_stable_and_do_not_grow(call, least_squares):
    """The normal equations would lose all 16 digits here."""
    work = least_squares.work
    pm.set_data(data := linear(10_000, offset=1e8), least_squares.model)
    target = least_squares.bind(_guard := Guard(), True)
    squares = ((data["seen"].astype(np.longdouble) - data["x"].astype(np.longdouble).sum(1)) ** 2).sum()
    assert call(target.value_only, [1, 1, 0], 0)[0] == pytest.approx(
        -squares / 2 - 5000 * np.log(2 * np.pi), rel=1e-7
    )
    assert least_squares.work == work < 30


def test_data_of_another_length_reuse_the_machine_code():
    with pm.Model() as model:
        x, y = (pm.Data(name, value) for name, value in linear(100).items())
        pm.StudentT("y", 4, mu=x @ pm.Normal("b", shape=2), sigma=positive(), observed=y)
    (density := Density(model)).bind(Guard(), True)
    compilations = compile_text.cache_info().misses
    for rows in 101, 1000, 64:
        pm.set_data(linear(rows), model)
        density.bind(Guard(), True)
    assert compile_text.cache_info().misses == compilations


def test_mismatched_data_are_refused(least_squares):
    pm.set_data(linear(50) | {"seen": np.zeros(49)}, least_squares.model)
    with pytest.raises(ValueError, match="matching lengths"):
        least_squares.bind(Guard(), True)
    pm.set_data(linear(50), least_squares.model)


def test_threads_do_not_share_working_memory(call):
    with pm.Model() as model:
        pm.Potential("p", pt.sin(pm.Flat("x", shape=20_000).cumsum()))
    function = Density(model).bind(_guard := Guard(), True).with_gradient
    points = np.random.default_rng(0).normal(size=(60, 20_000))
    with ThreadPoolExecutor(6) as pool:
        values, gradients = zip(*pool.map(lambda x: call(function, x, 20_000), points), strict=True)
    assert values == pytest.approx(np.sin(points.cumsum(1)).sum(1))
    np.testing.assert_allclose(gradients, np.cos(points.cumsum(1))[:, ::-1].cumsum(1)[:, ::-1], atol=1e-9)


@pytest.mark.parametrize("calls", [0, 1])
def test_an_altered_gradient_goes_to_pytensor_alone_or_with_the_whole_graph(agrees, monkeypatch, calls):
    monkeypatch.setattr(foreign, "_MAX_CALLS", calls)
    with pm.Model() as model:
        inner = pt.dscalar()
        x = OpFromGraph([inner], [inner + 1], pullback=lambda inputs, outputs, gradients: [2 * gradients[0]])(
            pm.Flat("x")
        )
        pm.Potential("p", -(x**2) * pt.gammaln(pm.Data("counts", np.arange(3.0, 6))))
    check = agrees(model, vectorised=bool(calls))
    before = check()
    pm.set_data({"counts": np.arange(3.0, 9)}, model)
    assert check() < before


def test_the_switch_leaves_the_graph_to_pytensor(call):
    with pm.Model() as model:
        pm.Potential("p", -(pm.Flat("x") ** 2))
    before = compile_text.cache_info()
    target = Density(model, rewrites=False).bind(_guard := Guard(), False)
    assert call(target.with_gradient, [3], 1) == (-9, -6)
    assert compile_text.cache_info() == before
