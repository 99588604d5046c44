"""The numbers that describe a level's prior, gathered in one vector."""

from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.traversal import ancestors
from pytensor.tensor.variable import TensorVariable

from nsh_pymc._compiler.evaluate import Program, lowered
from nsh_pymc._model.density import Density


class Reader:
    """Evaluates parts of a model's graph once, without compiling, at two points on either side of 0.

    A factor that multiplies standard noise is read only up to the `most_order`.
    """

    def __init__(self, density: Density, most_order: int) -> None:
        self.model, self.shapes, self.most_order = density.model, density.shapes, most_order
        points = (density.unflatten(x, density.variables) for x in density.trial_points())
        self._points = [dict(zip(density.variables, point.values(), strict=True)) for point in points]
        self._free = set(self.model.free_RVs)

    def parents(self, *graphs: Any) -> set[TensorVariable]:
        """The free variables that the graphs read directly."""
        return self._free.intersection(ancestors(graphs, blockers=self.model.basic_RVs))

    def values(self, graph: Any) -> np.ndarray:
        """(point, ...)"""
        program = Program(lowered(self.model.replace_rvs_by_values([graph])))
        with np.errstate(all="ignore"):
            return np.array([program(point)[0] for point in self._points])


class Slots:
    """Graphs that lie end to end, from slot `first` on. None is broadcast, so a shared sd is one slot."""

    def __init__(self, reader: Reader, first: int) -> None:
        self._reader, self.end = reader, first
        self.graphs: list[Any] = []

    def add(self, graph: Any) -> np.ndarray:
        """The number of each element's slot, in the graph's shape."""
        self.graphs.append(graph := pt.as_tensor(graph).astype("float64"))
        shape = graph.type.shape if None not in graph.type.shape else self._reader.values(graph).shape[1:]
        numbers = self.end + np.arange(np.prod(shape, dtype=int)).reshape(shape)
        self.end += numbers.size
        return numbers
