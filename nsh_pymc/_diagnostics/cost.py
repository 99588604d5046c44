"""The n-draw cost of a result, measured from its draws."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate, repeat
from math import factorial
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from nsh_pymc._arguments import whole
from nsh_pymc._diagnostics.bias import biases
from nsh_pymc._diagnostics.correlation import ENOUGH_DRAWS, Correlation
from nsh_pymc._diagnostics.draws import Coords, blocks, group, real, select, series, statistics, width
from nsh_pymc.theory._stationary import gaussian_moments

Moments = Mapping[str, tuple[ArrayLike, ArrayLike]]

_ENOUGH_WINDOWS = 50
_HIGHEST_ORDER = 20  # A Gaussian's cost at this order already rests on draws six sds out, which no run holds.
_BEYOND = 1.01 ** np.arange(1, 1200)  # The multiples of a chain's length at which larger budgets are tried.


def check_order(order: int) -> None:
    if whole("order", order) > _HIGHEST_ORDER:
        raise ValueError(
            f"order must be at most {_HIGHEST_ORDER}, but is {order}: draws cannot measure such moments. "
            "The default, 2, scores the mean and the variance."
        )


def _weights(order: int) -> np.ndarray:
    return 1 / np.array([factorial(k) for k in range(1, order + 1)], float)


def _powers(z: np.ndarray, order: int) -> Iterator[np.ndarray]:
    """z^k for k = 1..order. Products are far quicker than `**`."""
    return accumulate(repeat(z, order), np.multiply)


def window_cost(
    z: np.ndarray, n: int, order: int = 2, expected: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Bias and variance over the whole windows of n draws in standardised `z` (chain, draw, element).

    `expected` holds the target's E[z^k] for k = 1..order, (order) or (order, element); by default a
    Gaussian's.
    """
    windows = z[:, : z.shape[1] // n * n].reshape(-1, n, z.shape[2])
    expected = np.array(gaussian_moments(0.0, 1.0, order)[1:]) if expected is None else expected
    errors = np.array([power.mean(1) - expected[k] for k, power in enumerate(_powers(windows, order))])
    return bias_and_variance(errors)


def bias_and_variance(errors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The two parts of the cost, from the `errors` (order, window, element) in estimates of z^k."""
    order, windows, _ = errors.shape
    total = (errors**2).mean(1)
    variance = np.minimum(errors.var(1, ddof=min(windows - 1, 1)), total)
    return _weights(order) @ (total - variance), _weights(order) @ variance


def _standard_moments(x: np.ndarray, order: int) -> np.ndarray:
    """(order, element), for `x` (element, chain, draw). A Gaussian's stand in where the draws cannot tell."""
    x = x.reshape(len(x), -1)
    unit = (x - x.mean(1, keepdims=True)) / x.std(1, keepdims=True)
    measured = (np.ptp(x, axis=1) > 0) & (x.shape[1] >= ENOUGH_DRAWS)
    gaussian = np.array(gaussian_moments(0.0, 1.0, order)[1:])
    return np.where(measured, [power.mean(1) for power in _powers(unit, order)], gaussian[:, None])


class Elements:
    """Some scalars of a variable, as `z` (element, chain, draw) in units of the target.

    `expected` holds the target's E[z^k], (2 order, element). If its sd is a guess, `sees_bias` is false.
    """

    def __init__(self, z: np.ndarray, expected: np.ndarray, sees_bias: bool) -> None:
        order = len(expected) // 2
        self._z, self._order, self._expected = z, order, expected[:order]
        self.sees_bias = np.full(len(z), sees_bias)
        self.single_draw_cost = _weights(order) @ (expected[1::2] - self._expected**2)
        """The cost of one independent draw; n of them cost this over n."""

        self.powers = [Correlation(power) for power in _powers(z, order)]
        gaps = np.array([power.mean((1, 2)) for power in _powers(z, order)]) - self._expected
        self._biases = np.maximum(gaps**2 - np.nan_to_num([power.grand_variance for power in self.powers]), 0)

    def cost(self, n: int) -> tuple[np.ndarray, np.ndarray]:
        """Bias and variance: over the windows, unless they are few and the correlation is known."""
        _, chains, length = self._z.shape
        windows, weights = chains * (length // n), _weights(self._order)
        variances = [power.variance_of_mean(np.array(n, float)) for power in self.powers]
        parts = np.array([weights @ self._biases, weights @ variances])
        windowed = (windows >= _ENOUGH_WINDOWS) | ((windows > 1) & ~self.powers[0].has_died)
        if windowed.any():
            z = np.moveaxis(self._z, 0, 2)
            parts = np.where(windowed, window_cost(z, n, self._order, self._expected), parts)
        return np.where(self.sees_bias, parts[0], np.nan), parts[1]

    def draws_needed(self, excesses: Sequence[float]) -> np.ndarray:
        """The least n, (excess, element), whose mean has a squared error of so many target variances."""
        _, chains, length = self._z.shape
        allowed = np.subtract.outer(excesses, self._biases[0])
        n = np.append(np.arange(1, length + 1), np.ceil(length * _BEYOND))
        enough = self.powers[0].variance_of_mean(n) <= allowed[..., None]
        least = np.where(enough.any(-1) & (chains * length >= ENOUGH_DRAWS), n[enough.argmax(-1)], np.nan)
        return np.where(allowed <= 0, np.inf, least)


def known_moments(name: str, variable: xr.DataArray, pair: Any, coords: Coords) -> np.ndarray:
    """The user's mean and sd, which describe the whole `variable`, for the elements that `coords` selects."""
    like = real(variable.isel(chain=[0], draw=[0])).isel(chain=0, draw=0, drop=True)
    try:
        mean, sd = (
            v.broadcast_like(like).reindex_like(like).transpose(*like.dims)
            if isinstance(v, xr.DataArray)
            else v
            for v in pair
        )
        if np.iscomplexobj(mean):
            mean = np.stack([np.real(mean), np.imag(mean)], axis=-1)
        mean, sd = (like.copy(data=np.broadcast_to(np.asarray(v, float), like.shape)) for v in (mean, sd))
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"moments[{name!r}] must be (mean, sd), each a number or of shape {like.shape}."
        ) from error
    known = np.array([select(v.to_dataset(name=name), coords)[name].values.ravel() for v in (mean, sd)])
    if not (np.isfinite(known).all() and (known[1] > 0).all()):
        raise ValueError(f"moments[{name!r}] needs finite means and positive sds.")
    return known


def _block(x: np.ndarray, part: slice) -> np.ndarray:
    return np.ascontiguousarray(np.moveaxis(x[..., part], 2, 0))


def elements(
    tree: xr.DataTree, draws: xr.Dataset, moments: Moments | None, order: int, coords: Coords | None = None
) -> Iterator[Elements]:
    """Every scalar of `draws`, in order and in blocks. `coords` is the selection that gave `draws`.

    The target's moments are the user's; else those of the exact draws that come with some biased chains; else
    the chain's own, corrected for the shrinkage that its tuner recorded.
    """
    check_order(order)
    moments, coords, everything = moments or {}, coords or {}, group(tree, "posterior")
    if unknown := set(moments) - set(everything):
        raise ValueError(f"moments names {sorted(unknown)}, but the posterior has {list(everything)}.")
    given = {
        name: known_moments(name, everything[name], moments[name], coords)
        for name in moments
        if name in draws
    }
    reference = group(tree, "reference_draws")
    within = {dim: labels for dim, labels in coords.items() if dim not in ("chain", "draw")}
    for name, bias in biases(statistics(tree), draws).items():
        x = exact = series(draws[name])
        ratio = 1.0 if name in reference or name in given else bias.variance_ratio
        if name in reference:
            exact = series(select(real(reference[name]).to_dataset(), within)[name])
        for part in blocks(width(draws[name]), x.shape[0] * x.shape[1] + len(_BEYOND)):
            shape = _block(exact, part)
            if name in given:
                mean, sd = given[str(name)][:, part]
            else:
                mean, sd = shape.mean((1, 2)), shape.std((1, 2)) / np.sqrt(np.nan_to_num(ratio, nan=1.0))
                sd = np.where((np.ptp(shape, axis=(1, 2)) > 0) & np.isfinite(sd), sd, np.nan)
            z = (_block(x, part) - mean[:, None, None]) / sd[:, None, None]
            yield Elements(z, _standard_moments(shape, 2 * order), sees_bias=not np.isnan(ratio))
