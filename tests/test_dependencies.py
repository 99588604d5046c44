"""pyproject.toml declares what the package imports."""

import re
import sys
import tomllib
from importlib.metadata import packages_distributions

from nsh_pymc._pipeline import PACKAGE, ROOT, fingerprints

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
REQUIREMENTS = PROJECT["dependencies"] + PROJECT["optional-dependencies"]["store"]
DECLARED = {re.match(r"[\w-]+", requirement)[0] for requirement in REQUIREMENTS}
# These read, write, draw or schedule, and change no number.
PLUMBING = {
    *("cloudpickle", "filelock", "h5netcdf", "h5py", "jsonschema", "markdown-it-py", "matplotlib"),
    *("psutil", "rich", "ruamel-yaml", "snakemake", "tabulate", "threadpoolctl", "zarr"),
}


def test_every_import_is_declared_with_a_floor():
    imported = {name.split(".")[0] for file in PACKAGE.rglob("*.py") for name in fingerprints._imports(file)}
    owners = packages_distributions()
    for name in imported - sys.stdlib_module_names - {"nsh_pymc", "IPython"}:  # Only a notebook imports that.
        assert DECLARED & {re.sub("[_.]", "-", owner.lower()) for owner in owners.get(name, [])}, name
    assert [requirement for requirement in REQUIREMENTS if ">=" not in requirement] == []


def test_reruns_follow_every_numerical_library():
    assert set(fingerprints.versions()) == DECLARED - PLUMBING
