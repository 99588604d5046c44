"""The linear fit of many effects' properties to a few global parameters."""

import numpy as np


@np.errstate(invalid="ignore", divide="ignore")
def regress(u: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Intercepts and slopes (term, column), with the slopes shrunk as by James and Stein (1961)."""
    centred_u, centred_y, (count, terms) = u - u.mean(0), y - y.mean(0), u.shape
    if count < 2 * terms + 2:
        return y.mean(0), np.zeros((terms, y.shape[1]))
    unit = np.where(np.ptp(u, axis=0) > 0, centred_u.std(0), np.inf)
    standard = centred_u / unit
    cross = standard.T @ centred_y
    slopes = np.linalg.pinv(standard.T @ standard, hermitian=True) @ cross
    explained = (slopes * cross).sum(0)
    noise = ((centred_y**2).sum(0) - explained) / (count - terms - 1)
    slopes *= np.nan_to_num(np.clip(1 - terms * noise / explained, 0, 1)) / unit[:, None]
    return y.mean(0) - u.mean(0) @ slopes, slopes
