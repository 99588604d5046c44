"""The studies of the thesis, the poster's static results and the circuits, each at a small size."""

from functools import cache
from importlib import import_module

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose

from nsh_pymc._pipeline.config import SCHEMAS
from nsh_pymc._pipeline.yaml_files import read_schema
from nsh_pymc._studies import _cues
from nsh_pymc._studies._cue_report import POSTER
from nsh_pymc.neural._population import Population

# Changes to each study's miniature that make its claims testable.
SETTINGS = {
    "encoding": {"draws": 200_000},
    "costs": {"windows": 1000},
    "cumulants": {},
    "decoding": {"chains": 30_000, "task_draws": 4000, "task_budgets": [1, 8]},
    "two_modes": {"budgets": [1, 100], "windows": 100},
    "cue_combination": {"step_sizes": [1.0, 1.3], "trials": 12, "draws": 5000, "tuned_trials": 3},
    "langevin_network": {"steps": 3000},
    "linear_circuits": {"dimensions": 20, "budgets": [], "chains": 2000},
    "sparse_coding": {"sweeps": 10_000, "nuts_draws": 500},
    "spins": {"sweeps": 10_000, "sizes": [600]},
    "predictions": {"trials": 20_000, "window_trials": 25_000},
}


def module(name):
    return import_module(f"nsh_pymc._studies.{name}")


@cache
def result(name):
    schema = read_schema(SCHEMAS / f"studies/{name}.yaml")
    defaults = {key: setting["default"] for key, setting in schema["properties"].items()}
    return module(name).run(seed=1, **defaults | schema["examples"][0] | SETTINGS[name])


@pytest.mark.parametrize("name", SETTINGS)
def test_a_saved_study_gives_a_labelled_figure_and_full_tables(name, tmp_path):
    result(name).to_netcdf(tmp_path / "study.nc", engine="h5netcdf")
    saved = xr.load_dataset(tmp_path / "study.nc")
    figure, tables = module(name).plot(saved), module(name).tables(saved)
    graphs = [ax for ax in figure.axes if ax.lines and ax.axison]
    assert graphs
    assert all(ax.get_xlabel() and ax.get_ylabel() and ax.get_legend() for ax in graphs)
    assert "|" in tables
    assert "nan" not in tables.replace("(", " ").replace(")", " ").split()


def test_the_trace_has_the_stationary_law():
    d = result("encoding")
    assert_allclose(d["simulated_autocovariance"].T, d["autocovariance"], rtol=0.07, atol=0.003)


def test_the_samplers_lie_on_the_closed_forms():
    d = result("costs")
    curves = d[["bias", "variance", "kl"]].sel(coupling=d["tried"], method="nearest")
    assert_allclose(
        d["simulated_bias"] + d["simulated_variance"], curves["bias"] + curves["variance"], rtol=0.2
    )
    assert_allclose(d["simulated_kl"], curves["kl"], rtol=0.05)
    assert_allclose(d["tuned_coupling"], d["best_coupling"].sel(n=d["budget"]), atol=0.02)
    assert abs(d["tuned_coupling"].loc["joint KL", 20]) < 0.01


def test_the_expansion_holds_for_small_gaps():
    d = result("cumulants")
    assert_allclose(d["expansion"][:, 0], d["exact_kl"][:, 0], rtol=0.005)
    assert_allclose(d["exact_kl"].loc["Poisson"][0], 8.56009230411e-07, rtol=1e-5)
    assert (d["exact_kl"] <= d["bound"]).all()


def test_simulated_weights_match_the_closed_form():
    d = result("decoding")
    assert_allclose(d["simulated_weight"], d["weight"], atol=0.04)
    assert_allclose(d["simulated_saved"], d["expected_saved"], atol=0.012)


def test_the_gradient_decoder_chooses_nearly_as_the_exact_posterior_does():
    d = result("decoding").sel(budget=8)
    plain, weighted, gradient = d["squared_error"].values
    assert 20 * gradient < weighted < plain
    added = (d["wrong_choices"] - d["ideal_wrong_choices"]).values
    assert abs(added[2]) < 0.1 * added[0]


