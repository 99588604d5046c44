"""A vague belief in one or two dimensions, as many narrow Gaussians on a lattice (Alspach and Sorenson 1972).

A search from a few starts misses some modes of a likelihood that repeats, such as that of grid cells. Tiles
that are narrower than its features miss none. They fade or merge as observations come in.
"""

from functools import cache
from itertools import product
from typing import NamedTuple

import numpy as np

_SIDES = {1: 129, 2: 29}  # Nodes along an axis, by dimension. In more, a fine lattice would be too dear.
_RADIUS = 3.5  # In sds. Under 0.3% of a Gaussian lies beyond.
_OVERLAP = 0.6  # A tile's sd over the spacing, at which their sum ripples by 0.2%.
_TAIL = 1e-3  # The share of draws beyond each end of a lattice. They join the last tile.


class Tiles(NamedTuple):
    """Their `log_weight` (tile,), `mean` (tile, i) and lower Cholesky `factor` (tile, i, i)."""

    log_weight: np.ndarray
    mean: np.ndarray
    factor: np.ndarray


def most_tiles(dimension: int) -> int:
    return _SIDES[dimension] ** dimension if dimension in _SIDES else 0


@cache
def of_standard_normal(dimension: int) -> Tiles:
    """Their sum has mean 0 and variance 1."""
    axis = np.linspace(-_RADIUS, _RADIUS, _SIDES[dimension])
    nodes, sd = np.array(list(product(axis, repeat=dimension))), _OVERLAP * (axis[1] - axis[0])
    nodes = nodes[np.vecdot(nodes, nodes) <= _RADIUS**2]
    weights = np.exp(-np.vecdot(nodes, nodes) / (2 * (1 - sd**2)))
    weights /= weights.sum()
    nodes *= np.sqrt((1 - sd**2) / (weights @ nodes**2))
    return Tiles(np.log(weights), nodes, np.tile(sd * np.eye(dimension), (len(nodes), 1, 1)))


def of_draws(draws: np.ndarray) -> Tiles:
    """Each of the `draws` (draw, i) is shared among the nodes around it. A tile has its share's moments."""
    dimension, side = draws.shape[1], _SIDES[draws.shape[1]]
    low, high = np.quantile(draws, [_TAIL, 1 - _TAIL], axis=0)
    gaps = draws - low
    places = np.clip(gaps / np.where(high > low, high - low, 1), 0, 1) * (side - 1)
    below = np.minimum(places.astype(int), side - 2)
    ones = np.column_stack([np.ones(len(draws)), gaps])
    products, sums = (ones[:, :, None] * ones[:, None]).reshape(len(draws), -1).T, np.zeros(())
    for corner in product((0, 1), repeat=dimension):
        node = np.ravel_multi_index(tuple((below + corner).T), (side,) * dimension)
        share = np.prod(1 - np.abs(places - below - corner), axis=1)
        sums = np.add(sums, [np.bincount(node, share * row, side**dimension) for row in products])
    moments = np.transpose(sums).reshape(-1, dimension + 1, dimension + 1)
    moments = moments[moments[:, 0, 0] > 0]
    weights, mean = moments[:, 0, 0], moments[:, 0, 1:] / moments[:, :1, 0]
    variance = np.diagonal(moments, axis1=1, axis2=2)[:, 1:] / weights[:, None] - mean**2
    sd = np.sqrt(np.maximum(variance, 0))
    return Tiles(np.log(weights / weights.sum()), low + mean, sd[:, :, None] * np.eye(dimension))
