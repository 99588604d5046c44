"""A filter that release a193798 saved still opens, whole, and means what it did."""

from pathlib import Path

import pytest
import xarray as xr

import nsh_pymc as nsh

FOLDER = Path(__file__).with_name("version_2")


@pytest.mark.saved_model
def test_a_mixture_goes_on_learning_as_its_stored_result_did_and_keeps_its_first_belief():
    stored, tracker = xr.load_datatree(FOLDER / "filter_result.nc"), nsh.Filter.load(FOLDER / "filter.pkl")
    assert tracker.time == 40
    tree = tracker.run({"y": stored["observed_data/y"].values}, progressbar=False)
    for group in "filtered", "learned", "learned_se":
        xr.testing.assert_allclose(tree[group].to_dataset(), stored[group].to_dataset(), atol=1e-4)
    xr.testing.assert_equal(tree["sample_stats/n_components"], stored["sample_stats/n_components"])
    tracker.reset()
    ahead = tracker.forecast(1)["filtered"]
    xr.testing.assert_allclose(ahead["x_mean"][0].variable, 2 * tree["learned/slope"][-1].variable)
