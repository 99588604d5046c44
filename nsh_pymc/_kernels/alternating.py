"""Metropolis within Gibbs: a sweep of the discrete variables, then a move of the continuous ones."""

from typing import Any, NamedTuple

import numpy as np

from nsh_pymc._kernels.state import NO_TREE, Chain, Outcome, refresh
from nsh_pymc._kernels.sweep import Sweep, update
from nsh_pymc._native.jit import compiled
from nsh_pymc._native.linalg import copy
from nsh_pymc._native.target import Function, Target, call


class Stay(NamedTuple):
    """The move of a model that has no continuous variable."""

    exact: bool = True
    uses_gradient: bool = False
    scratch_rows: int = 0
    least_evaluations: int = 1

    @compiled
    def resized(self, step_size: float) -> "Stay":
        return self

    @compiled
    def transition(self, target: Target, chain: Chain, rng: np.random.Generator) -> Outcome:
        return Outcome(1.0, False, False, -chain.current.logp[0], NO_TREE)


class Alternating(NamedTuple):
    """A kernel for one thread. The discrete variables are the context of its `move`.

    The sweep holds the model's continuous variables fixed, in `x`, which `to_model` writes. If the transport
    reads the context, the white ones then change: `inverses` has the addresses of each layer's inverse.
    """

    move: Any
    sweep: Sweep
    uses_gradient: bool
    to_model: Function
    inverses: np.ndarray
    x: np.ndarray

    @property
    def exact(self) -> bool:
        return bool(self.move.exact)

    @property
    def least_evaluations(self) -> int:
        return int(self.move.least_evaluations)

    @property
    def scratch_rows(self) -> int:
        return int(self.move.scratch_rows)

    @compiled
    def resized(self, step_size: float) -> "Alternating":
        move = self.move.resized(step_size)
        return Alternating(move, self.sweep, self.uses_gradient, self.to_model, self.inverses, self.x)

    @compiled
    def transition(self, target: Target, chain: Chain, rng: np.random.Generator) -> Outcome:
        z, x, d = chain.current.z, self.x, chain.momentum.size
        if self.to_model.code:
            call(self.to_model, z, x)
        else:
            copy(z, x)
        swept = update(self.sweep, x, chain.halt, rng)
        if swept:
            copy(x[d:], z[d:])
            for layer in range(len(self.inverses)):
                call(Function(self.inverses[layer, 0], self.inverses[layer, 1]), x, z)
                copy(z, x)
            refresh(target, chain, self.uses_gradient)
        outcome = self.move.transition(target, chain, rng)
        moved = outcome.moved or swept
        return Outcome(outcome.acceptance, moved, outcome.diverging, outcome.energy, outcome.tree)
