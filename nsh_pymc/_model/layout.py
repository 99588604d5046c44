"""Named arrays that lie end to end in one vector."""

from collections.abc import Iterable, Mapping
from math import prod
from typing import Any

import numpy as np


class Layout:
    """The `shapes` and `slices` of the arrays by name, and the `size` of the vector."""

    def __init__(self, shapes: Mapping[str, tuple[int, ...]]) -> None:
        self.shapes, self.slices, self.size = dict(shapes), {}, 0
        for name, shape in shapes.items():
            self.slices[name] = slice(self.size, self.size + prod(shape))
            self.size += prod(shape)

    def split(self, vector: np.ndarray) -> dict[str, Any]:
        """Views of an array (..., size)."""
        return {
            k: vector[..., part].reshape(vector.shape[:-1] + self.shapes[k])
            for k, part in self.slices.items()
        }

    def columns(self, names: Iterable[str]) -> np.ndarray:
        parts = [np.arange(self.slices[name].start, self.slices[name].stop) for name in names]
        return np.concatenate([np.zeros(0, int), *parts])

    def only(self, names: Iterable[str]) -> "Layout":
        return Layout({name: self.shapes[name] for name in names})

    def labels(self) -> list[str]:
        """A name for each element, such as "x[0]"."""
        return [f"{k}{list(index) or ''}" for k, shape in self.shapes.items() for index in np.ndindex(shape)]
