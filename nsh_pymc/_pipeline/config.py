"""From config files and overrides to the checked settings of every study and sweep that is switched on."""

import os
import re
import unicodedata
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from snakemake.utils import update_config

from nsh_pymc._pipeline import ROOT, grid
from nsh_pymc._pipeline.schema import Schema, conform, is_on, reject_unknown
from nsh_pymc._pipeline.yaml_files import read, read_schema
from nsh_pymc._studies._user import InputError

SCHEMAS = ROOT / "workflow" / "schemas"


@dataclass(frozen=True)
class Study:
    """A built-in study or a sweep, with its own seed among its `settings` and the `files` that it reads."""

    name: str
    settings: dict[str, Any]
    files: list[str]
    is_sweep: bool


def load(files: Sequence[Path] = (), overrides: Mapping[str, Any] | None = None) -> dict[str, Study]:
    """The studies to run, by the stem of their result files.

    The layers are the shipped config, the working folder's, `files` and `overrides`. Each amends those
    before it, except that a file which names a model stands alone. Paths are sought beside that file,
    then in the working folder, beside `files`, and in the shipped workflow.
    """
    local = [path for path in (Path("config.yaml"), Path("config/config.yaml")) if path.is_file()]
    layers = [dict(overrides or {})]
    for base in [*reversed(files), *local[:1], ROOT / "config" / "config.yaml"]:
        layers.append(read(base))
        sweeps = layers[-1].get("sweeps")
        if isinstance(sweeps, dict) and any(isinstance(s, dict) and "model" in s for s in sweeps.values()):
            break
    config: dict[str, Any] = {}
    for layer in reversed(layers):
        update_config(config, layer)
        if "sweeps" in layer and not (layer["sweeps"] and is_on(layer["sweeps"])):
            config["sweeps"] = {}
    return _studies(config, [base.parent, Path(), *(path.parent for path in reversed(files)), ROOT])


def _studies(config: dict[str, Any], folders: list[Path]) -> dict[str, Study]:
    sweep_schema = read_schema(SCHEMAS / "sweep.yaml")
    sweep_schema["properties"]["samplers"]["items"]["properties"]["method"]["enum"] = list(grid.PARAMETERS)
    if key := next((key for key in config if key in sweep_schema["properties"]), None):
        raise InputError(f"{key} belongs to a sweep. Write it as sweeps: {{NAME: {{{key}: ...}}}}.")
    top = conform(config, read_schema(SCHEMAS / "config.yaml"), "", lambda path, _: path)
    schemas = {path.stem: read_schema(path) for path in sorted(SCHEMAS.glob("studies/*.yaml"))}
    reject_unknown(top["studies"], schemas, "studies")
    studies: dict[str, Study] = {}

    def add(name: str, entry: Any, schema: Schema, base: dict[str, Any], is_sweep: bool) -> None:
        key = f"{'sweeps' if is_sweep else 'studies'}.{name}"
        files: list[str] = []
        entry = entry if isinstance(entry, dict) else {"enabled": True if entry is None else entry}
        schema = schema | {"properties": schema["properties"] | {"enabled": {"type": "boolean"}}}
        settings = conform(base | entry, schema, key, _locator(folders, files))
        settings.pop("enabled", None)
        if is_sweep:
            grid.check(settings, key)
        stem = re.sub(r"[^\w-]+", "_", unicodedata.normalize("NFC", name)).strip("-_")[:40] or "sweep"
        if clash := [other.name for taken, other in studies.items() if taken.casefold() == stem.casefold()]:
            raise InputError(f"{key} and {clash[0]} would both write {stem}.nc. Rename the sweep.")
        seed = grid.derive_seed(top["seed"], name)
        studies[stem] = Study(name, settings | {"seed": seed}, files, is_sweep)

    for name, schema in schemas.items():
        if is_on(entry := top["studies"].get(name, top["all_studies"])):
            add(name, entry, schema, schema["examples"][0] if top["miniature"] else {}, False)
    for name, entry in top["sweeps"].items():
        if is_on(entry):
            add(name, entry, sweep_schema, {}, True)
    if not studies:
        raise InputError("The config has nothing to run: add to `sweeps` or `studies`, or set `all_studies`.")
    return dict(sorted(studies.items(), key=lambda item: not item[1].is_sweep))


def _locator(folders: list[Path], found: list[str]) -> Callable[[str, str], str]:
    """A function that finds a path in the first of `folders` to have it, and notes it in `found`."""

    def locate(path: str, key: str) -> str:
        for folder in folders:
            if path and os.path.exists(file := (folder / os.path.expanduser(path)).absolute()):
                # Relative where possible, so that moving the working folder reruns nothing.
                found.append(str(file.relative_to(Path.cwd()) if file.is_relative_to(Path.cwd()) else file))
                return found[-1]
        raise InputError(f"{key} names {path!r}, which is not in {Path.cwd()} or beside the config file.")

    return locate
