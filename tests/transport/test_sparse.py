"""The sparse layers: the pattern that they find, and their draws against exact answers."""

import pickle

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from scipy import sparse, special, stats

import nsh_pymc as nsh
from benchmarks.latent import lattice
from nsh_pymc._drivers.binding import posterior_of
from nsh_pymc._model.density import Density
from nsh_pymc._model.structure.levels import Hierarchy
from nsh_pymc._native.guard import Guard
from nsh_pymc._transport import forms, message
from nsh_pymc._transport.banded import Banded
from nsh_pymc._transport.conditional import new_work
from nsh_pymc._transport.proposal import Comparison, View
from nsh_pymc._transport.sparse import linearised_fit
from nsh_pymc._transport.sparse.cholesky import factor_of, semidefinite
from nsh_pymc._transport.sparse.fixed import Fixed
from nsh_pymc._transport.sparse.pattern import ordered
from nsh_pymc._transport.transport import Transport


def view_of(model):
    density, rng = Density(model), np.random.default_rng(0)
    posterior = posterior_of(density, Hierarchy(density), False, Guard(), rng)
    x = np.pad(rng.normal(0, 0.3, (20, posterior.d)), [(0, 0), (0, 1)])
    return View(posterior, Transport(), posterior.evaluate(Transport(), x))


@pytest.mark.parametrize("constraint", ["none", "soft", "transform"])
def test_a_lattice_s_hessian_is_found_and_measured(constraint):
    """A constraint on the sum couples every pair, and must not hide the lattice."""
    adjacency, n = lattice(15), 225
    i, j = sparse.triu(adjacency).nonzero()
    with pm.Model() as model:
        field = (
            pm.ZeroSumNormal("field", shape=n) if constraint == "transform" else pm.Normal("field", shape=n)
        )
        pm.Potential(
            "smooth", -((field[i] - field[j]) ** 2).sum() / 2 - float(constraint == "soft") * field.sum() ** 2
        )
        pm.Normal("y", field + pm.Normal("level"), observed=np.zeros(n))
    found = linearised_fit.structure(view := view_of(model))
    assert view.posterior.name(found.others) == "level" and found.colours.max() < 9
    assert view.posterior.n_evals < 320 and len(found.members) == (constraint != "none")

    def gradient(x):
        return view.posterior.evaluate(Transport(), x).gradient[:, found.places]

    measured = found.pattern.symmetric(found.curvature(gradient, view.draws.x[0], np.ones(len(found.places))))
    exact = (sparse.diags_array(adjacency.sum(1) + 2.0) - adjacency).toarray()[
        np.ix_(found.places, found.places)
    ]
    # The transform changes the Hessian itself, by about one over the root of n.
    np.testing.assert_allclose(measured.toarray(), exact, atol=0.1 if constraint == "transform" else 1e-6)


def test_crossed_effects_put_the_smaller_factor_in_the_dense_corner():
    with pm.Model() as model:
        pm.Poisson(
            "y", pt.exp(pm.Normal("a", shape=(40, 1)) + pm.Normal("b", shape=90)), observed=np.ones((40, 90))
        )
    found = linearised_fit.structure(view_of(model))
    assert found.colours.max() == 40 and found.pattern.rows.size == 90 * 41 + 40 * 41 // 2


def test_only_the_indefinite_part_of_a_matrix_is_changed():
    blocks = [np.array([[1.0, 3], [3, 9]]), np.array([[1.0, 2], [2, 1]]), np.array([[4.0, 1], [1, 1]])]
    position, pattern = ordered(matrix := sparse.block_diag(list(map(sparse.csr_array, blocks)), "csr"))
    order = np.argsort(position)
    mended = semidefinite(pattern, matrix.toarray()[order[pattern.rows], order[pattern.columns]])
    assert np.isfinite(factor_of(pattern, mended)).all()
    change = pattern.symmetric(mended).toarray()[np.ix_(position, position)] - matrix
    assert np.abs(change[[0, 1, 4, 5]]).max() < 1e-10 < np.abs(change[2:4]).max()


def test_a_banded_layer_that_a_release_pickled_is_the_same_map():
    with pm.Model() as model:
        series = pm.AR("series", pm.Normal("rho", 0, 0.3, shape=2), 1, init_dist=pm.Normal.dist(), shape=9)
        pm.Normal("y", series, observed=np.zeros(9))
    view = view_of(model)
    [level], sent = view.posterior.levels, message._no_message(view.posterior.levels[0])
    sent.precision[:, 0] = 1
    old = pickle.loads(pickle.dumps(Banded(0, level.prior, sent, new_work(level.prior, sent))))
    white = Transport([message.rebound(old, [level])]).whiten(view.draws)
    np.testing.assert_allclose(white.gradient[:, 2:], -white.moving[:, 2:], atol=1e-9)


