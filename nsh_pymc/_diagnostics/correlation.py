"""Autocovariance that is neither capped nor blind to short chains."""

import numpy as np
from scipy.signal import fftconvolve


def autocovariance(x: np.ndarray) -> np.ndarray:
    """The mean product at each lag of `x` (chain, draw), about the mean of all chains.

    Chains that disagree therefore count as correlated, and many short chains serve as well as a few long
    ones.
    """
    centred, length = x - x.mean(), x.shape[1]
    products = fftconvolve(centred, centred[:, ::-1], axes=1)[:, length - 1 :]
    return products.mean(0) / np.arange(length, 0, -1)


def _reach(covariance: np.ndarray, total: int) -> int:
    """The lag by which correlation has died, by both Geyer's rule and Politis's.

    The first sees a faint, slow decay; the second sees the oscillation of a chain that is not reversible.
    """
    pairs = covariance[: len(covariance) // 2 * 2].reshape(-1, 2).sum(1)
    loud = np.abs(covariance) > 2 * np.sqrt(np.log10(total) / total) * covariance[0]
    quiet = np.convolve(loud, np.ones(5))[4:] == 0
    return int(max(2 * np.argmax(np.append(pairs <= 0, True)) - 1, np.argmax(np.append(quiet, True)) - 1))


class Correlation:
    """The correlation structure of one stationary series (chain, draw)."""

    def __init__(self, x: np.ndarray) -> None:
        raw, length = autocovariance(x), x.shape[1]
        reach = _reach(raw, x.size)
        self.lag1 = raw[1] / raw[0] if length > 1 else np.nan
        self.has_died = reach < length - 1 and x.size >= 100
        """Whether the chains are long enough to speak for lags beyond their length."""

        # A flat-topped taper: a sharp cut would leave more noise than an antithetic chain's whole variance.
        lags = np.arange(length)
        taper = np.clip(2 - lags / max(reach, 1), 0, 1)
        counts = taper * np.where(lags, 2, 1) * (1 - lags / length)
        # Centring took the variance of the grand mean from every lag.
        self.grand_variance = max(counts @ raw, 0) / (x.size - counts.sum() or np.nan)
        self._terms = taper * np.where(lags, 2, 1) * (raw + self.grand_variance)
        self.time = max(self._terms.sum(), 0) / self._terms[0] if self.has_died else np.nan

    def variance_of_mean(self, n: np.ndarray) -> np.ndarray:
        """The variance of the average of n consecutive draws, for each n; NaN where it cannot be known."""
        terms = self._terms
        last = np.minimum(n, len(terms)) - 1
        variance = (np.cumsum(terms)[last] - np.cumsum(terms * np.arange(len(terms)))[last] / n) / n
        return np.where(self.has_died | (n <= len(terms)), np.maximum(variance, 0), np.nan)
