"""Gibbs sweeps, in which each neuron in turn draws from its exact conditional law."""

import math

import numpy as np

from nsh_pymc._native.jit import jit, kernel


@kernel
def _log_tail_mass(a: float) -> float:
    """The log of the integral of exp(-a t - t²/2) over t > 0."""
    if a < 30:
        return a**2 / 2 + math.log(math.sqrt(math.pi / 2) * math.erfc(a / math.sqrt(2)))
    return math.log((1 - (1 - 3 / a**2) / a**2) / a)


@kernel
def _draw_tail(a: float, rng: np.random.Generator) -> float:
    """Draw t > 0 with density proportional to exp(-a t - t²/2), by rejection."""
    while a < 0:
        t = rng.standard_normal() - a
        if t > 0:
            return t
    rate = (a + math.hypot(a, 2.0)) / 2
    while True:
        t = -math.log1p(-rng.random()) / rate
        if rng.random() < math.exp(-((t - 1 / rate) ** 2) / 2):
            return t


@jit
def sparse_sweeps(
    drive: np.ndarray,
    lateral: np.ndarray,
    precision: np.ndarray,
    sparsity: np.ndarray,
    x: np.ndarray,
    tune: int,
    rng: np.random.Generator,
    out: np.ndarray,
) -> None:
    """Fill `out` (draw, neuron) after `tune` sweeps.

    Given its input u = drive + lateral @ x, a neuron has density exp(u x - precision x²/2 - sparsity |x|):
    a piece of one Gaussian on each side of zero.
    """
    for sweep in range(-tune, len(out)):
        for k in range(x.size):
            u = drive[k]
            for j in range(x.size):
                u += lateral[k, j] * x[j]
            sd = 1 / math.sqrt(precision[k])
            above, below = (sparsity[k] - u) * sd, (sparsity[k] + u) * sd
            positive = rng.random() < 1 / (1 + math.exp(_log_tail_mass(below) - _log_tail_mass(above)))
            x[k] = sd * _draw_tail(above, rng) if positive else -sd * _draw_tail(below, rng)
            if sweep >= 0:
                out[sweep, k] = x[k]


@jit
def spin_sweeps(
    rows: np.ndarray,
    columns: np.ndarray,
    couplings: np.ndarray,
    beta: float,
    spins: np.ndarray,
    local: np.ndarray,
    tune: int,
    rng: np.random.Generator,
    out: np.ndarray,
) -> None:
    """Fill `out` (draw, spin) after `tune` sweeps.

    The first three arrays are the symmetric couplings in compressed rows. `local` is the energy's derivative
    in each spin, and is kept current.
    """
    for sweep in range(-tune, len(out)):
        for i in range(spins.size):
            up = 1 / (1 + math.exp(2 * beta * local[i])) if local[i] else 0.5
            change = (1 if rng.random() < up else -1) - spins[i]
            if change:
                spins[i] += change
                for entry in range(rows[i], rows[i + 1]):
                    local[columns[entry]] += change * couplings[entry]
            if sweep >= 0:
                out[sweep, i] = spins[i]
