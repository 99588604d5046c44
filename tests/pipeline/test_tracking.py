"""Several tracking studies in one config, as `nsh-pymc init` writes them."""

from pathlib import Path

import numpy as np
import pytest
import xarray as xr

from nsh_pymc import _cli
from nsh_pymc._pipeline.config import load
from nsh_pymc._studies import _series, tracking_comparison
from nsh_pymc._studies._user import InputError

CONFIG = Path("tracking/config.yaml")


@pytest.fixture
def template(folder):
    _cli.main(["init"])
    return lambda **entries: load([CONFIG], {"tracking": entries} if entries else {})


@pytest.mark.thorough
def test_a_recording_is_best_explained_by_the_model_that_made_it(template, folder, run):
    assert len(template()) == 5
    quick = "{data: [session_2.csv], baseline: false}"
    run(folder, "--configfile", CONFIG, "--config", f"tracking={{drifting: {quick}, switching: {quick}}}")
    dataset = xr.load_dataset("results/datasets/tracking_comparison.nc")
    assert dataset["log_evidence"].idxmax("model").values.tolist() == ["switching"]
    own = xr.load_dataset("results/datasets/switching_session_2.nc")
    held_out = own["log_evidence"][own["held_out"]]
    assert dataset["log_evidence"].sel(data="session_2", model="switching") == pytest.approx(held_out.sum())
    assert "less the best" in Path("results/summary.md").read_text(encoding="utf-8")


def test_entries_can_be_amended_and_their_faults_are_named(template):
    assert set(template(switching=False, drifting={"data": "session_1.csv"})) == {"drifting"}
    with pytest.raises(InputError, match=r"tracking\.drifting\.data names 'absent\.csv'"):
        template(drifting={"data": ["absent.csv"]})
    with pytest.raises(InputError, match=r"tracking\.model needs a model and data"):
        template(model="drifting.py")


def test_models_that_scored_other_observations_are_not_compared(tmp_path):
    trial, parts = np.arange(24) // 2, [tmp_path / f"{name}.nc" for name in "abc"]
    for file, first, gaps in zip(parts, (6, 6, 9), (0, trial % 2, 0), strict=True):
        steps = {"trial": trial, "held_out": trial >= first, "log_evidence": -np.ones(24) - gaps}
        variables = {name: ("time", values) for name, values in steps.items()}
        variables["observed"] = ("time", "channel"), np.ones((24, 1))
        xr.Dataset(variables, attrs={"warnings": ""}).to_netcdf(file)
    dataset = tracking_comparison.run(members=[(name, "rat") for name in "abc"], parts=parts)
    np.testing.assert_array_equal(dataset["difference"], [[0, -6, np.nan], [np.nan, np.nan, 0]])
    assert dataset["difference_se"][0, 1] == pytest.approx(np.std([0, 2] * 3, ddof=1) * np.sqrt(6))
    assert "c, on rat (2): It scored other steps" in tracking_comparison.tables(dataset)


@pytest.mark.parametrize("label", ["NA", "#REF!", "inf"])
def test_a_stray_label_does_not_become_a_trial(folder, label):
    Path("series.csv").write_text(f"trial,y\n{label},1\n1,2\n1,3\n2,4\n2,5\n")
    layout = {"columns": {}, "separator": None, "decimal": None, "date_format": None}
    with pytest.raises(InputError, match="line 2: trial is"):
        _series.read("series.csv", {"y": ()}, ["y"], trials="trial", **layout)
