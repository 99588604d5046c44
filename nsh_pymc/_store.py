"""A Zarr folder that holds one call's result, and while that is unfinished, its checkpoints.

The root's attribute `nsh_store` says which call made it, and `complete` whether that has finished. Each file
is written under another name and then renamed, so a kill at any moment leaves a store that can be resumed.
"""

import hashlib
import json
import os
import pickle
import secrets
import shutil
import warnings
from collections.abc import Hashable, Iterable, Mapping
from copy import deepcopy
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp
from typing import Any, Self

import numpy as np
import xarray as xr
from filelock import FileLock, Timeout

from nsh_pymc._results import FORMAT_VERSION, STAMP

_ZARR: dict[str, Any] = {
    "zarr_format": 2
}  # The third cannot yet hold text, or metadata in one file, portably.
_ANOTHER_PATH = "It is left as it is. Give another path, or delete it."
_ROUNDING = 1e-9  # Relative. Two processors agree on a log density to this.


def digest(value: object) -> str:
    """Of nested mappings, sequences and arrays. Anything else counts by its text."""

    def plain(part: Any) -> object:
        if isinstance(part, Mapping):
            return sorted((str(key), digest(own)) for key, own in part.items())
        if isinstance(part, list | tuple):
            return list(map(plain, part))
        if not hasattr(part, "__array__") or (array := np.asarray(part)).dtype.hasobject:
            return str(part.tolist() if isinstance(part, np.ndarray) else part)
        return array.shape, array.dtype.str, hashlib.sha256(array.tobytes()).hexdigest()

    return hashlib.sha256(json.dumps(plain(value)).encode()).hexdigest()[:16]


def _check_names(names: Iterable[Hashable], folder: Path) -> None:
    """Zarr keeps each array in a folder of its name. Two that shared one would overwrite each other."""
    with TemporaryDirectory(prefix=".", dir=folder) as trial:
        for name in names:
            try:
                Path(trial, str(name)).mkdir()
            except OSError as error:
                raise ValueError(
                    f"A store needs a folder named {name!r}, which this disk refuses ({error.strerror}). "
                    "On macOS and Windows, names must differ in more than case, and Windows allows none of "
                    '<>:"|?*. Rename that variable, or leave out store=.'
                ) from None


