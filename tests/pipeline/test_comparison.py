"""The comparison of users' models, as `nsh-pymc init` writes it."""

from pathlib import Path

import pytest

from nsh_pymc import _cli
from nsh_pymc._pipeline import fingerprints
from nsh_pymc._pipeline.config import load
from nsh_pymc._pipeline.project import Project
from nsh_pymc._studies import comparison
from nsh_pymc._studies._user import InputError


@pytest.fixture
def example(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    _cli.main(["init"])
    return lambda **keys: load(overrides={"studies": {"comparison": {"enabled": True} | keys}})


def test_an_edit_of_one_model_reruns_only_its_own_fits(example):
    def jobs():
        fingerprints.of_file.cache_clear()
        project = Project(example())
        return {project.fit_job(Path(file).stem) for file in project.fits("comparison")}

    before, file = jobs(), Path("psychometric/lapse.py")
    file.write_text(file.read_text().replace("1, 9", "1, 4"))
    assert len(before) == 4 and len(before & jobs()) == 2


def test_a_fault_names_both_files_before_any_job(example):
    comparison.check(example()["comparison"].settings)
    with pytest.raises(
        InputError, match=r"logistic\.py, on .*attentive\.csv: folds must be a number from 2 to 17"
    ):
        comparison.check(example(folds=50)["comparison"].settings)
    Path("psychometric/lapsing.csv").write_text("strength,trials,rightward\n1,2,1\n")
    with pytest.raises(InputError, match=r"lapsing\.csv: .*logistic\.py, line \d+: KeyError: 'stimulus'"):
        comparison.check(example()["comparison"].settings)
