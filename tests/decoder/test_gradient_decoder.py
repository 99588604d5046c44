"""The gradient decoder, against known moments."""

import pickle
import re

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
import xarray as xr
from scipy import stats

import nsh_pymc as nsh
from nsh_pymc._decoding import fit, terms

SHAPE, RATE = np.array([6.0, 12.0]), np.array([0.01, 50.0])
QUIET = {"progressbar": False, "random_seed": 1}
GRADIENT = {"n": 10, "decoder": "gradient"}


@pytest.fixture(scope="module")
def _gammas():
    with pm.Model(coords={"side": ["left", "right"]}) as model:
        x = pm.Gamma("x", SHAPE, pm.Data("rate", RATE), dims="side")
        pm.Deterministic("scaled", x[0] * pm.Data("factors", np.ones(3)))
        pm.Deterministic("high", x[1] > 0.25)
        pm.Deterministic("constant", pt.ones(()))
    return nsh.compile(model)


@pytest.fixture
def gammas(_gammas):
    pm.set_data({"rate": RATE, "factors": np.ones(3)}, _gammas.model)
    return _gammas


@pytest.fixture(scope="module")
def tree(_gammas):
    return _gammas.sample(5000, **GRADIENT, **QUIET)


def errors(estimate, name, mean, sd):
    """Each window's error in the standardised first and second moments, (2, window, element)."""
    m, s = (estimate[f"{name}_{kind}"].values.reshape(-1, np.size(mean)) for kind in ("mean", "sd"))
    z = (m - mean) / sd
    return np.array([z, z**2 + (s / sd) ** 2 - 1])


def cost(errors):
    return [1, 0.5] @ (errors**2).mean(1)


def assert_unbiased(errors):
    assert (np.abs(errors.mean(1)) < 4.5 * errors.std(1) / np.sqrt(errors.shape[1])).all()


def gamma_errors(estimate, rate=RATE):
    return errors(estimate, "x", SHAPE / rate, np.sqrt(SHAPE) / rate)


def test_ten_draws_do_the_work_of_hundreds_without_bias(tree):
    corrected, plain = (gamma_errors(nsh.estimate(tree, decoder=name)) for name in (None, "mean"))
    assert_unbiased(corrected)
    assert (cost(corrected) < 0.003 * cost(plain)).all()


def test_a_probability_gains_and_a_constant_is_left_alone(tree):
    p, estimate = stats.gamma(SHAPE[1], scale=1 / RATE[1]).sf(0.25), nsh.estimate(tree)
    corrected, plain = (
        errors(e, "high", p, np.sqrt(p - p * p)) for e in (estimate, nsh.estimate(tree, decoder="mean"))
    )
    assert_unbiased(corrected[:1])
    assert cost(corrected) < 0.6 * cost(plain)
    np.testing.assert_allclose(estimate["constant_mean"], 1)
    assert "of constant, as the gradient decoder does not help" in estimate.attrs["decoder_note"]


@pytest.mark.parametrize("draws", [5000, 10])
def test_intervals_cover(tree, draws):
    parts = [
        nsh.estimate(tree.isel(draw=slice(i, i + draws), missing_dims="ignore"), var_names="x")
        for i in range(0, 1000, draws)
    ]
    estimate = xr.concat(parts, "window")
    for kind, truth in ("mean", SHAPE / RATE), ("sd", np.sqrt(SHAPE) / RATE):
        covered = np.abs(estimate[f"x_{kind}"] - truth) < 1.645 * estimate[f"x_{kind}_se"]
        assert covered.mean() > 0.88
    assert (estimate["x_mean_se"].mean(("chain", "window")) < 0.03 * np.sqrt(SHAPE) / RATE).all()


