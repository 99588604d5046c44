"""What the fit of a layer is given, and what it gives back."""

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from nsh_pymc._options import Options
from nsh_pymc._transport.effects import Level
from nsh_pymc._transport.layer import Layer
from nsh_pymc._transport.transport import Draws, Transport

AUTOCORRELATION = 2.5
"""The pilot draws that are worth one independent draw, as is usual for no-U-turn draws' squares."""


class Proposal(NamedTuple):
    """Some layers, and the number of `parameters` that were fitted to the draws for them.

    If it `is_judged` already, their likelihood has no say.
    """

    layers: tuple[Layer, ...]
    parameters: int
    is_judged: bool = False


class Comparison(NamedTuple):
    """The form of standardising effects that was cheapest last time, and the `forms` still worth fitting."""

    winner: str = ""
    forms: tuple[str, ...] = ("levels", "linearised", "joint")


class Evaluable(Protocol):
    """The part of a `Posterior` that a fit may use."""

    d: int
    width: int
    has_gradient: bool
    levels: Sequence[Level]
    smallest_first: np.ndarray
    rng: np.random.Generator
    options: Options
    owners: np.ndarray
    is_log_odds: np.ndarray
    work: int
    sparsities: dict[Hashable, Any]
    comparison: Comparison
    traced: dict[int, Proposal | None]

    @property
    def may_be_sparse(self) -> bool: ...

    def afforded(self, evaluations: float) -> int: ...

    def evaluate(self, transport: Transport, z: np.ndarray, with_gradient: bool = True) -> Draws: ...


class View(NamedTuple):
    """Pilot `draws`, in the white coordinates of the layers chosen so far."""

    posterior: Evaluable
    transport: Transport
    draws: Draws
