"""Files are written whole or not at all, and those that later runs reuse are checked before they are."""

import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import xarray as xr

_WORK = Path("results/work")


@contextmanager
def whole(path: str | Path) -> Iterator[Path]:
    """A scratch path that becomes `path` once it is complete."""
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{path.name}.{os.getpid()}.part")
    try:
        yield scratch
        if path.parent.parent == _WORK:
            path.unlink(missing_ok=True)  # So that no reader finds the old file with the new checksum.
            _checksum_file(path).write_bytes(_checksum(scratch))
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def write_text(path: str | Path, text: str) -> None:
    with whole(path) as scratch:
        scratch.write_text(text, encoding="utf-8")


def write_dataset(path: str | Path, dataset: "xr.Dataset") -> None:
    with whole(path) as scratch:
        dataset.to_netcdf(scratch, engine="h5netcdf")


def discard_damaged() -> list[Path]:
    """Delete, and list, the studies' working files that are no longer as they were written."""
    damaged = []
    for path in sorted(_WORK.glob("*/*")):
        with suppress(FileNotFoundError):  # One with no checksum is not ours.
            if _checksum_file(path).read_bytes() != _checksum(path):
                path.unlink()
                damaged.append(path)
    return damaged


def _checksum(path: Path) -> bytes:
    return hashlib.sha256(path.read_bytes()).hexdigest().encode()


def _checksum_file(path: Path) -> Path:
    return path.with_name(f"{path.name}.sha256")
