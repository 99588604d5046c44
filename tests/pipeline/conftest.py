import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from nsh_pymc._pipeline.config import load

NORMAL = """
import pymc as pm

def build_model():
    with pm.Model(coords={"side": ["left", "right"]}) as model:
        pm.Normal("x", [3, -1], 2, dims="side")
    return model
"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """A working folder with a model in model.py."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "model.py").write_text(NORMAL)
    return tmp_path


@pytest.fixture
def settings(folder):
    """A function from some keys of a sweep on model.py to its checked settings."""

    def checked(**keys):
        Path("config.yaml").write_text(json.dumps({"sweeps": {"mine": {"model": "model.py", **keys}}}))
        return load()["mine"].settings

    return checked


@pytest.fixture(scope="session")
def run():
    """`nsh-pymc run` in a folder. It returns what was printed."""

    def command(folder, *flags, succeeds=True):
        done = subprocess.run(
            [sys.executable, "-m", "nsh_pymc._cli", "run", "--cores", "2", *flags],
            cwd=folder,
            env=os.environ
            | {"OPENBLAS_NUM_THREADS": "2", "NUMBA_NUM_THREADS": "2"},  # Jobs must lower these.
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
        )
        if (done.returncode == 0) != succeeds:
            pytest.fail(done.stdout)
        return done.stdout

    return command
