"""Moments of n-draw averages of a stationary Gaussian chain with autocorrelation ``coupling ** lag``."""

from math import comb, factorial

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import hyp1f1


def mean_correlation(r: ArrayLike, n: ArrayLike) -> np.ndarray:
    """G(r) = sum over i, j of r^|i-j| / n²: the variance of an n-draw mean over that of one draw."""
    r, n = np.asarray(r, float), np.asarray(n, float)
    with np.errstate(all="ignore"):
        t = -np.log(np.abs(r))
        decay = -np.expm1(-n * t)
        remainder = np.where((r < 0) & (n % 2 == 1), 2 - decay, decay)  # 1 - r^n
        direct = ((1 - r) * (1 + r) - 2 * r * remainder / n) / (n * (1 - r) ** 2)
        # Near 1 that cancels. In terms of t it is a sum of positive terms.
        u = np.where(t > 0, n * t, 0)
        slow = np.where(u < 1, hyp1f1(1, 3, -np.minimum(u, 1)), 2 * (1 - decay / u) / u)
        near_one = (t / (3 * n) * (1 + t**2 / 20 + t**4 / 840) + slow) / (1 + t**2 / 24 + t**4 / 1920) ** 2
    return np.where(r > 0.99, near_one, direct)


def gaussian_moments(mean: ArrayLike, variance: ArrayLike, order: int) -> list[np.ndarray]:
    """E[x^k] for k = 0..order."""
    mean, variance = np.broadcast_arrays(np.asarray(mean, float), np.asarray(variance, float))
    moments = [np.ones_like(mean), mean]
    for k in range(2, order + 1):
        moments.append(mean * moments[-1] + (k - 1) * variance * moments[-2])
    return moments


def stationary_terms(
    coupling: ArrayLike, mean: ArrayLike, variance: ArrayLike, n: ArrayLike, order: int
) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """Expectation and variance of the n-draw average of x^k, k = 1..order, where x ~ N(mean, variance)."""
    moments = gaussian_moments(mean, variance, order)
    shared = [
        float(factorial(r)) * np.power(variance, r) * mean_correlation(np.power(coupling, r), n)
        for r in range(1, order + 1)
    ]
    return moments[1:], [
        sum(
            ((float(comb(k, r)) * moments[k - r]) ** 2 * shared[r - 1] for r in range(1, k + 1)), np.zeros(())
        )
        for k in range(1, order + 1)
    ]