def test_a_fixed_factor_that_was_pickled_opens_as_the_same_map_at_its_centre():
    _, pattern = ordered(sparse.eye_array(2, k=1))
    places, others, slopes = np.array([1, 2]), np.array([0]), np.array([[0.3, -0.2]])
    fields = (
        places,
        pattern,
        np.array([0.5, 2, 1]),
        0.0,
        np.ones(2),
        others,
        np.zeros(1),
        slopes,
        slopes,
        None,
    )
    x = Transport([Fixed(*fields)]).forward(np.array([[0.0, 3, 1, 0], [1e-4, 0, 0, 0]]))
    np.testing.assert_allclose(x[:, 1:3] - 1, [[0.5, 2], [3.5e-5, -4e-5]], rtol=1e-3)


def waves(x, count):
    return np.sin(np.outer(x + 1.5, np.arange(1, count + 1)) * np.pi / 4)


def spectrum(scale, count):
    return scale / (1 + (np.arange(count) / 6) ** 2) ** 1.5


def test_effects_that_are_all_coupled_get_a_factor_with_few_entries():
    with pm.Model() as model:
        curve = waves(np.linspace(0, 1, 100), 300) @ (spectrum(1, 300) * pm.Normal("weights", shape=300))
        pm.Normal("y", curve, 0.1, observed=np.zeros(100))
    view = forms.linearised(view_of(model))
    z = np.pad(np.random.default_rng(0).normal(size=(50, 300)), [(0, 0), (0, 1)])
    errors = view.posterior.evaluate(view.transport, z).gradient + z[:, :-1]
    assert view.transport[0].factor.size < 300**2 / 20 and errors.var(0).sum() < 3


def test_a_factor_model_s_scores_say_nothing_of_its_loadings_once_standardised():
    """With the factor held still, they pin the loadings to a fraction of their range."""
    rng = np.random.default_rng(0)
    with pm.Model() as model:
        slope = pm.Normal("slope", 0.6, 0.1)
        scores = pm.Normal("scores", shape=(400, 2))
        pm.Normal("y", scores[:, 0] + slope * scores[:, 1], 0.3, observed=rng.normal(0, 1.2, 400))
    x = np.column_stack([rng.normal(0.6, 0.05, 40), rng.normal(0, 0.7, (40, 800)), np.zeros(40)])
    posterior = view_of(model).posterior
    [layer] = forms.linearised(View(posterior, Transport(), posterior.evaluate(Transport(), x))).transport
    z = np.column_stack([np.full(200, x[:, 0].mean()), rng.normal(size=(200, 800)), np.zeros(200)])
    still = layer.following(
        **{name: getattr(layer.slopes, name)[:0] for name in ("outer", "inner", "entries")}
    )
    left, whole = (posterior.evaluate(Transport([own]), z).gradient[:, 0].var() for own in (layer, still))
    assert left < whole / 100


def only(monkeypatch, form):
    """On so small a model, another form may be the cheaper."""
    monkeypatch.setattr("nsh_pymc._posterior.posterior.Comparison", lambda: Comparison(forms=(form,)))


def exact_moments(grid, log_weights, means, variances):
    """Of a parameter on a grid and of effects that are Gaussian, or have known moments, given it."""
    weights = special.softmax(log_weights)
    means, variances = np.column_stack([grid, means]), np.column_stack([0 * grid, variances])
    return weights @ means, np.sqrt(weights @ (variances + (means - weights @ means) ** 2))


def assert_exact(tree, names, layer, moments):
    assert layer in tree["posterior"].attrs["transport"] and not tree["posterior"].attrs["warnings"]
    x = np.column_stack([tree["posterior"][name].values.reshape(4000, -1) for name in names])
    np.testing.assert_array_less(np.abs(x.mean(0) - moments[0]), 0.15 * moments[1])
    np.testing.assert_allclose(x.std(0), moments[1], rtol=0.12)


def gaussian_moments(grid, log_prior, covariance, design, noise, y):
    """What a Kalman smoother gives at each value of the grid, by dense algebra."""
    rows = []
    for value in grid:
        cross = (prior := covariance(value)) @ design.T
        marginal = design @ cross + noise**2 * np.eye(len(y))
        gain = np.linalg.solve(marginal, cross.T).T
        evidence = -(np.linalg.slogdet(marginal)[1] + y @ np.linalg.solve(marginal, y)) / 2
        rows.append((evidence, gain @ y, np.diag(prior) - np.vecdot(gain, cross)))
    evidence, means, variances = map(np.array, zip(*rows, strict=True))
    return exact_moments(grid, log_prior + evidence, means, variances)


