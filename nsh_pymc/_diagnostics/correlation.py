"""Autocovariance that is neither capped nor blind to short chains.

Draws have the shape (..., chain, draw), and any leading axes hold separate series.
"""

import numpy as np
from scipy.fft import irfft, next_fast_len, rfft

ENOUGH_DRAWS = 100
"""With fewer in all, noise hides whether a correlation has died."""

_QUIET_LAGS = 5  # Politis's choice: this many insignificant lags in a row end the correlation.


def autocovariance(x: np.ndarray) -> np.ndarray:
    """The mean product at each lag of `x`, about the mean of all chains.

    Chains that disagree therefore count as correlated, and many short chains serve as well as a few long
    ones.
    """
    length = x.shape[-1]
    padded = next_fast_len(2 * length - 1, real=True)
    spectrum = rfft(x - x.mean((-2, -1), keepdims=True), padded)
    power = (spectrum.real**2 + spectrum.imag**2).mean(-2)
    return irfft(power, padded)[..., :length] / np.arange(length, 0, -1)


def _first(flags: np.ndarray) -> np.ndarray:
    """The index of the first true flag on the last axis, or else its length."""
    return (~np.logical_or.accumulate(flags, axis=-1)).sum(-1)


def _cutoff(covariance: np.ndarray, total: int) -> np.ndarray:
    """The lag by which correlation has died, by both Geyer's (1992) rule and Politis's (2003).

    The first sees a faint, slow decay; the second sees the oscillation of a chain that is not reversible.
    """
    pairs = covariance[..., :-1:2] + covariance[..., 1::2]
    loud = np.abs(covariance) > 2 * np.sqrt(np.log10(total) / total) * covariance[..., :1]
    loud_soon = loud.copy()
    for ahead in range(1, _QUIET_LAGS):
        loud_soon[..., :-ahead] |= loud[..., ahead:]
    return np.maximum(2 * _first(pairs <= 0), _first(~loud_soon)) - 1


class Correlation:
    """The correlation structure of stationary series. Each attribute has the shape of the leading axes."""

    def __init__(self, x: np.ndarray) -> None:
        chains, length = x.shape[-2:]
        raw, total = autocovariance(x), chains * length
        cutoff = _cutoff(raw, total)
        self.lag1 = (raw[..., 1] if length > 1 else np.nan) / raw[..., 0]
        self.has_died = (cutoff < length - 1) & (total >= ENOUGH_DRAWS)
        """Whether the chains are long enough to speak for lags beyond their length."""

        # A flat-topped taper: a sharp cut would leave more noise than an antithetic chain's whole variance.
        lags = np.arange(length)
        taper = np.clip(2 - lags / np.maximum(cutoff, 1)[..., None], 0, 1) * np.where(lags, 2, 1)
        counts = taper * (1 - lags / length)
        # Centring took the variance of the grand mean from every lag.
        spare = total - counts.sum(-1)
        self.grand_variance = np.maximum((counts * raw).sum(-1), 0) / np.where(spare, spare, np.nan)
        self._terms = taper * (raw + self.grand_variance[..., None])
        self.time = np.where(self.has_died, np.maximum(self._terms.sum(-1), 0), np.nan) / self._terms[..., 0]

    def variance_of_mean(self, n: np.ndarray) -> np.ndarray:
        """The variance of the average of n consecutive draws, (..., *n.shape); NaN if it cannot be known."""
        terms, length = self._terms, self._terms.shape[-1]
        last = np.minimum(n, length).astype(int) - 1
        variance = (terms.cumsum(-1)[..., last] - (terms * np.arange(length)).cumsum(-1)[..., last] / n) / n
        return np.where(np.logical_or.outer(self.has_died, n <= length), np.maximum(variance, 0), np.nan)
