"""Files that release 7560117 saved still open, whole, and mean what they did."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import nsh_pymc as nsh
from nsh_pymc._sweeps import sweep

FOLDER = Path(__file__).with_name("version_1")


@pytest.mark.filterwarnings("ignore::nsh_pymc.SamplingWarning")
def test_a_sample_has_the_summary_that_it_had():
    tree = xr.load_datatree(FOLDER / "sample.nc")
    before = pd.read_csv(FOLDER / "summary.csv", index_col=0).drop(columns="notes")
    now = nsh.summary(tree)
    np.testing.assert_allclose(now.loc[before.index, before.columns].to_numpy(float), before, rtol=1e-6)
    assert now["notes"].str.contains("biased").all()
    assert nsh.estimate(tree)["beta_mean"].sizes == {"chain": 2, "window": 10, "term": 2}


@pytest.mark.saved_model
def test_a_filter_goes_on_as_its_stored_result_did():
    stored, tracker = xr.load_datatree(FOLDER / "filter_result.nc"), nsh.Filter.load(FOLDER / "filter.pkl")
    assert tracker.time == 40
    tree = tracker.run({"counts": stored["observed_data/counts"].values}, progressbar=False)
    for name in "filtered/x_mean", "filtered/x_sd", "filtered/gain_mean", "learned/slope":
        xr.testing.assert_allclose(tree[name], stored[name], atol=1e-4)
    for group in stored.children:
        assert set(stored[group].data_vars) <= set(tree[group].data_vars)


def test_a_sweep_can_be_drawn_and_tabulated():
    dataset = xr.load_dataset(FOLDER / "sweep.nc")
    assert dataset["cost"].sizes == {"sampler": 2, "n": 2, "seed": 2}
    assert "linear_gaussian" in sweep.tables(dataset)
    assert sweep.plot(dataset).axes


@pytest.mark.saved_model
def test_a_migrated_filter_is_saved_by_name_and_asks_for_its_first_belief(tmp_path):
    tracker, row = nsh.Filter.load(FOLDER / "filter.pkl"), {"counts": [20, 25]}
    saved = tracker.__getstate__()
    assert saved["nsh_format_version"] == 3 and "belief.mean" in saved["arrays"]
    tracker.save(tmp_path / "again.pkl")
    again = nsh.Filter.load(tmp_path / "again.pkl")
    np.testing.assert_array_equal(again.update(row).draws["x"], tracker.update(row).draws["x"])
    assert tracker.forecast(3)["filtered"]["time"].values.tolist() == [41, 42, 43]
    with pytest.raises(ValueError, match="did not keep the first belief"):
        tracker.reset()
    tracker.reset(initial={})
    assert tracker.smooth([{"counts": [[20, 25]] * 3}], progressbar=False)["smoothed"].sizes["time"] == 3


def test_a_filter_result_can_be_drawn():
    axes = nsh.plot_track(xr.load_datatree(FOLDER / "filter_result.nc")).axes
    assert [ax.get_ylabel() for ax in axes] == ["observed", "gain", "x[a]", "x[b]", "slope"]
