"""From pilot draws to a transport, and how far the target then is from a standard Gaussian."""

from functools import partial

import numpy as np

from nsh_pymc._posterior.posterior import Posterior
from nsh_pymc._transport import forms, selection
from nsh_pymc._transport.affine import Affine, affine
from nsh_pymc._transport.affine_fit import from_draws, from_gradients
from nsh_pymc._transport.mixture import Mixture, mixture
from nsh_pymc._transport.proposal import View
from nsh_pymc._transport.sparse.sparsity import spread
from nsh_pymc._transport.transport import Draws, Transport

_TRUSTED_LAPLACE = 0.5  # Below this misfit, the curvature at a mode can beat a covariance from draws alone.
# The weight that is shared evenly. A component that the chains happened to miss would otherwise lose its own
# mode to a neighbour, whose chains cannot jump out of it.
_LEAST_WEIGHT = 0.2
_DRAWS_TO_REFIT = 10  # A component is refitted from no fewer draws than this, and two for each coordinate.


def misfit(white: Draws, paired: bool = False) -> float:
    """The sd of the log ratio of the target to a standard Gaussian: 0 if it is one, in each component.

    If `paired`, only the two rows of a pair share a normalising constant.
    """
    ratio = white.logp + np.einsum("ni,ni->n", white.moving, white.moving) / 2
    if paired:
        spread = np.std(ratio[::2] - ratio[1::2]) / np.sqrt(2)
    else:
        labels = white.x[:, -1].astype(int)
        spread = np.std(ratio - (np.bincount(labels, ratio) / np.maximum(np.bincount(labels), 1))[labels])
    return float(spread) if np.isfinite(spread) else np.inf


def fit_affine(posterior: Posterior, draws: Draws, previous: Affine, kind: str, widening: float) -> Affine:
    if posterior.has_gradient:
        return from_gradients(draws.moving, draws.gradient, previous, kind, posterior.work, widening)
    fit = from_draws(draws.moving, previous, kind)
    old, new = (misfit(Transport([candidate]).whiten(draws)) for candidate in (previous, fit))
    return previous if kind == "auto" and old < min(new, _TRUSTED_LAPLACE) else fit


def _cross_entropy(x: np.ndarray, fit: Affine) -> float:
    """Minus the mean log density of a Gaussian at draws (draw, d), up to a constant."""
    return float(np.mean(fit.to_white(x) ** 2) * x.shape[1] / 2 + fit.log_volume)


def _refit_mixture(posterior: Posterior, old: Mixture, draws: Draws, kind: str, widening: float) -> Mixture:
    """One step of stochastic EM (Celeux and Diebolt 1985): the chains have drawn the labels."""
    white, fits, labels = Transport([old]).whiten(draws), old.components(), draws.x[:, -1].astype(int)
    counts = np.bincount(labels, minlength=len(fits))
    for k in np.flatnonzero(counts > _DRAWS_TO_REFIT + 2 * posterior.d):
        own, fit = white.rows(labels == k), fits[k]
        # A component's target is the density times its responsibility, which the white gradient includes.
        gradient = fit.stretched(own.gradient, -1) / fit.scale
        own = Draws(draws.x[labels == k], gradient, own.logp)
        new = fit_affine(posterior, own, fit, kind, widening)
        # A narrower component cuts a steep hole in this one, and a few gradients there would shrink the fit.
        fits[k] = min(new, fit, key=partial(_cross_entropy, own.moving)) if kind == "auto" else new
    return mixture(fits, counts + _LEAST_WEIGHT * len(labels) / len(fits))


def is_structural(transport: Transport) -> bool:
    return all(forms.is_structural(layer) or isinstance(layer, Affine) for layer in transport)


def _form(transport: Transport) -> list[type]:
    return [type(layer) for layer in transport if forms.is_sparse(Transport([layer]))]


def is_dear(posterior: Posterior, transport: Transport) -> bool:
    """Whether a leapfrog step takes so long that warm-up should be sparing with them."""
    options = posterior.options.warmup
    return options.frugality and forms.work(posterior, transport) > options.cheap_work


def _select(posterior: Posterior, pilot: Draws, old: Transport, layers: str, may_be_sparse: bool) -> View:
    if layers == "learnt":
        kept = Transport(old[: max(k + 1 for k, layer in enumerate(old) if forms.is_structural(layer))])
        return selection.learnt(View(posterior, kept, kept.whiten(pilot)))
    view = selection.structural(posterior, pilot, may_be_sparse)
    return view if layers == "structural" else selection.learnt(view)


def refit(
    posterior: Posterior,
    pilot: Draws,
    old: Transport,
    widening: float,
    kind: str = "auto",
    layers: str = "keep",
    may_be_sparse: bool = False,
) -> tuple[Transport, Draws]:
    """A new transport, and the pilot in its white coordinates.

    `layers` says which nonlinear ones to choose afresh: "all", the "structural" ones, the "learnt" ones that
    follow those, or none ("keep"). Those under a mixture are always kept, since its components lie in their
    coordinates.
    """
    if not posterior.d:
        return old, pilot
    last, outer = old[-1], Transport(old[:-1])
    draws = outer.whiten(pilot)
    if isinstance(last, Mixture):
        last = _refit_mixture(posterior, last, draws, kind, widening)
    else:
        assert isinstance(last, Affine)
        if layers != "keep":
            before, (_, outer, draws) = draws.moving, _select(posterior, pilot, old, layers, may_be_sparse)
            if _form(old) != _form(outer):
                last = affine(draws.moving.mean(0), spread(draws.moving))
            elif len(old) > 1 or outer:  # Carry the old fit over to the new coordinates.
                ratio = draws.moving.std(0) / before.std(0)
                last = last.rescaled(np.where(ratio > 0, ratio, 1))._replace(mean=draws.moving.mean(0))
        last = fit_affine(posterior, draws, last, kind, widening)
    return outer.then(last), Transport([last]).whiten(draws)
