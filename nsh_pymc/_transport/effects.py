"""What a model's graph says about its location-scale effects."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from nsh_pymc._native.target import Function

ZERO, ONE = range(2)
"""The first two slots hold these constants."""


class Group(NamedTuple):
    """The effects of one variable, which are these `rows` of a level, in independent blocks of `block`.

    `score` is the derivative of the log density of a standardised effect, given that and the value of its
    slot in `shape`, such as the degrees of freedom.
    """

    rows: slice
    block: int
    score: Callable[[np.ndarray, np.ndarray], np.ndarray]
    shape: np.ndarray


class Prior(NamedTuple):
    """The prior of effects e whose `parents` are none of them: ``B e - c`` is standard noise.

    The model's `coordinates` are ``D e``. So D is the identity for centred effects, and B for non-centred
    ones. Both are lower triangular bands (row, lag), with so many `lags` below the diagonal in each row. Each
    entry of B (`whitening`), D (`innovation`) and c (`offset`) is the number of a slot.

    `function` reads the parents' values and then a cotangent for each slot. It writes the gradient in the
    parents and then the value of each slot.
    """

    function: Function
    slots: int
    parents: np.ndarray
    coordinates: np.ndarray
    lags: np.ndarray
    whitening: np.ndarray
    innovation: np.ndarray
    offset: np.ndarray


class Level(NamedTuple):
    """One level of a hierarchy. The first is nearest the data."""

    prior: Prior
    groups: tuple[Group, ...]


_NONE, _NO_BAND = np.zeros(0, int), np.zeros((0, 1), int)
NO_LEVEL = Level(Prior(Function(), 0, _NONE, _NONE, _NONE, _NO_BAND, _NO_BAND, _NONE), ())
"""For a model whose graph shows no effects."""
