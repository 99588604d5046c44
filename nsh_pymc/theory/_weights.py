"""The unbiased weighted average of least variance."""

import numpy as np

from nsh_pymc.theory._arguments import (
    Grid,
    as_floats,
    broadcast,
    check_count,
    check_covariance,
    check_finite,
    last_dims,
    require,
)


def _unnormalised(covariance: np.ndarray) -> np.ndarray:
    return np.linalg.solve(check_covariance("covariance", covariance), np.ones(covariance.shape[-1]))


def decoding_weights(covariance: Grid) -> Grid:
    """The weights C⁻¹1 / 1ᵀC⁻¹1, which sum to 1 and may be negative (Algorithm 1).

    `covariance`, (..., n, n), is that of the n values to be averaged. A singular one raises ValueError.
    """

    def weights(matrix: np.ndarray) -> np.ndarray:
        raw = _unnormalised(np.atleast_1d(matrix))
        return raw / raw.sum(-1, keepdims=True)

    check_finite(covariance=covariance)
    dims = last_dims(covariance, 2)
    return broadcast(weights, covariance, inputs=[dims], outputs=[dims[:1]])


def decoding_variance(covariance: Grid) -> Grid:
    """The variance, 1 / 1ᵀC⁻¹1, of the average under `decoding_weights`. Equal weights give the mean of C."""
    check_finite(covariance=covariance)
    dims = last_dims(covariance, 2)
    return broadcast(lambda c: 1 / _unnormalised(np.atleast_1d(c)).sum(-1), covariance, inputs=[dims])


def chain_weights(coupling: Grid, n: int, *, power: int = 1) -> Grid:
    """`decoding_weights` for the average of x or x² over n draws of the stationary chain (section 3.6).

    They lie along a last axis, ``draw``, in the ratio (1, 1 - r, ..., 1 - r, 1), with r = coupling ** power.
    """
    require(np.abs(as_floats("coupling", coupling)) < 1, "coupling must lie strictly between -1 and 1.")
    check_count("n", n)
    require(power in (1, 2), "The closed form holds for power 1 or 2. Otherwise use decoding_weights.")

    def weights(a: np.ndarray) -> np.ndarray:
        raw = np.ones((*a.shape, n))
        raw[..., 1:-1] -= a[..., None] ** power
        return raw / raw.sum(-1, keepdims=True)

    return broadcast(weights, coupling, outputs=[["draw"]])
