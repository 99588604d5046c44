"""config/smoke.yaml, run from an empty folder."""

import json
import re

import numpy as np
import pytest
import xarray as xr
from matplotlib.image import imread

from nsh_pymc._pipeline.config import SCHEMAS

SMOKE = ("--configfile", "config/smoke.yaml")
STUDIES = ["gaussian", "eight_schools", *sorted(path.stem for path in SCHEMAS.glob("studies/*.yaml"))]

pytestmark = pytest.mark.thorough


@pytest.fixture(scope="module")
def results(tmp_path_factory, run):
    folder = tmp_path_factory.mktemp("smoke")
    run(folder, *SMOKE)
    return folder / "results"


def test_every_study_leaves_a_dataset_a_figure_and_tables(results):
    summary = (results / "summary.md").read_text(encoding="utf-8")
    for study in STUDIES:
        dataset = xr.load_dataset(results / f"datasets/{study}.nc")
        assert dataset.data_vars, study
        assert not any("dim_" in dim for dim in dataset.dims), study
        assert dataset.attrs["nsh_format_version"] == 1
        assert "seed" in json.loads(dataset.attrs["settings"])
        assert "pymc" in json.loads(dataset.attrs["versions"])
        assert imread(results / f"figures/{study}.png").std() > 0
        assert "|--" in summary.split(f"## {study}\n")[1].split("\n## ")[0].replace(":", ""), study

    schools = xr.load_dataset(results / "datasets/eight_schools.nc")
    assert schools["cost"].dims == ("sampler", "n", "seed")
    assert np.isfinite(schools["cost"].sel(sampler=["nuts", "langevin"])).all()
    gaussian = xr.load_dataset(results / "datasets/gaussian.nc")
    assert (abs(gaussian["target_mean"] - [10, -3, 0]) < [0.004, 0.4, 40]).all()


def test_the_summary_follows_the_papers_and_names_each_model(results):
    summary = (results / "summary.md").read_text(encoding="utf-8")
    opening, contents, *sections = summary.split("\n## ")
    assert "Bernstein (2016)" in opening and "The army of one" in opening
    texts = dict(section.split("\n", 1) for section in sections)
    assert re.findall(r"\]\(#(\w+)\)", contents) == list(texts)
    landmarks = ["encoding", "decoding", "spins", "two_modes", "learning", "tracking", "gaussian"]
    assert [name for name in texts if name in landmarks] == landmarks
    assert re.search(
        r"Model: eight_schools.py. .*Rubin.* is centred.*eight_schools.csv", texts["eight_schools"]
    )
    assert "nile.csv" in texts["tracking"] and "Model: lapse.py" in texts["comparison"]


def test_the_comparison_finds_the_lapses(results):
    own = xr.load_dataset(results / "datasets/comparison.nc").sel(data="lapsing")
    assert own["probability"].sel(model="lapse") > 0.999 and own["elpd_difference"].sel(model="logistic") < 0
    assert (own["log_evidence_se"] < 0.1).all()


def test_a_second_run_does_nothing(results, run):
    assert "Nothing to be done" in run(results.parent, *SMOKE)