class Store:
    """Open a store for a call, or make one. Use it as a context, which keeps other writers out.

    Parameters
    ----------
    model, values
        A digest of the model and its data, and some numbers that they give.
    settings, random_seed
        The rest of the call. With no seed, the store keeps one of its own. Either is then `seed`.
    names
        Of the variables that will be written, so that any which cannot be is refused before the work.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        model: str,
        values: list[float],
        settings: Mapping[str, Any],
        random_seed: Any,
        names: Iterable[Hashable] = (),
    ) -> None:
        try:
            import zarr
        except ImportError:
            raise ImportError("store= needs Zarr, which is optional: pip install 'zarr>=3.5'.") from None
        if not isinstance(path, str | os.PathLike) or not str(path):
            raise ValueError(f"store must be the path of a folder, such as 'run.zarr', but is {path!r}.")
        self._zarr, self.path = zarr, Path(path).expanduser().resolve()
        self._checkpoints = self.path / ".checkpoints"
        first = None if random_seed is None else np.random.default_rng(deepcopy(random_seed)).random()
        digests = {name: digest(value) for name, value in {**settings, "random_seed": first}.items()}
        call = {"model": model, "values": values, "settings": digests, "seed": secrets.randbits(63)}
        if not self.path.exists() or (self.path.is_dir() and not any(self.path.iterdir())):
            self._create(call, names)
        saved = self._check(call)
        self.seed = saved["seed"] if random_seed is None else random_seed
        self._lock = FileLock(self.path / ".lock", timeout=0)

    def _create(self, call: dict[str, Any], names: Iterable[Hashable]) -> None:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        _check_names(names, self.path.parent)
        scratch = self.path.with_name(f".{self.path.name}.{os.getpid()}.part")
        self._zarr.create_group(
            scratch,
            attributes=STAMP | {"nsh_store": json.dumps(call), "complete": 0},
            overwrite=True,
            **_ZARR,
        )
        self._zarr.consolidate_metadata(scratch, **_ZARR)
        if self.path.exists():
            self.path.rmdir()
        scratch.rename(self.path)

    def _check(self, call: dict[str, Any]) -> dict[str, Any]:
        """The call that made the store, if it is this one."""
        file = self.path / ".zattrs"
        if "nsh_store" not in (attrs := json.loads(file.read_bytes()) if file.is_file() else {}):
            raise FileExistsError(f"{self.path} exists, and is not a store of nsh_pymc. {_ANOTHER_PATH}")
        saved, version = json.loads(attrs["nsh_store"]), attrs["nsh_pymc_version"]
        if attrs["nsh_format_version"] > FORMAT_VERSION or not (
            attrs["complete"] or version == STAMP["nsh_pymc_version"]
        ):
            raise ValueError(f"{self.path} needs nsh_pymc {version}, which wrote it. {_ANOTHER_PATH}")
        is_alike = np.allclose(saved["values"], call["values"], _ROUNDING, 0, equal_nan=True)
        if saved["model"] != call["model"] or not is_alike:
            raise ValueError(f"{self.path} was made by another model, or on other data. {_ANOTHER_PATH}")
        if changed := sorted({name for name, _ in saved["settings"].items() ^ call["settings"].items()}):
            raise ValueError(
                f"{self.path} was made with other settings: {', '.join(changed)}. {_ANOTHER_PATH}"
            )
        return dict(saved)

    def __enter__(self) -> Self:
        try:
            if not self.is_complete:
                self._lock.acquire()
        except Timeout:
            raise RuntimeError(
                f"Another run is writing {self.path}. Wait for it, or give another path."
            ) from None
        return self

    def __exit__(self, *_: object) -> None:
        self._lock.release()

    @property
    def root(self) -> Any:
        """The Zarr group, for writing."""
        return self._zarr.open_group(self.path, mode="a", use_consolidated=False, **_ZARR)

    @property
    def is_complete(self) -> bool:
        return bool(json.loads((self.path / ".zattrs").read_bytes())["complete"])

    def result(self) -> xr.DataTree:
        """Nothing is read until it is used, and nothing that is read is kept."""
        return xr.open_datatree(self.path, engine="zarr", chunks=None, cache=False, consolidated=True)

    def write(self, group: str, dataset: xr.Dataset, encoding: Mapping[Any, Any] | None = None) -> None:
        """In place of any group of that name. Readers see it once it is published."""
        _check_names(dataset.variables, self.path)
        dataset.to_zarr(self.path, group=group, mode="w", encoding=encoding, consolidated=False, **_ZARR)

    def publish(self, **attrs: int) -> None:
        """Let readers see what has been written, and these attributes of the root."""
        self.root.attrs.update(attrs)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", r"Object at \.")  # The lock and the checkpoints.
            self._zarr.consolidate_metadata(self.path, **_ZARR)

    def finish(self) -> xr.DataTree:
        self.publish()  # A store that says it is complete must be so for readers too.
        self.publish(complete=1)
        self.discard_checkpoints()
        return self.result()

    def save(self, name: str, state: object) -> None:
        self._checkpoints.mkdir(exist_ok=True)
        (scratch := self._checkpoints / f"{name}.part").write_bytes(pickle.dumps(state))
        scratch.replace(self._checkpoints / name)

    def load(self, name: str) -> Any:
        """A checkpoint, or None."""
        return pickle.loads(file.read_bytes()) if (file := self._checkpoints / name).exists() else None

    def discard_checkpoints(self) -> None:
        if self._checkpoints.exists():
            shutil.rmtree(
                self._checkpoints.rename(Path(mkdtemp(prefix=".", dir=self.path), "discarded")).parent
            )
