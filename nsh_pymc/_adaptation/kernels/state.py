"""What a transition reads and writes."""

from typing import NamedTuple

import numpy as np

from nsh_pymc._native.jit import kernel


class Fit(NamedTuple):
    """A Gaussian, as the map from white coordinates ``x = mean + scale * (S z)``.

    The symmetric matrix S multiplies each orthonormal row of `basis` (rank, d) by its `stretch` (rank,), and
    leaves other directions alone. Rank 0 is a diagonal fit and rank d a dense one.
    """

    mean: np.ndarray
    scale: np.ndarray
    basis: np.ndarray
    stretch: np.ndarray


class Move(NamedTuple):
    """A kernel and its parameters, in white coordinates. Keep each field's type, or Numba compiles again."""

    langevin: bool
    exact: bool = True
    coupling: float = 0.0
    noise: float = 1.0
    dof: float = np.inf
    step_size: float = 1.0
    leapfrog_steps: int = 1
    compensation: float = 0.0
    jitter: float = 0.0


class Point(NamedTuple):
    """A position with what is cached there.

    `x` holds the d coordinates that move, then any context that the density reads and kernels leave alone.
    `z` is their white form. The Langevin kernel also keeps `gradient` and its white form, `force`.
    """

    x: np.ndarray
    z: np.ndarray
    gradient: np.ndarray
    force: np.ndarray
    logp: np.ndarray


class Chain(NamedTuple):
    """One chain's working memory. Another thread may read `n_evals` and `n_draws`, and set `halt`."""

    current: Point
    proposal: Point
    velocity: np.ndarray
    scratch: np.ndarray
    n_evals: np.ndarray
    n_draws: np.ndarray
    halt: np.ndarray


class Outcome(NamedTuple):
    """`energy` is the Hamiltonian as the transition began, with its noise for the momentum."""

    acceptance: float
    moved: bool
    diverging: bool
    energy: float


def new_chain(x: np.ndarray, d: int, halt: np.ndarray | None = None) -> Chain:
    """A chain at `x`, of which the first `d` coordinates move. `refresh` it before its first transition."""
    current, proposal = (Point(np.array(x, float), *map(np.zeros, (d, d, d, 1))) for _ in range(2))
    return Chain(  # type: ignore
        current,
        proposal,
        *np.zeros((2, d)),
        *np.zeros((2, 1), np.int64),
        np.zeros(1, np.int64) if halt is None else halt,
    )


@kernel
def dot(a: np.ndarray, b: np.ndarray) -> float:
    total = 0.0
    for i in range(a.size):
        total += a[i] * b[i]
    return total


@kernel
def copy(source: np.ndarray, out: np.ndarray) -> None:
    for i in range(source.size):
        out[i] = source[i]


@kernel
def apply_stretch(fit: Fit, v: np.ndarray, out: np.ndarray, inverse: bool) -> None:
    """``out = S v``, or its inverse."""
    copy(v, out)
    for k in range(fit.stretch.size):
        along = 0.0
        for i in range(v.size):
            along += fit.basis[k, i] * v[i]
        along *= (1 / fit.stretch[k] if inverse else fit.stretch[k]) - 1
        for i in range(v.size):
            out[i] += along * fit.basis[k, i]


@kernel
def whiten_gradient(fit: Fit, point: Point, scratch: np.ndarray) -> None:
    for i in range(scratch.size):
        scratch[i] = fit.scale[i] * point.gradient[i]
    apply_stretch(fit, scratch, point.force, np.bool_(False))


@kernel
def copy_point(source: Point, out: Point) -> None:
    for i in range(source.z.size):
        out.x[i] = source.x[i]
        out.z[i] = source.z[i]
        out.gradient[i] = source.gradient[i]
        out.force[i] = source.force[i]
    out.logp[0] = source.logp[0]


@kernel
def settle(chain: Chain, log_ratio: float, exact: bool, energy: float, rng: np.random.Generator) -> Outcome:
    """Take the proposal by Metropolis's rule, or always if not `exact`."""
    acceptance = np.exp(min(log_ratio, 0.0)) if exact else 1.0
    moved = not exact or rng.random() < acceptance
    if moved:
        copy_point(chain.proposal, chain.current)
    return Outcome(acceptance, moved, False, energy)
