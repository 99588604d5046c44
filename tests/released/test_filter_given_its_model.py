"""A filter of any format opens, given its model, whichever version of PyMC saved it."""

from pathlib import Path

import numpy as np
import pytest
import xarray as xr

import nsh_pymc as nsh
from nsh_pymc._filtering.storage import saved
from tests.released.one_step_models import of_version_1, of_versions_2_and_3

HERE = Path(__file__).parent
ARRAYS = HERE / "version_3/filter.npz"


@pytest.fixture(scope="module")
def switching():
    return of_versions_2_and_3()


@pytest.mark.filterwarnings("error::nsh_pymc.SamplingWarning")
@pytest.mark.parametrize("file", ["version_1/filter.pkl", "version_2/filter.pkl", "version_3/filter.npz"])
def test_it_goes_on_as_its_stored_result_did_with_the_saved_model_unopened(file, switching, monkeypatch):
    model, stored = of_version_1() if "1" in file else switching, (HERE / file).with_name("filter_result.nc")
    with monkeypatch.context() as patch:
        patch.delattr(saved, "_own_model")
        tracker, stored = nsh.Filter.load(HERE / file, model), xr.load_datatree(stored)
    assert tracker.time == 40
    tree = tracker.run({k: v.values for k, v in stored["observed_data"].items()}, progressbar=False)
    for name in "filtered/x_mean", "filtered/x_sd", "learned/slope":
        xr.testing.assert_allclose(tree[name], stored[name], atol=1e-4)


def test_the_archive_holds_arrays_alone_and_the_first_belief(switching):
    with np.load(ARRAYS, allow_pickle=False) as members:
        assert "model" not in members and members["arrays/memory.time"] == 40
    tracker = nsh.Filter.load(ARRAYS, switching)
    slope = tracker.update({}).learned["slope"]
    tracker.reset()
    assert tracker.forecast(1)["filtered/x_mean"].item() == pytest.approx(2 * slope)


def test_a_model_that_is_absent_or_does_not_open_is_asked_for(switching):
    with pytest.raises(ValueError, match=r"without its model.*Filter.load\(path, model\)"):
        nsh.Filter.load(ARRAYS)
    tracker = nsh.Filter.load(ARRAYS, switching)
    with pytest.raises(ValueError, match=r"does not open under PyMC.*Filter.load\(path, model\)"):
        tracker.__setstate__(tracker.__getstate__() | {"model": b"cpytensor\nAnOpOfAnotherVersion\n."})


def test_another_model_is_refused_and_another_density_is_named():
    with pytest.raises(ValueError, match=r"not the model.*'s'"):
        nsh.Filter.load(ARRAYS, of_version_1())
    with pytest.raises(ValueError, match=r"y has shape \(2,\) in the model, and has shape \(\) in the file"):
        nsh.Filter.load(ARRAYS, of_versions_2_and_3(shape=2))
    with pytest.warns(nsh.SamplingWarning, match="density differs"):
        nsh.Filter.load(ARRAYS, of_versions_2_and_3(sd=0.4))