def test_the_summary_shows_the_cost_that_the_tuner_predicted(tree):
    moments = {"x": (SHAPE / RATE, np.sqrt(SHAPE) / RATE)}
    table = nsh.summary(tree, moments=moments)
    x = table.filter(like="x[", axis=0)
    np.testing.assert_allclose(x["decoder_cost"], cost(gamma_errors(nsh.estimate(tree))), rtol=1e-6)
    assert (np.abs(x["corrected_mean"] - SHAPE / RATE) < 4 * x["corrected_mcse"]).all()
    assert (x["corrected_mcse"] < x["sd"] / np.sqrt(20_000) / 5).all()
    assert tree["sample_stats"]["predicted_cost"].mean() == pytest.approx(
        table["decoder_cost"].mean(), rel=0.25
    )
    assert "corrected_mean" in str(table) and max(map(len, str(table).splitlines())) <= 80


def test_a_saved_and_sliced_result_decodes_alike(tree, tmp_path):
    tree.to_netcdf(tmp_path / "tree.nc")
    part = xr.open_datatree(tmp_path / "tree.nc").map_over_datasets(
        lambda data: data.isel(side=[1], draw=slice(10, 20), missing_dims="ignore")
    )
    np.testing.assert_allclose(nsh.estimate(part)["x_mean"], nsh.estimate(tree)["x_mean"][:, 1:2, 1:])


@pytest.mark.filterwarnings("ignore:.*made for other data")  # If the indicator's control is dropped.
def test_new_data_move_the_estimates_and_leave_them_unbiased(gammas):
    gammas.sample(10, **GRADIENT, **QUIET)
    pm.set_data({"rate": RATE * [3, 0.5], "factors": np.ones(5)}, gammas.model)
    tree = pickle.loads(pickle.dumps(gammas)).sample(3000, reuse_tuning="always", **QUIET)
    corrected, plain = (gamma_errors(nsh.estimate(tree, decoder=k), RATE * [3, 0.5]) for k in (None, "mean"))
    assert_unbiased(corrected)
    assert (cost(corrected) < 0.1 * cost(plain)).all()
    # The indicator's control gains about as much as is needed to be kept, so it may go either way.
    assert re.search("of scaled, (high, )?constant, as .* fitted to other", tree["posterior"].decoder_note)
    p = stats.gamma(SHAPE[1], scale=2 / RATE[1]).sf(0.25)
    assert_unbiased(errors(nsh.estimate(tree), "high", p, np.sqrt(p - p * p))[:1])


@pytest.mark.parametrize("beyond", [-np.inf, -1.0])
def test_a_wall_or_a_jump_costs_only_its_own_variable(beyond):
    with pm.Model():
        x, _ = pm.Normal("x"), pm.Gamma("y", 6, 1)
        pm.Potential("step", pt.switch(x < 1.5, 0, beyond))
        tree = nsh.sample(4000, **GRADIENT, **QUIET)
    grid = np.linspace(-8, 8, 160_000)
    weights = np.exp(-(grid**2) / 2 + np.where(grid < 1.5, 0, beyond))
    mean, estimate = np.average(grid, weights=weights), nsh.estimate(tree)
    assert_unbiased(errors(estimate, "x", mean, np.sqrt(np.average((grid - mean) ** 2, weights=weights)))[:1])
    assert_unbiased(free := errors(estimate, "y", 6, np.sqrt(6)))
    assert cost(free) < 0.01
    np.testing.assert_allclose(estimate["x_mean"], nsh.estimate(tree, decoder="weighted")["x_mean"])
    assert "a wall or a jump" in nsh.summary(tree).loc["x", "notes"]


def test_an_unadjusted_chain_gets_the_weights(gammas):
    tree = gammas.sample(200, exact=False, **GRADIENT, **QUIET)
    estimate = nsh.estimate(tree)
    np.testing.assert_allclose(estimate["x_mean"], nsh.estimate(tree, decoder="weighted")["x_mean"])
    assert "needs an exact chain" in estimate.attrs["decoder_note"]


@pytest.mark.parametrize("settings", [{"precondition": None}, {"method": "linear_gaussian"}, {"tune": 0}])
def test_any_exact_chain_is_decoded(gammas, settings):
    corrected = gamma_errors(nsh.estimate(gammas.sample(2000, **settings, **GRADIENT, **QUIET)))[:, 1:]
    assert_unbiased(corrected)
    assert (cost(corrected) < 0.03).all()


