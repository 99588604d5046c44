"""A quick effective sample size for every column of a run, from batch means (Flegal and Jones 2010)."""

import numpy as np

from nsh_pymc._native.jit import jit

BATCHES = 16
"""In each chain."""

_TAIL = 0.025  # The share of the draws in each tail, as in a 95% interval.
_SUBSAMPLE = 800  # The draws from which quantiles are taken: twenty in each tail.
# In half-widths of that interval, or about 3 sds. A lone outlier then cannot pass for slow mixing.
_CLIP = 1.5
_SERIES = 4  # The clipped draw, its square, and whether it is in the lower and in the upper tail.


@jit
def _accumulate(
    x: np.ndarray, low: np.ndarray, high: np.ndarray, sums: np.ndarray, fourth: np.ndarray
) -> None:
    """Add each series over each batch, as `sums` (series, batch, column), and the fourth powers over all."""
    size = x.shape[1] // BATCHES
    for batch in range(sums.shape[1]):
        chain, first = batch // BATCHES, batch % BATCHES * size
        for t in range(first, first + size):
            for i in range(x.shape[2]):
                value, width = x[chain, t, i], high[i] - low[i]
                z = min(max((2 * value - low[i] - high[i]) / width, -_CLIP), _CLIP)
                sums[0, batch, i] += z
                sums[1, batch, i] += z * z
                sums[2, batch, i] += value < low[i]
                sums[3, batch, i] += value > high[i]
                fourth[i] += z * z * z * z


def effective_draws(x: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each column of `x` (chain, draw, column), the least ESS of its location and spread, the same from
    half-chains, which sees slower drift, and the lesser ESS of its tails. NaN where a series is constant.
    """
    chains, length, width = x.shape
    some = np.sort(x[:, :: 1 + chains * length // _SUBSAMPLE].reshape(-1, width).T)
    cut = int(_TAIL * some.shape[1])
    low, high = some[:, cut].copy(), some[:, -1 - cut].copy()
    high[low == high] = np.nextafter(high[low == high], np.inf)
    sums, fourth = np.zeros((_SERIES, chains * BATCHES, width)), np.zeros(width)
    _accumulate(np.require(x, float, ["C", "W"]), low, high, sums, fourth)

    batches = sums / (length // BATCHES)
    means, total = batches.mean(1), length // BATCHES * BATCHES * chains
    variances = np.array([means[1], fourth / total, means[2], means[3]]) - means**2
    variances[variances < np.sqrt(np.finfo(float).eps)] = np.nan
    halves = batches[:2].reshape(2, 2 * chains, -1, width).mean(2)
    batched, halved = (variances[: len(m)] * m.shape[1] / m.var(1, ddof=1) for m in (batches, halves))
    return np.fmin(*batched[:2]), np.fmin(*halved), np.fmin(*batched[2:])
