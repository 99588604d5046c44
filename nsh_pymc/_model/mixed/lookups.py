"""Indexing by labels, as in ``mu[z]``, turned into a sum over the labels' values, which vectorises."""

from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Apply, Variable
from pytensor.tensor.variable import TensorVariable

from nsh_pymc._model.mixed.dependence import axes_after_indices
from nsh_pymc._model.mixed.example import Example, extent_inputs, key_of, rebuilt
from nsh_pymc._model.mixed.supports import limits, lookups_in
from nsh_pymc._posterior.sweep_plan import Supports

# The sum beats PyTensor's indexing, and its seconds of compiling, over this many values or elements in all.
_FEW_VALUES, _FEW_ELEMENTS = 16, 4096

type Lookups = dict[Apply, dict[int, int]]
"""For each node, the length of each axis whose index moves."""


def find_lookups(example: Example, supports: Supports, graphs: Sequence[TensorVariable]) -> Lookups:
    """Those that are short, and that no values in the supports can put out of range."""
    found = {}
    for node, indices in lookups_in(graphs):
        moving = {axis: v for axis, v in indices.items() if example.is_moving(v)}
        if not moving or any(map(example.is_ragged, node.inputs)):
            continue
        if any(map(example.is_moving, extent_inputs(node))):
            continue
        lengths = {axis: example.shape(node.inputs[0])[axis] for axis in moving}
        ranges = {axis: limits(example, supports, v) for axis, v in moving.items()}
        if all(np.all((low >= 0) & (high < lengths[axis])) for axis, (low, high) in ranges.items()):
            values = prod(lengths.values())
            if values <= _FEW_VALUES or values * prod(example.shape(node.outputs[0])) <= _FEW_ELEMENTS:
                found[node] = lengths
    return found


def _summed(node: Apply, inputs: list[Any], lengths: dict[int, int]) -> Variable:
    key = list(key_of(node, inputs))
    ndim = max(pt.as_tensor(entry).ndim for entry in key if not isinstance(entry, slice))
    after, matches = axes_after_indices(node), []
    for order, (axis, length) in enumerate(lengths.items()):  # Each gets a new axis, before the indices' own.
        values = np.arange(length).reshape(-1, *(1,) * (ndim + order))
        matches.append(pt.shape_padright(pt.eq(pt.as_tensor(key[axis]), values), after))
        key[axis] = values
    result = inputs[0][tuple(key)]
    for match in matches:
        result = pt.switch(match, result, 0)
    end = result.ndim - after - ndim
    return result.sum(tuple(range(end - len(lengths), end))).astype(inputs[0].dtype)


def without_lookups(graphs: Sequence[Variable], lookups: Lookups) -> list[Variable]:
    """The graphs, with Σⱼ [k = j] a[j] in place of each a[k]."""
    return rebuilt(graphs, lambda node, new: _summed(node, new, lookups[node]) if node in lookups else None)