def test_many_coordinates_are_decoded_sparsely():
    shape = np.linspace(20, 60, 150)
    with pm.Model():
        pm.Gamma("x", shape, 1)
        corrected = errors(
            nsh.estimate(nsh.sample(500, tune=200, **GRADIENT, **QUIET)), "x", shape, np.sqrt(shape)
        )
    assert_unbiased(corrected)
    assert cost(corrected).mean() < 0.01


@pytest.mark.parametrize("is_alone", [True, False])
def test_a_step_method_records_it_too(is_alone):
    with pm.Model():
        x = pm.Gamma("x", SHAPE, RATE)
        other = [] if is_alone else [pm.Metropolis([pm.Poisson("count", 3)])]
        steps = [nsh.Langevin([x], **GRADIENT), *other]
        tree = pm.sample(1000, step=steps, chains=2, cores=1, compute_convergence_checks=False, **QUIET)
    corrected = gamma_errors(nsh.estimate(tree))
    assert_unbiased(corrected)
    assert (cost(corrected) < 0.01).all()


def test_several_steps_each_decode_their_own_variables():
    with pm.Model():
        x, y = pm.Gamma("x", SHAPE, RATE), pm.Normal("y", 1, 2)
        steps = [nsh.Langevin([x], **GRADIENT), nsh.LinearGaussian([y], **GRADIENT)]
        tree = pm.sample(500, step=steps, chains=2, cores=1, compute_convergence_checks=False, **QUIET)
    estimate = nsh.estimate(tree)
    assert (cost(gamma_errors(estimate)) < 0.01).all()
    assert cost(errors(estimate, "y", 1, 2)) < 1e-6


def test_a_run_that_goes_on_to_a_target_is_decoded_throughout(gammas):
    tree = gammas.sample(100, target_ess=2000, **GRADIENT, **QUIET)
    assert tree["decoded_mean"].sizes["draw"] == tree["posterior"].sizes["draw"] > 100
    assert (cost(gamma_errors(nsh.estimate(tree))) < 0.01).all()


def test_a_discrete_model_gets_the_weights():
    with pm.Model():
        pm.Bernoulli("k", 0.3)
        estimate = nsh.estimate(nsh.sample(1000, **GRADIENT, **QUIET), decoder="gradient")
    assert_unbiased(errors(estimate, "k", 0.3, np.sqrt(0.21))[:1])
    assert "needs a gradient" in estimate.attrs["decoder_note"]


def test_tuning_for_a_probability_takes_another_chain_and_lowers_its_error(gammas):
    p, found = stats.gamma(SHAPE[1], scale=1 / RATE[1]).sf(0.25), {}
    for tune_for in None, "high":
        tree = gammas.sample(10_000, n=10, method="linear_gaussian", tune_for=tune_for, **QUIET)
        error = errors(nsh.estimate(tree, decoder="mean"), "high", p, np.sqrt(p - p * p))[0]
        found[tune_for] = float(tree["sample_stats"]["coupling"].mean()), np.mean(error**2)
    assert found["high"][0] < found[None][0] - 0.1
    assert found["high"][1] < 0.9 * found[None][1]


def test_a_higher_term_is_kept_whole_if_it_gains_much_and_removed_if_it_gains_little():
    rng = np.random.default_rng(0)
    rows = rng.standard_normal((2 * terms.GAUSSIAN_TERMS + 1, 20_000))
    outputs = np.outer([100, 0.1], rows[-1]) + rng.standard_normal((2, 20_000))
    coefficients = fit._ridge_regression(np.vstack([rows, outputs]))[:, -1]
    np.testing.assert_allclose(coefficients, [100, 0], rtol=0.02)


def test_mistakes_are_named(gammas):
    with pytest.raises(ValueError, match=r"tune_for names \['hihg'\]"):
        gammas.sample(tune_for=["hihg"])
    with pytest.raises(ValueError, match="decoder"):
        gammas.sample(decoder="gradients")
    with pytest.raises(ValueError, match="sample with decoder='gradient'"):
        nsh.estimate(gammas.sample(20, **QUIET), decoder="gradient")
