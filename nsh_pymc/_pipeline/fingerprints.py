"""Digests of what a job depends on. As rule parameters, they make an edit rerun just what it affects."""

import ast
import hashlib
from functools import cache
from importlib.metadata import version
from pathlib import Path

import nsh_pymc
from nsh_pymc._pipeline import PACKAGE
from nsh_pymc._pipeline.grid import digest

# Those that compute, and so can change a result. A test holds this to the declared dependencies.
_LIBRARIES = (
    *("pymc", "pytensor", "numba", "llvmlite", "arviz", "arviz-base", "arviz-stats"),
    *("numpy", "scipy", "pandas", "xarray", "statsmodels"),
)
_LITTER = {"__pycache__", ".DS_Store", "Thumbs.db"}  # Merely using or viewing a folder changes these.


@cache
def versions() -> dict[str, str]:
    return {name: version(name) for name in _LIBRARIES}


@cache
def of_file(path: str | Path) -> str:
    """A digest of a file's bytes, or of a folder's files. Modification times miss a restored older copy."""
    if Path(path).is_dir():
        files = sorted(f for f in Path(path).rglob("*") if f.is_file() and _LITTER.isdisjoint(f.parts))
        return digest([(file.relative_to(path).as_posix(), of_file(file)) for file in files])
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]


@cache
def of_code(*modules: str) -> str:
    """A digest of the package's files that `modules` import, directly or not, and of library versions."""
    return digest([of_file(file) for file in sorted(sources(*modules))], versions())


def sources(*modules: str) -> set[Path]:
    """The files of `modules`, named within the package, and of all that they import from it."""
    found: set[Path] = set()
    pending = [f"nsh_pymc.{module}" for module in modules]
    while pending:
        if (file := _file(pending.pop())) and file not in found:
            found.add(file)
            pending += _imports(file)
    return found


@cache
def _file(name: str) -> Path | None:
    """The file that defines a dotted name, if it is in the package."""
    top, *parts = name.split(".")
    if top != "nsh_pymc":
        return None
    if parts and parts[0] in nsh_pymc._HOMES:
        parts = nsh_pymc._HOMES[parts[0]].split(".")
    while parts:
        path = PACKAGE.joinpath(*parts)
        for file in (path.with_suffix(".py"), path / "__init__.py"):
            if file.is_file():
                return file
        parts.pop()
    return None


@cache
def _imports(file: Path) -> list[str]:
    names = []
    for node in ast.walk(ast.parse(file.read_bytes())):
        match node:
            case ast.Import():
                names += [alias.name for alias in node.names]
            case ast.ImportFrom():
                names += [f"{node.module}.{alias.name}" for alias in node.names]
            case ast.Attribute(value=ast.Name(id="nsh" | "nsh_pymc")):
                names.append(f"nsh_pymc.{node.attr}")
    return names
