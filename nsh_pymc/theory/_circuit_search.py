"""The recurrent weights of least cost, at fixed noise.

Any matrix B gives a stable circuit: with S = BBᵀ + noise² I = LLᵀ, the transition B L⁻¹ has stationary
covariance S, and every stable circuit has this form. So the search over B needs no constraint, and fixing
BBᵀ fixes the stationary law while leaving a rotation free.
"""

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import minimize

from nsh_pymc.theory._arguments import as_positive, check_count, require
from nsh_pymc.theory._circuit import as_target, square_covariance, standardiser

_STARTS = 4
_ITERATIONS = 400


def _cost_and_gradient(
    b: np.ndarray, noise: float, scale: np.ndarray, n: int, cross_moments: bool
) -> tuple[float, np.ndarray]:
    """The stationary `circuit_cost`, summed over neurons, and its gradient in B by reverse accumulation."""
    eye = np.eye(len(b))
    covariance = b @ b.T + noise**2 * eye
    inverse_root = np.linalg.inv(np.linalg.cholesky(covariance))
    a = b @ inverse_root
    carried = np.empty((n, *b.shape))
    carried[0] = covariance
    for lag in range(1, n):
        carried[lag] = a @ carried[lag - 1]
    lagged = scale @ carried @ scale.T
    trace, pairs = np.einsum("iaa", lagged), np.r_[n, 2 * np.arange(n - 1, 0, -1)] / n**2
    gap = (lagged[0] - eye) * (1 if cross_moments else eye)
    cost = (gap**2).sum() / 2 + pairs @ (trace + square_covariance(lagged, cross_moments) / 2)

    slope = trace[:, None, None] * eye + lagged.mT if cross_moments else 2 * lagged * eye
    d_carried = scale.T @ (pairs[:, None, None] * (eye + slope)) @ scale
    for lag in range(n - 1, 0, -1):
        d_carried[lag - 1] += a.T @ d_carried[lag]
    d_b = (d_carried[1:] @ carried[:-1].mT).sum(0) @ inverse_root.T
    through_root = -inverse_root.T @ (b.T @ d_b * (np.tril(np.ones_like(b)) - eye / 2)) @ inverse_root
    d_covariance = d_carried[0] + scale.T @ gap @ scale + through_root
    return cost, d_b + (d_covariance + d_covariance.T) @ b


def optimal_circuit(
    noise: float, target_covariance: ArrayLike, n: int, *, exact: bool = True, cross_moments: bool = False
) -> np.ndarray:
    """The transition matrix, symmetric or not, of least `circuit_cost` from a stationary start.

    The problem is not convex: this is the best of four seeded quasi-Newton searches.

    Parameters
    ----------
    noise
        The standard deviation that each neuron receives independently at each step.
    target_covariance, n, cross_moments
        As in `circuit_cost`.
    exact
        Keep the target as the stationary law. False trades bias for variance; then set `cross_moments`
        too, or the circuit is free to ignore the target's correlations.
    """
    target = as_target(target_covariance)
    noise = as_positive("noise", noise)
    check_count("n", n)
    spectrum, axes = np.linalg.eigh(target)
    require(
        not exact or noise**2 <= spectrum[0] * (1 + 1e-9),
        f"No circuit with noise {noise:.4g} can be exact, as the target's narrowest sd is "
        f"{np.sqrt(spectrum[0]):.4g}. Lower the noise or pass exact=False.",
    )
    root = axes * np.sqrt(np.maximum(spectrum - noise**2, 0) if exact else spectrum)
    scale = standardiser(target, cross_moments)

    def objective(flat: np.ndarray) -> tuple[float, np.ndarray]:
        free = flat.reshape(target.shape)
        if not exact:
            cost, gradient = _cost_and_gradient(root @ free, noise, scale, n, cross_moments)
            return np.log(cost), (root.T @ gradient).ravel() / cost
        left, singular, right = np.linalg.svd(free)  # left @ right is the nearest rotation
        cost, gradient = _cost_and_gradient(root @ left @ right, noise, scale, n, cross_moments)
        turn = left.T @ root.T @ gradient @ right.T
        return np.log(cost), (
            left @ ((turn - turn.T) / (singular + singular[:, None])) @ right
        ).ravel() / cost

    rng, fits = np.random.default_rng(0), []
    for attempt in range(_STARTS):
        guess = np.linalg.qr(rng.normal(size=target.shape)).Q
        guess[0] *= np.sign(np.linalg.det(guess)) * (-1) ** attempt  # no path joins rotations to reflections
        options = {"maxiter": _ITERATIONS, "gtol": 1e-7}
        fits.append(minimize(objective, guess.ravel(), jac=True, method="L-BFGS-B", options=options))
    free = min(fits, key=lambda fit: fit.fun).x.reshape(target.shape)
    left, _, right = np.linalg.svd(free)
    b = root @ (left @ right if exact else free)
    return b @ np.linalg.inv(np.linalg.cholesky(b @ b.T + noise**2 * np.eye(len(b))))
