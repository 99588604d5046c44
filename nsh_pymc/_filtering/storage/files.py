"""The file of `Filter.save`.

Since format 3 it is a NumPy ``.npz`` archive. "header" is the JSON of a `saved.pack` whose arrays have been
replaced by ``{"array": member}``, and those are the other members. Reading it unpickles nothing. Formats 1
and 2 were pickles of the filter, in which the model is a nested pickle that can be left unopened.
"""

import json
import os
import pickle
from pathlib import Path
from threading import get_ident
from typing import Any, BinaryIO
from zipfile import BadZipFile

import numpy as np

_ARCHIVE = b"PK"  # How every zip file begins.


def write(path: str | os.PathLike[str], saved: dict[str, Any]) -> None:
    """An earlier file is replaced only once the new one is whole and closed."""
    members: dict[str, Any] = {}

    def set_aside(value: Any, name: str) -> Any:
        if isinstance(value, dict):
            return {key: set_aside(item, f"{name}/{key}".lstrip("/")) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [set_aside(item, f"{name}/{i}") for i, item in enumerate(value)]
        if isinstance(value, bytes | np.ndarray):
            members[name] = np.frombuffer(value, np.uint8) if isinstance(value, bytes) else value
            return {"array": name}
        return value.item() if isinstance(value, np.generic) else value

    header = np.frombuffer(json.dumps(set_aside(saved, "")).encode(), np.uint8)
    scratch = Path(f"{os.fspath(path)}.{os.getpid()}.{get_ident()}.part")
    try:
        with scratch.open("wb") as file:
            np.savez(file, header=header, **members)
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def _from_archive(file: BinaryIO) -> dict[str, Any]:
    with np.load(file, allow_pickle=False) as members:

        def put_back(value: dict[str, Any]) -> Any:
            is_member = list(value) == ["array"] and isinstance(value["array"], str)
            return members[value["array"]] if is_member else value

        return json.loads(members["header"].tobytes(), object_hook=put_back)


class _State:
    """Stands in for the filter in a pickle, so that the state is read and no filter is built."""

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.saved = state


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        is_filter = name == "Filter" and module.partition(".")[0] == "nsh_pymc"
        return _State if is_filter else super().find_class(module, name)


def read(path: str | os.PathLike[str]) -> dict[str, Any]:
    """What was packed, in whichever format."""
    with open(path, "rb") as file:
        is_archive = file.read(len(_ARCHIVE)) == _ARCHIVE
        file.seek(0)
        try:
            return _from_archive(file) if is_archive else _Unpickler(file).load().saved
        except (BadZipFile, pickle.UnpicklingError, EOFError, KeyError, ValueError, AttributeError):
            raise ValueError(f"{path} is not a whole file written by Filter.save.") from None
