"""The moment cost of a linear circuit: Appendix B in many dimensions."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg import solve_discrete_lyapunov

from nsh_pymc.theory._arguments import as_floats, check_budget, check_covariance, check_finite, require
from nsh_pymc.theory._cost import Cost


def as_vector(name: str, value: ArrayLike, size: int) -> np.ndarray:
    """One finite number for each of `size` neurons."""
    vector = as_floats(name, value)
    require(
        vector.shape in ((), (size,)), f"{name} must be one number or {size}, not of shape {vector.shape}."
    )
    check_finite(**{name: vector})
    return np.full(size, vector)


def as_target(covariance: ArrayLike) -> np.ndarray:
    """One checked covariance matrix, from a matrix or a variance."""
    target = check_covariance("target_covariance", np.atleast_2d(as_floats("target_covariance", covariance)))
    require(target.ndim == 2, "target_covariance must be one matrix.")
    return target


def as_circuit(transition: ArrayLike, offset: ArrayLike, noise: ArrayLike) -> list[np.ndarray]:
    """A checked matrix, offset, and matrix that multiplies standard normal noise."""
    matrix, factor = np.atleast_2d(as_floats("transition", transition)), as_floats("noise", noise)
    size = len(matrix)
    require(
        size and matrix.shape == (size, size),
        f"transition must be a square matrix, not of shape {matrix.shape}.",
    )
    if factor.ndim != 2:
        factor = np.diag(as_vector("noise", factor, size))
    require(len(factor) == size, f"A noise matrix needs one row for each of the {size} neurons.")
    check_finite(transition=matrix, noise=factor)
    return [matrix, as_vector("offset", offset, size), factor]


def stationary_law(matrix: np.ndarray, offset: np.ndarray, factor: np.ndarray) -> list[np.ndarray]:
    """The mean and covariance at which a circuit settles."""
    radius = np.abs(np.linalg.eigvals(matrix)).max()
    require(
        radius < 1,
        f"The circuit has no stationary law, as its transition has an eigenvalue of size {radius:.4g}. "
        "Use a smaller step or weaker weights.",
    )
    covariance = solve_discrete_lyapunov(matrix, factor @ factor.T)
    return [np.linalg.solve(np.eye(len(matrix)) - matrix, offset), (covariance + covariance.T) / 2]


def standardiser(covariance: np.ndarray, cross_moments: bool) -> np.ndarray:
    """The matrix that whitens the target, or only scales each of its coordinates."""
    if cross_moments:
        return np.linalg.inv(np.linalg.cholesky(covariance))
    return np.diag(np.diag(covariance) ** -0.5)


def square_covariance(lagged: np.ndarray, cross_moments: bool) -> np.ndarray:
    """The sum of Cov(y_a y_b, x_a x_b) over a = b, or all pairs, for centred x, y with Cov(y, x) = lagged."""
    if cross_moments:
        return np.einsum("...aa", lagged) ** 2 + np.einsum("...ab,...ba", lagged, lagged)
    return 2 * np.einsum("...aa,...aa", lagged, lagged)


def circuit_cost(
    transition: ArrayLike,
    noise: ArrayLike,
    target_covariance: ArrayLike,
    n: int | float,
    *,
    offset: ArrayLike = 0.0,
    target_mean: ArrayLike = 0.0,
    start: ArrayLike | None = None,
    cross_moments: bool = False,
) -> Cost:
    """The exact order-2 cost per neuron of n states of ``x' = transition @ x + offset + noise @ N(0, I)``.

    Each neuron is standardised by the target's mean and sd, so independent draws cost 2 / n.

    Parameters
    ----------
    transition, offset
        Of shapes (neuron, neuron) and (neuron,).
    noise
        One standard deviation, one for each neuron, or a factor of the noise covariance.
    target_covariance, target_mean
        The Gaussian target of the first d neurons. Any others, such as momentum neurons, are not scored.
    n
        The number of states, or ``np.inf``.
    start
        The state before the first one counted, or None for a stationary start.
    cross_moments
        Whiten by the target and score every product z_a z_b, so that wrong correlations cost too.
        Independent draws then cost (d + 3) / 2n.

    Returns
    -------
    Cost
        ``total``, and the ``bias`` (root mean square) and ``variance`` of the first and second moments.
    """
    matrix, drive, factor = as_circuit(transition, offset, noise)
    target = as_target(target_covariance)
    d, size = len(target), len(matrix)
    require(d <= size, f"target_covariance must have at most {size} rows, one for each neuron.")
    require(np.ndim(n) == 0, "n must be one number: call circuit_cost once for each budget.")
    check_budget(n)
    steps = int(n) if np.isfinite(n) else 0
    if start is None or not steps:
        means, covariances = (moment[None] for moment in stationary_law(matrix, drive, factor))
    else:
        means, covariances = np.empty((steps, size)), np.empty((steps, size, size))
        mean, covariance = as_vector("start", start, size), np.zeros((size, size))
        for i in range(steps):
            means[i] = mean = matrix @ mean + drive
            covariances[i] = covariance = matrix @ covariance @ matrix.T + factor @ factor.T

    scale = standardiser(target, cross_moments)
    z = (means[:, :d] - as_vector("target_mean", target_mean, d)) @ scale.T
    gap = scale @ covariances.mean(0)[:d, :d] @ scale.T + z.T @ z / len(z) - np.eye(d)
    squared_bias = np.array([(z.mean(0) ** 2).sum(), ((gap if cross_moments else np.diag(gap)) ** 2).sum()])

    variance, carried = np.zeros(2), covariances[:, :, :d] @ scale.T
    negligible = 1e-20 * np.sqrt(np.abs(np.einsum("iaa->ia", covariances)).min(0))[:, None]
    for lag in range(steps):
        # A stationary circuit has one state that stands for all the pairs at this lag.
        lagged, early, late = scale @ carried[:, :d], z[: len(carried)], z[-len(carried) :]
        trace = np.einsum("iaa", lagged)
        if cross_moments:
            shifted = 2 * (early * late).sum(1) * trace + 2 * np.einsum("ia,iab,ib->i", early, lagged, late)
        else:
            shifted = 4 * np.einsum("ia,iaa,ia->i", early, lagged, late)
        pairs = (2 if lag else 1) * (steps - lag) / steps**2
        variance += pairs * np.mean([trace, square_covariance(lagged, cross_moments) + shifted], axis=1)
        carried = matrix @ carried[: steps - lag - 1]
        if (np.abs(carried) <= negligible).all():
            break
    return Cost(float((squared_bias + variance) @ [1, 0.5] / d), np.sqrt(squared_bias / d), variance / d)
