import arviz as az
import matplotlib
import numpy as np
import pymc as pm
import pymc.dims as pmd
import pytest
from scipy.special import ndtr

import nsh_pymc as nsh
from nsh_pymc._analysis.calibration import _recovery

QUIET = {"random_seed": 1, "progressbar": False, "draws": 250, "cores": 1}

pytestmark = pytest.mark.filterwarnings("error::nsh_pymc.SamplingWarning")


def test_a_sound_sampler_passes_and_arviz_plots_its_ranks(line, tmp_path):
    tree = nsh.calibrate(line.model, 100, **QUIET)
    assert tree.attrs["passed"] and tree.attrs["verdict"].startswith("Calibrated")
    table = tree["recovery"].to_dataset().to_dataframe()
    assert table.index.tolist() == ["beta[level]", "beta[slope]", "log_likelihood"]
    assert (table["correlation"][:2] > 0.98).all() and (abs(table["coverage"] - 0.9) < 0.13).all()
    assert tree["truth"]["beta"].sizes == {"simulation": 100, "term": 2}
    matplotlib.use("agg")
    assert len(az.plot_ecdf_pit(tree).viz["figure"].item().axes) >= 3
    tree.to_netcdf(tmp_path / "calibration.nc")


def test_a_sampler_that_is_biased_on_purpose_is_caught(line):
    """The best unadjusted chain for three draws has about half of the posterior's variance."""
    with pytest.warns(nsh.SamplingWarning, match=r"Not calibrated.*beta\[\w+\] is too narrow"):
        assert not nsh.calibrate(line.model, 200, exact=False, n=3, **QUIET).attrs["passed"]


def test_an_ordered_prior_and_ties_of_a_discrete_variable_are_allowed_for():
    with pm.Model():
        x = pm.Normal("x", shape=2, transform=pm.distributions.transforms.ordered, initval=[-1, 1])
        pm.Normal("y", x + pm.Bernoulli("on", 0.3), 2, observed=np.zeros(2))
        tree = nsh.calibrate(simulations=30, tune=100, **QUIET)
    assert tree.attrs["passed"] and (np.diff(tree["truth"]["x"]) > 0).all()


def test_a_model_of_labelled_tensors():
    with pm.Model(coords={"row": range(12)}):
        seen = pmd.as_xtensor(np.zeros(12), dims="row")
        pmd.Normal("y", pmd.Normal("mu"), pmd.LogNormal("sigma", 0, 0.3), observed=seen, dims="row")
        tree = nsh.calibrate(simulations=30, **QUIET)
    assert tree.attrs["passed"] and tree["truth"]["mu"].std() > 0.5


def test_the_verdict_names_the_fault_and_is_seldom_false():
    z = np.random.default_rng(0).normal(size=(200, 300))
    faults = _recovery(
        ndtr(np.column_stack([z[:, 0] - 0.6, z[:, 0] + 0.6, z[:, 0] / 2, 2 * z[:, 0]])), *[z[:, :4]] * 3
    )
    assert faults["fault"].tolist() == ["too high", "too low", "too wide", "too narrow"]
    sound = _recovery(ndtr(z), z, z, z)
    assert (sound["fault"] == "").all() and 0.02 < np.mean(sound["p_value"] < 0.1) < 0.18


def test_a_model_that_cannot_be_simulated_is_refused():
    with pm.Model(), pytest.raises(ValueError, match="because of x, extra"):
        pm.Normal("y", x := pm.Flat("x"), observed=0.0), pm.Potential("extra", 2 * x)
        nsh.calibrate()
