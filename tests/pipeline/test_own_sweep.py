"""A researcher's own sweep, through Snakemake: on a cluster, killed, extended and reported."""

import os
import re
import shutil
import signal
import subprocess
import sys
import time
from contextlib import suppress

import psutil
import pytest
import xarray as xr

from nsh_pymc._pipeline import PACKAGE, ROOT

NAME = "<b>rat</b> {é} $(touch oops)"
STEM = "b_rat_b_é_touch_oops"
CONFIG = f"""\ufeffsweeps:
  "{NAME}":
    model: mes données/le modèle.py
    data: mes données/mean {{1}}.txt
    moments: {{x: {{mean: [3, -1], sd: 2}}}}
    n: 5
    seeds: 1
    draws: 1e2
    samplers: {{method: langevin, step_size: [5e-1, 1]}}
""".replace("\n", "\r\n")
MODEL = """
from pathlib import Path
import numba, pymc as pm, threadpoolctl

def build_model():
    threads = {numba.config.NUMBA_NUM_THREADS, *(p["num_threads"] for p in threadpoolctl.threadpool_info())}
    assert threads == {1}
    mean = [float(word) for word in Path(__file__).with_name("mean {1}.txt").read_text().split()]
    with pm.Model(coords={"side": ["left", "right"]}) as model:
        pm.Normal("x", mean, 2, dims="side")
    return model
"""
MORE = ("--config", f"sweeps={{'{NAME}': {{n: [5, 10]}}}}")

pytestmark = pytest.mark.thorough


def project(folder):
    (folder / "mes données").mkdir(parents=True)
    (folder / "mes données/le modèle.py").write_text(MODEL)
    (folder / "mes données/mean {1}.txt").write_text("3 -1")
    (folder / "config.yaml").write_bytes(CONFIG.encode())
    return folder


def untimed(folder):
    return dataset(folder).drop_vars("cpu_seconds")


def dataset(folder):
    return xr.load_dataset(folder / f"results/datasets/{STEM}.nc")


def rules(output):
    return sorted(re.findall(r"^(?:local)?rule (\w+):", output, re.MULTILINE))


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory, run):
    """The larger grid, run at once through a cluster executor."""
    folder = project(tmp_path_factory.mktemp("cluster"))
    cluster = ("--executor", "cluster-generic", "--jobs", "2", "--seconds-between-status-checks", "1")
    submit = "echo {rule} {threads} {resources.mem_mb} {resources.runtime} >> submitted; bash"
    run(folder, *cluster, "--cluster-generic-submit-cmd", submit, *MORE)
    return folder


def test_a_cluster_gets_jobs_with_their_resources(unbroken):
    assert (unbroken / "submitted").read_text().splitlines() == ["cells 1 4000 240", "sweep 1 4000 30"]
    assert dataset(unbroken)["cost"].notnull().sum() == 4


def test_a_killed_then_extended_run_equals_an_unbroken_one(unbroken, tmp_path, run):
    folder = project(tmp_path / "a folder")
    command = [sys.executable, "-m", "nsh_pymc._cli", "run", "--cores", "2"]
    process = psutil.Popen(command, cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    written = folder / f"results/datasets/{STEM}.nc"
    while not written.exists():  # The job that writes it has its figure still to draw.
        assert process.poll() is None
        time.sleep(0.01)
    for victim in [process, *process.children(recursive=True)]:
        with suppress(psutil.NoSuchProcess):
            victim.send_signal(signal.SIGKILL)
    process.wait()
    xr.testing.assert_equal(untimed(folder), untimed(unbroken).sel(n=[5]))

    run(folder, "--unlock")
    assert rules(run(folder, *MORE)) == ["all", "cells", "summary", "sweep"]
    xr.testing.assert_identical(untimed(folder), untimed(unbroken))
    logs = "".join(log.read_text() for log in folder.glob("results/logs/*/nsh-*.log"))
    assert logs.count("sampler:") == 4


def test_changed_data_reruns_the_sweep_even_with_an_old_date(unbroken, tmp_path, run):
    folder = shutil.copytree(unbroken, tmp_path / "moved")
    (data := folder / "mes données/mean {1}.txt").write_text("4 -1")
    os.utime(data, (0, 0))
    assert rules(run(folder, "--dry-run", *MORE)) == ["all", "cells", "summary", "sweep"]


def test_a_damaged_batch_is_made_again(unbroken, tmp_path, run):
    folder = shutil.copytree(unbroken, tmp_path / "damaged")
    [batch] = folder.glob("results/work/*/nsh-*.nc")
    batch.write_bytes(batch.read_bytes()[:1000])
    (folder / f"results/figures/{STEM}.png").unlink()
    output = run(folder, "--dry-run", *MORE)
    assert f"{batch.name} was damaged" in output
    assert rules(output) == ["all", "cells", "summary", "sweep"]


def test_an_edit_to_the_package_reruns_only_what_it_affects(unbroken, tmp_path, run, monkeypatch):
    for source in (PACKAGE, ROOT / "workflow", ROOT / "config"):
        shutil.copytree(source, tmp_path / source.name, ignore=shutil.ignore_patterns("__pycache__"))
    shutil.copy2(ROOT / "Snakefile", tmp_path)
    with open(tmp_path / "nsh_pymc/_sweeps/figure.py", "a") as file:
        file.write("_ROWS = 30\n")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    assert rules(run(unbroken, "--dry-run", *MORE)) == ["all", "summary", "sweep"]


def test_the_name_stays_text_and_the_report_is_captioned(unbroken, run):
    run(unbroken, "--report", "report.html", *MORE)
    report = (unbroken / "report.html").read_text(encoding="utf-8")
    assert "Recommended settings" in report
    assert "&lt;b&gt;rat" in report
    assert "<b>rat" not in report
    assert "System Message" not in report
    assert r"## \<b\>rat\</b\> {é} \$(touch oops)" in (unbroken / "results/summary.md").read_text("utf-8")
    assert dataset(unbroken).attrs["study"] == NAME
    assert not list(unbroken.rglob("oops"))


def test_a_model_that_raises_stops_the_run_before_any_job(tmp_path, run):
    (project(tmp_path) / "mes données/le modèle.py").write_text("print('loading')\nraise KeyError('rat')\n")
    output = run(tmp_path, succeeds=False)
    assert "le modèle.py, line 2: KeyError: 'rat'" in output
    assert "Traceback" not in output
    assert not rules(output)
    assert not list(tmp_path.glob(".snakemake/locks/*"))
