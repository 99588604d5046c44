"""Gaussian fits, which serve as the preconditioner and as the linear-Gaussian chain's reference."""

import numpy as np

from nsh_pymc._adaptation.kernels.state import Fit

_ALWAYS_DENSE = 32
_LOW_RANK = 32


def diagonal(mean: np.ndarray, scale: np.ndarray) -> Fit:
    return Fit(np.array(mean), np.array(scale), np.zeros((0, len(mean))), np.zeros(0))


def _stretched(fit: Fit, rows: np.ndarray, power: int) -> np.ndarray:
    return rows + (rows @ fit.basis.T * (fit.stretch**power - 1)) @ fit.basis


def whiten(fit: Fit, x: np.ndarray) -> np.ndarray:
    return _stretched(fit, (x - fit.mean) / fit.scale, -1)


def whiten_gradient(fit: Fit, gradient: np.ndarray) -> np.ndarray:
    return _stretched(fit, gradient * fit.scale, 1)


def colour(fit: Fit, z: np.ndarray) -> np.ndarray:
    return fit.mean + fit.scale * _stretched(fit, z, 1)


def times_covariance(fit: Fit, rows: np.ndarray) -> np.ndarray:
    return fit.scale * _stretched(fit, rows * fit.scale, 2)


def marginal_sd(fit: Fit) -> np.ndarray:
    return fit.scale * np.sqrt(np.maximum(1 + (fit.stretch**2 - 1) @ fit.basis**2, 1e-16))


def log_volume(fit: Fit) -> float:
    return float(np.log(fit.scale).sum() + np.log(fit.stretch).sum())


def misfit(fit: Fit, x: np.ndarray, logp: np.ndarray, paired: bool = False) -> float:
    """The sd of the log ratio of target to fit over the draws: 0 if the target is this Gaussian.

    If `paired`, only the two rows of a pair share a normalising constant.
    """
    ratio = logp + (whiten(fit, x) ** 2).sum(1) / 2
    spread = np.std(ratio[::2] - ratio[1::2]) / np.sqrt(2) if paired else np.std(ratio)
    return float(np.nan_to_num(spread, nan=np.inf))


def _balance(x_variance: np.ndarray, gradient_variance: np.ndarray, reach: float) -> np.ndarray:
    """The scale at which draws and gradients have equal spread, at most `reach` times the draws' sd."""
    return np.fmin((x_variance / gradient_variance) ** 0.25, reach * np.sqrt(x_variance))


def _directions(x: np.ndarray, gradient: np.ndarray) -> np.ndarray:
    """Orthonormal eigenvectors of the geometric mean of cov(x) and the inverse of cov(gradient).

    That matrix is the covariance of a Gaussian target, however few or poorly mixed the draws, once they span
    the space. It is found from triangular factors, which keeps the precision that forming covariances would
    lose. Draws too few to span the space are first projected on the main axes of x + gradient, which would be
    zero if the scales alone were right.
    """
    span = None
    if len(x) <= x.shape[1]:
        span = np.linalg.svd(x + gradient, full_matrices=False)[2][: (len(x) + 1) // 2].T
        x, gradient = x @ span, gradient @ span
    ridge = 1e-9 * np.abs(x).mean() * np.eye(x.shape[1])
    x_root, gradient_root = (np.linalg.qr(np.vstack([rows, ridge]), mode="r") for rows in (x, gradient))
    _, singular, right = np.linalg.svd(gradient_root @ x_root.T)
    vectors = np.linalg.svd(x_root.T @ right.T / np.sqrt(np.maximum(singular, 1e-30 * singular[0])))[0]
    return np.ascontiguousarray((vectors if span is None else span @ vectors).T)


def _paying_directions(x: np.ndarray, gradient: np.ndarray, work: int, most: int) -> np.ndarray:
    """The directions that save more leapfrog steps than they cost to apply, judged on held-out draws.

    Steps are taken to grow as the root of the remaining Fisher divergence, and the time of one step as the
    size of the model, `work`, plus the arithmetic of the fit.
    """
    d, split = x.shape[1], 3 * len(x) // 4
    divergence = (x + gradient)[split:].var(0).sum()
    if divergence < 0.05:
        return np.zeros((0, d))
    basis = _directions(x[:split] - x[:split].mean(0), gradient[:split] - gradient[:split].mean(0))
    gain = ((x[split:] @ basis.T).std(0) - (gradient[split:] @ basis.T).std(0)) ** 2
    order = np.argsort(-gain)[:most]
    remaining = np.maximum(divergence - np.append(0, np.cumsum(gain[order])), 0)
    time = work + 10 * d + 0.4 * d * np.arange(len(remaining))
    return basis[order[: np.argmin(np.sqrt(1 + remaining) * time)]]


def from_gradients(
    x: np.ndarray, gradient: np.ndarray, previous: Fit, kind: str, work: int, reach: float
) -> Fit:
    """Fit draws and their gradients, both (draw, d), by minimising the Fisher divergence.

    Gradients can promise a width that the draws have not shown: rightly before the chain has mixed, wrongly
    at a hard boundary. `reach` bounds the fit's widths, and the move of its mean, in sds of the draws.
    """
    mean, sd, d = x.mean(0), x.std(0), x.shape[1]
    dense = kind == "dense" or (kind == "auto" and d <= _ALWAYS_DENSE)
    if dense or kind == "diagonal" or 2 * len(previous.stretch) > d:
        scale = _balance(sd**2, gradient.var(0), reach)
    else:  # A shared factor would widen every scale, which no low rank can undo: first take out those known.
        variances = whiten(previous, x).var(0), whiten_gradient(previous, gradient).var(0)
        scale = previous.scale * _balance(*variances, reach)
    usable = np.isfinite(scale) & (scale > 0)
    fit = diagonal(mean, np.where(usable, scale, previous.scale))
    if kind != "diagonal" and usable.all():
        x, force = (x - mean) / scale, (gradient - gradient.mean(0)) * scale
        if dense:
            basis = _directions(x, force)
        else:
            basis = _paying_directions(x, force, work, _LOW_RANK if kind == "low_rank" else d)
        stretch = _balance((x @ basis.T).var(0), (force @ basis.T).var(0), reach)
        spanned = stretch > 1e-12
        fit = fit._replace(basis=basis[spanned], stretch=stretch[spanned])
    shift = np.nan_to_num(times_covariance(fit, gradient.mean(0)))
    return fit._replace(mean=mean + shift / max(1, np.nanmax(np.abs(shift) / (reach / 4 * sd), initial=0)))


def from_draws(x: np.ndarray, previous: Fit, kind: str) -> Fit:
    """Fit draws alone, shrunk toward the previous fit by as much as the chain has failed to move."""
    d = x.shape[1]
    z = whiten(previous, x)
    centred = z - z.mean(0)
    independent = (np.diff(z, axis=0) ** 2).sum() / (2 * centred.var(0).sum() + 1e-300)
    weight = independent / (independent + d)
    root = np.vstack([np.sqrt(weight / len(x)) * centred, np.sqrt(1 - weight) * np.eye(d)])
    root = previous.scale * _stretched(previous, root, 1)
    scale = np.linalg.norm(root, axis=0)
    _, stretch, basis = np.linalg.svd(root / scale, full_matrices=False)
    kept = np.argsort(-np.abs(np.log(stretch)))[: {"diagonal": 0, "low_rank": _LOW_RANK}.get(kind, d)]
    return Fit(x.mean(0), scale, basis[kept], stretch[kept])
