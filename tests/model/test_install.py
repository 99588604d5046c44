"""Compiled code under an edit, with nowhere to cache it, and with Numba turned off."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numba
import pytensor.tensor as pt
import pytest

import nsh_pymc
from nsh_pymc._compiler.native import Native

CALLER = """
from nsh_pymc._native.jit import callback, jit
from nsh_pymc._native.probe import number

def by_address():
    return number()

@jit
def by_name():
    return number()

print(callback(by_address, "int64()").ctypes(), by_name())
"""
CALLEE = "from nsh_pymc._native.jit import kernel\n\n@kernel\ndef number():\n    return {}\n"


@pytest.fixture
def copy(tmp_path):
    """A package with our compiler, a kernel, and a caller of it in another folder."""
    package = tmp_path / "nsh_pymc"
    shutil.copytree(
        Path(nsh_pymc.__file__).parent / "_native", package / "_native", ignore=lambda *_: ["__pycache__"]
    )
    (package / "other").mkdir()
    (package / "__init__.py").touch()
    (package / "other/caller.py").write_text(CALLER)
    (package / "_native/probe.py").write_text(CALLEE.format(1))
    return package


def run(package, **variables):
    env = {k: v for k, v in os.environ.items() if k != "NUMBA_CACHE_DIR"} | variables
    command = [sys.executable, "-B", "-c", "import nsh_pymc.other.caller"]
    return subprocess.run(command, cwd=package.parent, env=env, capture_output=True, text=True, check=True)


def test_an_edit_to_a_kernel_recompiles_its_callers(copy):
    assert run(copy).stdout == "1 1\n"
    assert len(list(copy.rglob("*.nbi"))) == 2
    (copy / "_native/probe.py").write_text(CALLEE.format(2))
    assert run(copy).stdout == "2 2\n"


def test_nowhere_to_write_a_cache(copy):
    (blocked := copy / "other/__pycache__").touch()  # A file in a folder's place stops even the superuser.
    result = run(copy, HOME=str(blocked), XDG_CACHE_HOME=str(blocked))
    assert result.stdout == "1 1\n"
    assert result.stderr.count("NUMBA_CACHE_DIR") == 1


def test_disabled_jit_is_refused_by_name(monkeypatch):
    monkeypatch.setattr(numba.config, "DISABLE_JIT", 1)
    with pytest.raises(RuntimeError, match="NUMBA_DISABLE_JIT"):
        Native(pt.vector(shape=(1,)), 0.0)
