"""Whether a readout raises the first and last samples, from its regression weights.

A regression credits each bin with the unrecorded evidence that it predicts. So a uniform readout that
reaches past both ends of the recording has weights that tend to C⁻¹1, for evidence of covariance C. Those
are the very weights of the optimal readout (the thesis's Algorithm 1). No test can tell the two apart
unless the recording goes past the readout's ends, or the evidence is uncorrelated.
"""

import warnings
from typing import Any

import numpy as np
from scipy import linalg, special

_LEVEL = 0.05  # the customary level, at which a reader would report raised edges
_FOLDS = 20  # of the jackknife, which gives the leakage's standard error to within a sixth


def edge_tests(
    evidence: np.ndarray, weights: np.ndarray, covariance: np.ndarray, whole_window: bool
) -> dict[str, Any]:
    """The variables that `choice_weights` describes, for `evidence` (trial, time) of three bins or more."""
    size, eye = len(weights), np.eye(len(weights))
    profiles = np.ones((1, size)) if whole_window else _endless_readouts(evidence)

    def excess(bins: Any, middle: slice, allowance: Any = 1) -> tuple[np.ndarray, np.ndarray]:
        """By how much each of `bins` outweighs `allowance` times the middle's mean, and the error of that."""
        contrast = eye[bins] - np.reshape(allowance, (-1, 1)) * eye[middle].mean(axis=0)
        return contrast @ weights, np.sqrt(np.diag(contrast @ covariance @ contrast.T))

    def beyond_leakage(bins: Any, middle: slice) -> np.ndarray:
        """For each of `bins`, the p-value that it is raised by more than a uniform readout could be."""
        reference = profiles[:, middle].mean(axis=1, keepdims=True)
        ratios = np.maximum(1, profiles[:, bins] / np.maximum(reference, 1e-9))
        raised, error = excess(bins, middle, ratios.mean(axis=0))
        doubt = np.sqrt((len(ratios) - 1) * ratios.var(axis=0)) * weights[middle].mean()
        return _pvalue(raised, np.hypot(error, doubt))

    ends, inner = [0, -1], slice(1, -1)
    raised, error = excess(ends, inner)
    edge_pvalue = _pvalue(raised, error).max()
    if ambiguous := edge_pvalue <= _LEVEL < beyond_leakage(ends, inner).max():
        message = (
            "The raised edges may come from the window alone. The evidence is correlated in time, so a "
            "uniform readout that reaches past the window would raise them too. Add bins at both ends and "
            "read readout_pvalue, or pass whole_window=True if the choice rests on these bins alone."
        )
        warnings.warn(message, RuntimeWarning, stacklevel=3)

    # A uniform readout that covers a bin in each outer third covers the middle third, which is thus a fair
    # reference. A bin must also be positive, or one that is not read would outweigh a negative middle.
    # Each outer third's best bin gets Bonferroni's correction, and both must pass.
    third = size // 3
    middle = slice(third, -third)
    best = [
        np.maximum(beyond_leakage(bins, middle), _pvalue(*excess(bins, middle, 0))).min()
        for bins in (np.arange(third), np.arange(-third, 0))
    ]
    return {
        "edge_excess": ("edge", raised),
        "edge_stderr": ("edge", error),
        "edge_pvalue": edge_pvalue,
        "edge_ambiguous": ambiguous,
        "readout_pvalue": np.minimum(1, third * np.max(best)),
    }


def _pvalue(excess: np.ndarray, error: np.ndarray) -> np.ndarray:
    return special.ndtr(-excess / error)


def _endless_readouts(evidence: np.ndarray) -> np.ndarray:
    """C⁻¹1 for evidence of unit variance, (fold, time), with each fold of the trials left out in turn.

    C is pooled over time at each lag, or its noise would be as large as that of the weights.
    """
    x, size = evidence - evidence.mean(axis=0), evidence.shape[1]
    products = np.array([x[fold::_FOLDS].T @ x[fold::_FOLDS] for fold in range(_FOLDS)])
    kept = products.sum(axis=0) - products
    lagged = np.transpose([kept.diagonal(lag, 1, 2).mean(axis=1) for lag in range(size)])
    return np.array([np.linalg.lstsq(linalg.toeplitz(row), np.full(size, row[0]))[0] for row in lagged])
