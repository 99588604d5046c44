"""Fitting the affine layer, by the Fisher divergence, as nutpie does."""

import numpy as np

from nsh_pymc._transport.affine import Affine, affine

HELD_OUT = 0.25
"""The share of the draws on which a fit is judged."""

EARLY_WIDENING, WIDENING, WALLED_WIDENING = 10.0, 2.0, 1.0
"""How far gradients may widen a fit beyond its draws: much before these have mixed, and not at a wall."""

_ALWAYS_DENSE = 32  # Up to this many coordinates, a dense fit costs less than the call of a density.
_LOW_RANK = 32  # The rank that "low_rank" allows, and the first that "auto" tries.
_NEGLIGIBLE_DIVERGENCE = 0.05  # Less than this adds no leapfrog step.
# The time of a leapfrog step for each coordinate, and for each number of the basis, in numbers of data read.
STEP_WORK, BASIS_WORK = 10.0, 0.4
_RIDGE = 1e-9  # Relative to the draws' size. It bounds the ratio of a fit's widths.
_SHIFT_SHARE = 0.25  # A fit's mean leaves the draws' by at most this share of the `widening`.


def _balance(x_variance: np.ndarray, gradient_variance: np.ndarray, widening: float) -> np.ndarray:
    """The scale at which draws and gradients have equal spread, at most `widening` times the draws' sd."""
    return np.fmin((x_variance / gradient_variance) ** 0.25, widening * np.sqrt(x_variance))


def _main_axes(rows: np.ndarray, count: int) -> np.ndarray:
    """Orthonormal columns (d, count), from the smaller of the two Gram matrices."""
    if len(rows) > rows.shape[1]:
        return np.linalg.eigh(rows.T @ rows)[1][:, -count:]
    return np.linalg.qr(rows.T @ np.linalg.eigh(rows @ rows.T)[1][:, : -count - 1 : -1])[0]


def _directions(x: np.ndarray, gradient: np.ndarray, most: int) -> np.ndarray:
    """Orthonormal eigenvectors of the geometric mean of cov(x) and the inverse of cov(gradient).

    That matrix is the covariance of a Gaussian target, however few or poorly mixed the draws, once they span
    the space. It is found from triangular factors, which keeps the precision that forming covariances would
    lose. Where fewer directions are wanted, or the draws are too few, they are sought among the main axes of
    x + gradient, which would be zero if the scales alone were right.
    """
    d = x.shape[1]
    most = min(most, d if len(x) > d else (len(x) + 1) // 2)
    span = _main_axes(x + gradient, most) if most < d else None
    if span is not None:
        x, gradient = x @ span, gradient @ span
    ridge = _RIDGE * np.abs(x).mean() * np.eye(most)
    x_root, gradient_root = (np.linalg.qr(np.vstack([rows, ridge]), mode="r") for rows in (x, gradient))
    _, singular, right = np.linalg.svd(gradient_root @ x_root.T)
    vectors = np.linalg.svd(x_root.T @ right.T / np.sqrt(np.maximum(singular, _RIDGE**3 * singular[0])))[0]
    return (vectors if span is None else span @ vectors).T


def _paying_directions(x: np.ndarray, gradient: np.ndarray, work: int, most: int) -> np.ndarray:
    """The directions that save more leapfrog steps than they cost to apply, judged on held-out draws.

    Steps are taken to grow as the root of the remaining Fisher divergence, and the time of one step as the
    size of the model, `work`, plus the arithmetic of the fit.
    """
    d, split = x.shape[1], int(len(x) * (1 - HELD_OUT))
    divergence = (x + gradient)[split:].var(0).sum()
    if divergence < _NEGLIGIBLE_DIVERGENCE:
        return np.zeros((0, d))
    basis = _directions(x[:split] - x[:split].mean(0), gradient[:split] - gradient[:split].mean(0), most)
    gain = ((x[split:] @ basis.T).std(0) - (gradient[split:] @ basis.T).std(0)) ** 2
    order = np.argsort(-gain)
    remaining = np.maximum(divergence - np.append(0, np.cumsum(gain[order])), 0)
    time = work + d * (STEP_WORK + BASIS_WORK * np.arange(len(remaining)))
    return basis[order[: np.argmin(np.sqrt(1 + remaining) * time)]]


def from_gradients(
    x: np.ndarray, gradient: np.ndarray, previous: Affine, kind: str, work: int, widening: float
) -> Affine:
    """Fit draws and their gradients, both (draw, d). `kind` is a value of `precondition`.

    Gradients can promise a width that the draws have not shown: rightly before the chain has mixed, wrongly
    at a hard boundary. `widening` bounds the fit's widths, and the move of its mean, in sds of the draws.
    """
    mean, mean_gradient, d = x.mean(0), gradient.mean(0), x.shape[1]
    x, gradient = x - mean, gradient - mean_gradient
    variance = _mean_square(x)
    dense = kind == "dense" or (kind == "auto" and d <= _ALWAYS_DENSE)
    if dense or kind == "diagonal" or not 0 < 2 * len(previous.stretch) <= d:
        scale = _balance(variance, _mean_square(gradient), widening)
    else:  # A shared factor would widen every scale, which no low rank can undo: first take out those known.
        white = previous.stretched(x / previous.scale, -1), previous.stretched(gradient * previous.scale, 1)
        scale = previous.scale * _balance(_mean_square(white[0]), _mean_square(white[1]), widening)
    usable = np.isfinite(scale) & (scale > 0)
    fit = affine(mean, np.where(usable, scale, previous.scale))
    if kind != "diagonal" and usable.all():
        x, gradient = x / scale, gradient * scale
        basis = _directions(x, gradient, d) if dense else _paying_directions(x, gradient, work, _LOW_RANK)
        if kind == "auto" and not dense and len(basis) == _LOW_RANK:
            basis = _paying_directions(x, gradient, work, d)
        stretch = _balance(_mean_square(x @ basis.T), _mean_square(gradient @ basis.T), widening)
        spanned = stretch > _RIDGE**1.5
        fit = affine(mean, scale, basis[spanned], stretch[spanned])
    shift = np.nan_to_num(fit.scale * fit.stretched(mean_gradient * fit.scale, 2))
    excess = np.nanmax(np.abs(shift) / (_SHIFT_SHARE * widening * np.sqrt(variance)), initial=1)
    return fit._replace(mean=mean + shift / excess)


def _mean_square(rows: np.ndarray) -> np.ndarray:
    return np.einsum("ni,ni->i", rows, rows) / len(rows)


def from_draws(x: np.ndarray, previous: Affine, kind: str) -> Affine:
    """Fit draws alone, shrunk toward the previous fit by as much as the chain has failed to move."""
    d = x.shape[1]
    z = previous.to_white(x)
    centred = z - z.mean(0)
    independent = (np.diff(z, axis=0) ** 2).sum() / (2 * centred.var(0).sum() + np.finfo(float).tiny)
    weight = independent / (independent + d)
    root = np.vstack([np.sqrt(weight / len(x)) * centred, np.sqrt(1 - weight) * np.eye(d)])
    root = previous.scale * previous.stretched(root, 1)
    scale = np.linalg.norm(root, axis=0)
    _, stretch, basis = np.linalg.svd(root / scale, full_matrices=False)
    kept = np.argsort(-np.abs(np.log(stretch)))[: {"diagonal": 0, "low_rank": _LOW_RANK}.get(kind, d)]
    return affine(x.mean(0), scale, basis[kept], stretch[kept])
