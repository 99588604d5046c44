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
TRACKING_COMPARISON = "tracking_comparison"

_DEVICES = r"(?i)con|prn|aux|nul|com\d|lpt\d"  # Windows has no files of these names.


@dataclass(frozen=True)
class Study:
    """A built-in study or a sweep, with its own seed among its `settings` and the `files` that it reads.

    A study that a user has named is of the `kind` of a built-in one.
    """

    name: str
    settings: dict[str, Any]
    files: list[str]
    is_sweep: bool
    kind: str = ""

    @property
    def module(self) -> str:
        """The file in `_studies` that runs it, unless it is a sweep."""
        return self.kind or self.name


def load(files: Sequence[Path] = (), overrides: Mapping[str, Any] | None = None) -> dict[str, Study]:
    """The studies to run, by the stem of their result files.

    The layers are the shipped config, the working folder's, `files` and `overrides`. Each amends those
    before it, except that a file which names the model of a sweep, or one under `tracking`, stands alone.
    Paths are sought beside that file, then in the working folder, beside `files`, and in the shipped
    workflow.
    """
    local = [path for path in (Path("config.yaml"), Path("config/config.yaml")) if path.is_file()]
    layers = [dict(overrides or {})]
    for base in [*reversed(files), *local[:1], ROOT / "config" / "config.yaml"]:
        layers.append(read(base))
        if _names_a_model(layers[-1].get("sweeps")) or _names_a_model(layers[-1].get("tracking")):
            break
    config: dict[str, Any] = {}
    for layer in reversed(layers):
        update_config(config, layer)
        for key in ("sweeps", "tracking"):
            if key in layer and not (layer[key] and is_on(layer[key])):
                config[key] = {}
    return _studies(config, [base.parent, Path(), *(path.parent for path in reversed(files)), ROOT])


def _names_a_model(entries: object) -> bool:
    return isinstance(entries, dict) and any(
        isinstance(own, dict) and "model" in own for own in entries.values()
    )


def _stem(name: str) -> str:
    """A name for result files."""
    stem = re.sub(r"[^\w-]+", "_", unicodedata.normalize("NFC", name)).strip("-_")[:40] or "sweep"
    return stem + "_" * bool(os.name == "nt" and re.fullmatch(_DEVICES, stem))


def _by_recording(name: str, entry: Any) -> dict[str, dict[str, Any]]:
    """An entry under `tracking` as a study for each of its data files, by their names."""
    if not (isinstance(entry, dict) and {"model", "data"} <= set(entry)):
        raise InputError(
            f"tracking.{name} needs a model and data. Write it as "
            "tracking: {NAME: {model: step.py, data: [series.csv]}}."
        )
    if not isinstance(files := entry["data"], list):
        return {name: entry}
    if not files or len(set(map(str, files))) < len(files):
        raise InputError(f"tracking.{name}.data must list one file or more, and each of them once.")
    labels = _short_names([str(file) for file in files])
    return {f"{name} {label}": entry | {"data": file} for label, file in zip(labels, files, strict=True)}


def _short_names(files: Sequence[str]) -> list[str]:
    """Their stems, or their whole paths if different files share a stem."""
    stems = [Path(file).stem for file in files]
    return stems if len(set(stems)) == len(set(files)) else list(files)


def _studies(config: dict[str, Any], folders: list[Path]) -> dict[str, Study]:
    sweep_schema = read_schema(SCHEMAS / "sweep.yaml")
    sweep_schema["properties"]["samplers"]["items"]["properties"]["method"]["enum"] = list(grid.PARAMETERS)
    if key := next((key for key in config if key in sweep_schema["properties"]), None):
        raise InputError(f"{key} belongs to a sweep. Write it as sweeps: {{NAME: {{{key}: ...}}}}.")
    top = conform(config, read_schema(SCHEMAS / "config.yaml"), "", lambda path, _: path)
    schemas = {path.stem: read_schema(path) for path in sorted(SCHEMAS.glob("studies/*.yaml"))}
    reject_unknown(top["studies"], schemas, "studies")
    reject_unknown(top["only"], [*top["sweeps"], *top["tracking"], *schemas], "only")
    studies: dict[str, Study] = {}

    def is_wanted(name: str, entry: Any) -> bool:
        return name in top["only"] if top["only"] else is_on(entry)

    def keep(key: str, study: Study) -> None:
        stem = _stem(study.name)
        if clash := [other.name for taken, other in studies.items() if taken.casefold() == stem.casefold()]:
            raise InputError(f"{key} and {clash[0]} would both write {stem}.nc. Rename one, or shorten it.")
        studies[stem] = study

    def add(key: str, name: str, entry: Any, schema: Schema, base: dict[str, Any], kind: str = "") -> Study:
        files: list[str] = []
        entry = entry if isinstance(entry, dict) else {"enabled": True if entry is None else entry}
        is_sweep, switch = schema is sweep_schema, {"enabled": {"type": "boolean"}}
        schema = schema | {"properties": schema["properties"] | switch}
        settings = conform(base | entry, schema, key, _locator(folders, files))
        settings.pop("enabled", None)
        if is_sweep:
            grid.check(settings, key)
        settings["seed"] = grid.derive_seed(top["seed"], name)
        keep(key, study := Study(name, settings, files, is_sweep, kind))
        return study

    for name, schema in schemas.items():
        if is_wanted(name, entry := top["studies"].get(name, top["all_studies"])):
            add(f"studies.{name}", name, entry, schema, schema["examples"][0] if top["miniature"] else {})
    tracked = [
        (name, add(f"tracking.{name}", label, own, schemas["tracking"], {}, "tracking").settings["data"])
        for name, entry in top["tracking"].items()
        if is_wanted(name, entry)
        for label, own in _by_recording(name, entry).items()
    ]
    if len(tracked) > 1:
        models, files = zip(*tracked, strict=True)
        settings = {"members": list(zip(models, _short_names(files), strict=True)), "seed": top["seed"]}
        keep("The comparison", Study(TRACKING_COMPARISON, settings, [], False))
    for name, entry in top["sweeps"].items():
        if is_wanted(name, entry):
            add(f"sweeps.{name}", name, entry, sweep_schema, {})
    if not studies:
        raise InputError("The config has nothing to run: add to `sweeps` or `studies`, or set `all_studies`.")
    return dict(sorted(studies.items(), key=lambda item: not item[1].is_sweep))


def _locator(folders: list[Path], found: list[str]) -> Callable[[str, str], str]:
    """A function that finds a path in the first of `folders` to have it, and notes it in `found`."""

    def locate(path: str, key: str) -> str:
        for folder in folders:
            if path and os.path.exists(file := (folder / os.path.expanduser(path)).absolute()):
                # Relative where possible, so that moving the working folder reruns nothing.
                file = file.relative_to(Path.cwd()) if file.is_relative_to(Path.cwd()) else file
                found.append(file.as_posix())  # Snakemake wants forward slashes on Windows too.
                return found[-1]
        raise InputError(f"{key} names {path!r}, which is not in {Path.cwd()} or beside the config file.")

    return locate