def test_the_cue_model_has_the_reference_posterior():
    neurons = Population(np.array([-2, 0, 2, -1, 1]), np.repeat([1.5, 2], [3, 2]), np.repeat([10, 6], [3, 2]))
    weights = _cues.posterior(neurons, np.array([1, 3, 2, 0, 2]))
    weights *= np.exp(_cues.GRID**2 * (_cues.PRIOR_SD**-2 - 3**-2) / 2)  # the reference's prior sd is 3
    mean = np.average(_cues.GRID, weights=weights)
    assert_allclose(mean, 0.569693026049)
    assert_allclose(np.average((_cues.GRID - mean) ** 2, weights=weights), 0.410063186782)
    assert _cues.samples_needed(1 / np.arange(1, 30)).tolist() == [4, 10, 20]


def test_cue_combination_matches_the_poster():
    d = result("cue_combination")
    published = np.array([POSTER[step] for step in d["step_size"].values])
    assert_allclose(d["lag1"], published[:, 3], atol=0.03)
    # With a fifth of the default trials, sampling error adds a sample to the full study's tolerance.
    assert_allclose(d["samples_needed"], published[:, :3], rtol=0.1, atol=1)
    assert_allclose(d["visual_weight"], d["predicted_visual_weight"], atol=0.15)
    assert 1.0 < d["tuned_step_size"].median() < 1.7
    assert_allclose(d["squared_error"], d["posterior_variance"], rtol=0.08)


def test_the_network_has_the_predicted_spread():
    d = result("langevin_network")
    assert abs(d["mean_error"]).max() < 0.06
    assert_allclose(d["variance_ratio"], [d["predicted_variance_ratio"], [1, 1]], rtol=0.07)


def test_the_optimised_circuit_halves_langevins_cost():
    d = result("linear_circuits").sel(n=10)
    assert (abs(d["simulated_cost"] - d["cost"]) < 4 * d["simulated_stderr"]).all()
    assert d["cost"].loc["optimised"] < d["cost"].loc["Hamiltonian"] < d["cost"].loc["Langevin"]
    assert d["cost"].loc["optimised"] < d["best_langevin_cost"] / 2


def test_the_gibbs_network_agrees_with_nuts_and_explains_away():
    d = result("sparse_coding")
    assert (abs(d["mean"][0] - d["mean"][1]) < 4.5 * np.hypot(*d["stderr"])).all()
    assert_allclose(*d["sd"], rtol=0.3)
    idle = d["cause"] == 0
    assert d["mean"][0, idle].mean() < d["mean_alone"][idle].mean() / 4


def test_spins_match_exact_results_and_memory_collapses():
    d = result("spins")
    assert abs(d["frequency"] - d["probability"]).sum() / 2 < 0.05
    assert_allclose(d["correlation"], d["exact_correlation"], atol=0.02)
    overlap = d["overlap"].mean(["neurons", "cue"])
    assert overlap.loc[0.1] > 0.95
    assert overlap.loc[0.25] < 0.6


def test_each_prediction_shows_and_its_control_does_not():
    d = result("predictions")
    assert d["edge_pvalue"].loc["optimal"] < 0.001 < d["edge_pvalue"].loc["uniform"]
    assert d["slope_pvalue"].loc["sampling"] < 0.01 < d["slope_pvalue"].loc["population"]
    cropped, wide = (d["detected"].sel(margin=margin) for margin in (-3, 3))
    assert cropped.loc["uniform"].values.tolist() == [1, 0, 0]
    assert wide.sel(test="readout_pvalue").values.tolist() == [1, 0]
    ratio = d["edge_ratio"]
    assert_allclose(ratio[0].loc[[8, 10]], [1, 1 / (1 - 0.589)], rtol=0.01)
    assert (ratio[1:] < 1).all()
    assert_allclose(d["n"], 10, rtol=0.15)


def test_warm_up_alone_makes_the_gradient_decoders_choices():
    d = result("decoding")
    assert d["warmup_evals"] > 1000 and d["warmup_squared_error"] < 0.01
    assert_allclose(d["warmup_wrong_choices"], d["ideal_wrong_choices"])
    assert "warm-up alone" in module("decoding").tables(d)


def test_samples_represent_two_modes_where_a_gaussian_cannot():
    d = result("two_modes")
    slope = np.sign(np.diff(d["density"]))
    assert (np.diff(slope) < 0).sum() == 2
    assert_allclose(d["density"].where(d["position"] < -0.5, 0).integrate("position"), 0.6, atol=0.01)
    chain, tuned, independent = d["distance"].mean("chain").sel(n=100)
    assert_allclose(independent, 0.8687 / 10 - 1 / 600, rtol=0.05)  # Kolmogorov's mean, to second order.
    assert tuned < 1.3 * independent < d["gaussian_distance"] < chain
