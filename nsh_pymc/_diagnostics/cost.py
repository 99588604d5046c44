"""The n-draw cost of a result, measured from its draws."""

from collections.abc import Iterator, Mapping
from math import factorial
from typing import Any

import numpy as np
import xarray as xr

from nsh_pymc._arguments import whole
from nsh_pymc._diagnostics.correlation import Correlation
from nsh_pymc._diagnostics.draws import series, statistics
from nsh_pymc.theory._stationary import gaussian_moments

Moments = Mapping[str, tuple[Any, Any]]

_ENOUGH_WINDOWS = 50


def _weights(order: int) -> np.ndarray:
    return 1 / np.array([factorial(k) for k in range(1, order + 1)], float)


def window_cost(
    z: np.ndarray, n: int, order: int = 2, expected: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Bias and variance over the whole windows of n draws in standardised `z` (chain, draw, element).

    `expected` holds the target's E[z^k] for k = 1..order; by default a Gaussian's.
    """
    windows = z[:, : z.shape[1] // n * n].reshape(-1, n, z.shape[2])
    expected = np.array(gaussian_moments(0.0, 1.0, order)[1:]) if expected is None else expected
    errors = np.array([(windows**k).mean(1) - goal for k, goal in enumerate(expected, 1)])
    total = (errors**2).mean(1)
    variance = np.minimum(errors.var(1, ddof=min(len(windows) - 1, 1)), total)
    return _weights(order) @ (total - variance), _weights(order) @ variance


class Element:
    """One scalar of a result, in units of the target. `shape` holds draws that have the target's shape."""

    def __init__(self, x: np.ndarray, mean: float, sd: float, shape: np.ndarray, order: int) -> None:
        self._z, self._order = (x - mean) / sd, order
        if shape.size >= 100 and np.ptp(shape) > 0:
            unit = (shape - shape.mean()) / shape.std()
            moments = np.array([np.mean(unit**k) for k in range(1, 2 * order + 1)])
        else:
            moments = np.array(gaussian_moments(0.0, 1.0, 2 * order)[1:])
        self._expected = moments[:order]
        self.single_draw_cost = _weights(order) @ (moments[1::2] - self._expected**2)
        """The cost of one independent draw; n of them cost this over n."""

        powers = [self._z**k for k in range(1, order + 1)]
        self.powers = [Correlation(power) for power in powers]
        gaps = np.array([power.mean() for power in powers]) - self._expected
        self._biases = np.maximum(gaps**2 - np.nan_to_num([power.grand_variance for power in self.powers]), 0)

    def cost(self, n: int) -> tuple[float, float]:
        """Bias and variance: over the windows, unless they are few and the correlation is known."""
        chains, length = self._z.shape
        windows = chains * (length // n)
        if windows >= _ENOUGH_WINDOWS or (windows > 1 and not self.powers[0].has_died):
            bias, variance = window_cost(self._z[..., None], n, self._order, self._expected)
            return bias.item(), variance.item()
        variances = [power.variance_of_mean(np.array(n)) for power in self.powers]
        return _weights(self._order) @ self._biases, _weights(self._order) @ variances

    def draws_needed(self, excess: float) -> float:
        """The least n whose mean has a squared error of at most `excess` target variances."""
        length, allowed = self._z.shape[1], excess - self._biases[0]
        if allowed <= 0:
            return np.inf
        if not self.powers[0].has_died and self._z.size < 100:
            return np.nan
        n = np.append(np.arange(1, length + 1), np.ceil(length * 1.01 ** np.arange(1, 1200)).astype(int))
        enough = n[self.powers[0].variance_of_mean(n) <= allowed]
        return float(enough[0]) if enough.size else np.nan


def _known(name: str, variable: xr.DataArray, pair: Any) -> list[np.ndarray]:
    like = variable.isel(chain=0, draw=0, drop=True)
    try:
        mean, sd = (
            v.broadcast_like(like).reindex_like(like).transpose(*like.dims)
            if isinstance(v, xr.DataArray)
            else v
            for v in pair
        )
        mean, sd = (np.broadcast_to(np.asarray(v, float), like.shape).ravel() for v in (mean, sd))
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"moments[{name!r}] must be (mean, sd), each a number or of shape {like.shape}."
        ) from error
    if not (np.isfinite(mean + sd).all() and (sd > 0).all()):
        raise ValueError(f"moments[{name!r}] needs finite means and positive sds.")
    return [mean, sd]


def elements(tree: xr.DataTree, draws: xr.Dataset, moments: Moments | None, order: int) -> Iterator[Element]:
    """Every scalar of `draws`, in order.

    The target's moments are the user's; else those of the exact draws that come with some biased chains; else
    the chain's own, corrected for the shrinkage that its tuner recorded.
    """
    moments, order = moments or {}, whole("order", order)
    if unknown := set(moments) - set(tree["posterior"].data_vars):
        raise ValueError(f"moments names {sorted(unknown)}, but the posterior has {list(tree['posterior'])}.")
    reference = tree["reference_draws"].to_dataset() if "reference_draws" in tree.children else xr.Dataset()
    shrinkage = np.nan_to_num(np.mean(statistics(tree).get("variance_ratio", 1.0)), nan=1.0)
    for name, variable in draws.items():
        x = series(variable)
        shape = series(reference[name]) if name in reference else x
        mean, sd = shape.mean((0, 1)), shape.std((0, 1)) / np.sqrt(1.0 if name in reference else shrinkage)
        if name in moments:
            mean, sd = _known(str(name), variable, moments[str(name)])
        else:
            sd = np.where(np.ptp(shape, axis=(0, 1)) > 0, sd, np.nan)
        for i in range(x.shape[2]):
            yield Element(x[..., i], mean[i], sd[i], shape[..., i], order)