@pytest.mark.parametrize("written", ["as walks", "non-centred", "with scan"])
def test_two_walks_in_one_regression_match_the_smoother(written, monkeypatch):
    only(monkeypatch, "joint")
    rng, n = np.random.default_rng(1), 60
    x, steps = rng.normal(1, 1, n), np.minimum.outer(range(n), range(n)) + 1
    y = (rng.normal(0, 0.2, (2, n)).cumsum(1) * [np.ones(n), x]).sum(0) + rng.normal(0, 0.02, n)
    with pm.Model():
        step = pm.HalfNormal("step", 0.5)
        if written == "as walks":
            walks = pm.GaussianRandomWalk("walks", 0, step, init_dist=pm.Normal.dist(0, step), shape=(2, n))
        elif written == "non-centred":
            walks = pm.Deterministic("walks", step * pm.Normal("raw", shape=(2, n)).cumsum(1))
        else:
            walks = pm.Flat("walks", shape=(2, n))
            previous = pt.concatenate([np.zeros((1, 2)), walks.T[:-1]])
            terms = pytensor.scan(
                lambda a, b, sd: pm.logp(pm.Normal.dist(a, sd), b),
                [previous, walks.T],
                None,
                [step],
                return_updates=False,
            )
            pm.Potential("steps", terms.sum())
        pm.Normal("y", walks[0] + x * walks[1], 0.02, observed=y)
        tree = nsh.sample(random_seed=0)
    grid, design = np.linspace(0.1, 0.35, 40), np.hstack([np.eye(n), np.diag(x)])
    moments = gaussian_moments(
        grid, -2 * grid**2, lambda sd: sd**2 * np.kron(np.eye(2), steps), design, 0.02, y
    )
    assert_exact(tree, ["step", "walks"], "joint", moments)


def test_a_smooth_field_matches_its_exact_moments(monkeypatch):
    only(monkeypatch, "linearised")
    adjacency, rng = lattice(14).toarray(), np.random.default_rng(2)
    unit = np.linalg.inv(np.diag(adjacency.sum(1)) - 0.999 * adjacency)
    seen = np.arange(0, 196, 3)
    y = rng.multivariate_normal(np.zeros(196), unit / 4)[seen] + rng.normal(0, 0.3, len(seen))
    with pm.Model():
        field = pm.CAR("field", np.zeros(196), adjacency, 0.999, pm.Gamma("tau", 8, 2))
        pm.Normal("y", field[seen], 0.3, observed=y)
        tree = nsh.sample(random_seed=0)
    grid = np.linspace(1, 12, 60)
    moments = gaussian_moments(
        grid, stats.gamma(8, scale=0.5).logpdf(grid), lambda tau: unit / tau, np.eye(196)[seen], 0.3, y
    )
    assert_exact(tree, ["tau", "field"], "linearised sparse", moments)


def test_a_curve_of_many_waves_matches_its_exact_moments():
    rng, x = np.random.default_rng(4), np.linspace(0, 1, 200)
    basis, y = waves(x, 150), np.sin(9 * x) + rng.normal(0, 0.1, 200)
    with pm.Model():
        sd = spectrum(pm.LogNormal("scale", -1, 0.5), 150)
        weights = pm.Deterministic("weights", sd * pm.Normal("raw", shape=150))
        pm.Normal("y", basis @ weights, 0.1, observed=y)
        tree = nsh.sample(random_seed=0)
    grid = np.linspace(0.2, 5, 100)
    log_prior = stats.lognorm(0.5, scale=np.exp(-1)).logpdf(grid)
    moments = gaussian_moments(grid, log_prior, lambda s: np.diag(spectrum(s, 150) ** 2), basis, 0.1, y)
    assert_exact(tree, ["scale", "weights"], "linearised", moments)


@pytest.mark.parametrize("form", ["joint", "linearised"])
def test_weak_beta_effects_match_the_conjugate_answer(form, monkeypatch):
    only(monkeypatch, form)
    successes = np.random.default_rng(3).binomial(30, 0.3, 80)
    with pm.Model():
        size = pt.exp(pm.Normal("log_size", 5, 1))
        pm.Binomial("y", 30, pm.Beta("p", 0.3 * size, 0.7 * size, shape=80), observed=successes)
        tree = nsh.sample(random_seed=0)
    grid = np.linspace(1, 11, 200)
    a, b = 0.3 * np.exp(grid)[:, None], 0.7 * np.exp(grid)[:, None]
    log_weights = stats.norm(5, 1).logpdf(grid) + stats.betabinom(30, a, b).logpmf(successes).sum(1)
    moments = exact_moments(grid, log_weights, *stats.beta(a + successes, b + 30 - successes).stats())
    assert_exact(tree, ["log_size", "p"], form, moments)
