"""What a transition reads and writes. A kernel sees only a density in white coordinates."""

from typing import NamedTuple, Protocol, Self

import numpy as np

from nsh_pymc._native.jit import compiled, interface, kernel
from nsh_pymc._native.linalg import copy
from nsh_pymc._native.target import Target, log_density


class Point(NamedTuple):
    """A position with what is cached there.

    `z` holds the coordinates that move, as many as `gradient` has, then any context that the density reads
    and kernels leave alone.
    """

    z: np.ndarray
    gradient: np.ndarray
    logp: np.ndarray


class Chain(NamedTuple):
    """One chain's working memory. Another thread may read its three counts, and set `halt`."""

    current: Point
    proposal: Point
    momentum: np.ndarray
    scratch: np.ndarray
    n_evals: np.ndarray
    n_draws: np.ndarray
    n_divergences: np.ndarray
    halt: np.ndarray


class Tree(NamedTuple):
    """A no-U-turn trajectory: its doublings and steps, and whether it ended for a reason other than a U-turn.

    The fields are named as in `sample_stats`. A refused step is one that was halved, and was not reversible.
    """

    tree_depth: int
    n_steps: int
    reached_max_treedepth: bool
    refused_steps: int


NO_TREE = Tree(0, 0, False, 0)


class Outcome(NamedTuple):
    """`energy` is the Hamiltonian as the transition began, with its noise for the momentum."""

    acceptance: float
    moved: bool
    diverging: bool
    energy: float
    tree: Tree


@interface
class Kernel(Protocol):
    """A transition and its parameters, as a NamedTuple. Keep each field's type, or Numba compiles again."""

    @property
    def exact(self) -> bool:
        """Whether the target is its stationary law."""

    @property
    def uses_gradient(self) -> bool: ...

    @property
    def least_evaluations(self) -> int:
        """Of the density in one transition, by which a driver judges how long a job will take."""

    @property
    def scratch_rows(self) -> int:
        """How many rows of `Chain.scratch` it needs."""

    @compiled
    def transition(self, target: Target, chain: Chain, rng: np.random.Generator) -> Outcome:
        """Move `chain.current`, whose cached values must be fresh, and leave them so."""


@interface
class Resizable(Kernel, Protocol):
    """A kernel whose step a warm-up can adapt as it runs."""

    @compiled
    def resized(self, step_size: float) -> Self: ...


def new_chain(z: np.ndarray, d: int, halt: np.ndarray, scratch_rows: int = 0) -> Chain:
    """A chain at `z`, of which the first `d` coordinates move. `refresh` it before its first transition."""
    current, proposal = (Point(np.array(z, float), np.zeros(d), np.zeros(1)) for _ in range(2))
    n_evals, n_draws, n_divergences = np.zeros((3, 1), np.int64)
    scratch = np.empty((scratch_rows, d))
    return Chain(current, proposal, np.zeros(d), scratch, n_evals, n_draws, n_divergences, halt)


@kernel
def refresh(target: Target, chain: Chain, with_gradient: bool) -> None:
    """Recompute what is cached at the current point; needed whenever it or the target has been changed."""
    point = chain.current
    copy(point.z, chain.proposal.z)
    wanted = point.gradient[: point.gradient.size if with_gradient else 0]
    point.logp[0] = log_density(target, point.z, wanted, chain.n_evals)


@kernel
def copy_point(source: Point, out: Point) -> None:
    for i in range(source.gradient.size):
        out.z[i] = source.z[i]
        out.gradient[i] = source.gradient[i]
    out.logp[0] = source.logp[0]


@kernel
def metropolis(
    chain: Chain, log_ratio: float, exact: bool, energy: float, rng: np.random.Generator
) -> Outcome:
    """Take the proposal by Metropolis's rule, or always if not `exact`."""
    acceptance = np.exp(min(log_ratio, 0.0)) if exact else 1.0
    moved = not exact or rng.random() < acceptance
    if moved:
        copy_point(chain.proposal, chain.current)
    return Outcome(acceptance, moved, False, energy, NO_TREE)
