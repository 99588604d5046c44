"""Each variable gets the statistics of the step that moved it, however the result was stored."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from pymc.backends.zarr import ZarrTrace
from zarr.storage import MemoryStore

import nsh_pymc as nsh

pytestmark = pytest.mark.filterwarnings("ignore::nsh_pymc.SamplingWarning", "ignore:Consolidated metadata")

QUIET = {"chains": 2, "cores": 1, "progressbar": False, "compute_convergence_checks": False}
TRUE = {"a": (0, 1), "b": (0, 1), "c": (0, 1), "twice": (0, 2), "sum": (0, np.sqrt(2))}


@pytest.fixture(scope="module")
def sample():
    with pm.Model() as model:
        a, b, c = pm.Normal("a"), pm.Normal("b"), pm.Normal("c")
        pm.Deterministic("twice", 2 * a)
        pm.Deterministic("sum", a + c)
        steps = [nsh.Langevin([b], n=4), pm.NUTS([c]), nsh.Langevin([a], n=4, exact=False)]
    return lambda draws, **more: pm.sample(
        draws, tune=200, step=steps, model=model, random_seed=1, **QUIET, **more
    )


@pytest.fixture(scope="module")
def tree(sample):
    return sample(2000)


def test_bias_belongs_to_the_step_that_has_it(tree):
    table, truth = nsh.summary(tree), nsh.summary(tree, moments=TRUE)
    assert table["notes"].str.contains("biased").to_dict() == {name: name not in ("b", "c") for name in TRUE}
    assert table.loc["a", "cost_bias"] > 0.05
    np.testing.assert_allclose(table["cost_bias"].drop("sum"), truth["cost_bias"].drop("sum"), atol=0.025)
    assert np.isnan(table.loc["sum", "cost_bias"]) and "several steps" in table.loc["sum", "notes"]
    assert truth.loc["sum", "cost_bias"] > 0


def test_a_stored_result_has_the_same_summary(tree, tmp_path):
    tree.to_netcdf(tmp_path / "result.nc")
    pd.testing.assert_frame_equal(nsh.summary(xr.load_datatree(tmp_path / "result.nc")), nsh.summary(tree))


def test_a_result_without_moved_claims_no_bias_for_anyone(tree):
    old = tree.copy()
    old["sample_stats"] = tree["sample_stats"].to_dataset().drop_vars("moved")
    table = nsh.summary(old)
    assert table["cost_bias"].isna().all() and table["cost_variance"].notna().all()
    assert table["notes"].str.contains("which step moved it").all()
    assert nsh.summary(old, moments=TRUE)["cost"].notna().all()
    assert "unknown" in nsh.plot_cost(old).axes[0].lines[0].get_label()


def test_a_zarr_trace_has_the_same_summary(sample):
    stored = nsh.summary(sample(100, trace=ZarrTrace(store=MemoryStore(), draws_per_chunk=300)))
    assert stored.attrs["n"] == 4
    pd.testing.assert_frame_equal(stored, nsh.summary(sample(100)), check_like=True)
