"""The choice of a transport's nonlinear layers."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import numpy as np

from nsh_pymc._transport import comparison, dependence, message, ridge, scanned, warp
from nsh_pymc._transport.proposal import AUTOCORRELATION, Evaluable, Proposal, View
from nsh_pymc._transport.transport import Draws, Transport


class Kind(NamedTuple):
    """`propose` is asked again after each success, up to `most` times."""

    propose: Callable[[View], Iterator[Proposal]]
    most: int


LEVELS = Kind(message.propose, 8)
"""It comes from the graph, and is tried even where the draws are few or look Gaussian."""

KINDS = [Kind(ridge.propose, 1), Kind(scanned.propose, 1), Kind(dependence.propose, 3), Kind(warp.propose, 1)]
"""Those that are learnt from draws, in order from the model's coordinates to the white ones."""


def _loss(draws: Draws) -> float:
    """The KL divergence from the target to the best Gaussian in these coordinates, up to a constant."""
    x = draws.moving - draws.moving.mean(0)
    sd = np.sqrt(np.einsum("ni,ni->i", x, x) / len(x))
    loss = np.log(sd).sum() + draws.logp.mean()
    if len(x) > 2 * AUTOCORRELATION * x.shape[1]:  # Otherwise chance would swamp the correlations.
        x /= sd
        loss += np.linalg.slogdet(x.T @ x / len(x))[1] / 2
    return float(loss) if np.isfinite(loss + draws.gradient.sum()) else np.inf


def _has_mixed(draws: Draws) -> bool:
    """Whether most coordinates move enough between draws for a likelihood to mean anything."""
    x = draws.moving
    return bool(np.median(np.mean(np.diff(x, axis=0) ** 2, axis=0) / x.var(0)) > 2 / AUTOCORRELATION)


def _proposals(kind: Kind, view: View) -> Iterator[Proposal]:
    """Draws that cannot determine a layer, such as those of a chain that has stuck, propose none."""
    with suppress(np.linalg.LinAlgError):
        yield from kind.propose(view)


def _extended(view: View, kinds: Sequence[Kind]) -> View:
    """Add layers one by one, each only if it lowers the loss on new draws.

    That is estimated by Akaike's (1974) correction, which is leave-one-out validation at no extra cost.
    """
    posterior, loss = view.posterior, None
    for kind in kinds:
        for _ in range(kind.most):
            best, most_gain = None, posterior.options.layers.least_gain
            for layers, parameters, is_judged in _proposals(kind, view):
                loss = _loss(view.draws) if loss is None else loss
                white = Transport(layers).whiten(view.draws)
                new_loss = _loss(white)
                gain = loss - new_loss - parameters * AUTOCORRELATION / len(white.x)
                if is_judged and np.isfinite(gain) and not _has_mixed(white):
                    return View(posterior, Transport(view.transport + layers), white)
                if gain > most_gain:
                    best = (View(posterior, Transport(view.transport + layers), white), new_loss)
                    most_gain = gain
            if best is None:
                break
            view, loss = best
    return view


def structural(posterior: Evaluable, draws: Draws, may_be_sparse: bool = False) -> View:
    """The layers that standardise the effects, for these draws of the model."""
    view = _extended(View(posterior, Transport(), draws), [LEVELS])
    return comparison.cheapest(view, draws, partial(_extended, kinds=[LEVELS])) if may_be_sparse else view


def learnt(view: View) -> View:
    """With those that the view's draws show to be worth adding."""
    return _extended(view, KINDS)
