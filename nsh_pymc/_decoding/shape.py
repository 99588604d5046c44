"""The shape of each output's marginal law, by which a decoded mean and sd give probabilities."""

import numpy as np
from scipy.special import ndtr

NORMAL_SCORES = np.linspace(-3, 3, 25)
"""Where the quantiles are kept. Interpolation between them is exact for a Gaussian."""


@np.errstate(all="ignore")
def standard_quantiles(x: np.ndarray, m: np.ndarray, v: np.ndarray) -> np.ndarray:
    """(score, column), in sds from the mean, from draws `x` (draw, column) and what a decoder made of them.

    The decoder knows the mean and the variance far better than the draws do. So the draws are weighted to
    match those, by linear calibration (Deville and Särndal 1992), which takes nearly half of the noise out
    of the central quantiles. A column that was not decoded, or that has atoms, gets NaN.
    """
    z = (x - m.mean(0)) / np.sqrt(m.var(0) + v.mean(0))
    shape, is_known = np.full((len(NORMAL_SCORES), z.shape[1]), np.nan), np.isfinite(z**4).all(0)
    z = z[:, is_known].T
    moments = np.stack([z, z**2 - 1], axis=1)  # (column, 2, draw), whose true means are 0.
    centred = moments - (excess := moments.mean(2, keepdims=True))
    weights = 1 - (excess.mT @ np.linalg.pinv(centred @ centred.mT / len(x)) @ centred)[:, 0]
    if is_known.any():
        shape[:, is_known] = np.quantile(
            z, ndtr(NORMAL_SCORES), axis=1, weights=np.maximum(weights, 0), method="inverted_cdf"
        )
    # A chain's repeats tie only neighbouring quantiles, far out. An atom ties those of a whole sd.
    return np.where((shape[4:] > shape[:-4]).all(0), shape, np.nan)
