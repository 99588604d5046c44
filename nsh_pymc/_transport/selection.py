"""The choice of a transport's nonlinear layers."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import numpy as np

from nsh_pymc._transport import dependence, forms, message, ridge, warp
from nsh_pymc._transport.proposal import AUTOCORRELATION, Comparison, Evaluable, Proposal, View
from nsh_pymc._transport.transport import Draws, Transport

_WORTH_TRYING = 6e4  # The work of a draw that a sparse form could save, below which its fit takes longer.
_FITTING_STEPS = 3.0  # What the evaluations in its fits add to each draw.
# A sparse form may cost this much more, since a short pilot hides how slowly the parameters move without one,
_SPARSE_ADVANTAGE, _EXACT_ADVANTAGE = 2.0, 3.0  # or this much, if it alone holds in a neck that no pilot saw.
_UNSETTLED_STEPS = 50  # If the first winner needs more, the chains may be on their way, and no form is out.
_OUTCLASSED = 2.0  # A ratio of costs that is beyond their error.


class Kind(NamedTuple):
    """`propose` is asked again after each success, up to `most` times."""

    propose: Callable[[View], Iterator[Proposal]]
    most: int


LEVELS = Kind(message.propose, 8)
"""It comes from the graph, and is tried even where the draws are few or look Gaussian."""

KINDS = [Kind(ridge.propose, 1), Kind(dependence.propose, 3), Kind(warp.propose, 1)]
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
            for layers, parameters in _proposals(kind, view):
                loss = _loss(view.draws) if loss is None else loss
                white = Transport(layers).whiten(view.draws)
                new_loss = _loss(white)
                gain = loss - new_loss - parameters * AUTOCORRELATION / len(white.x)
                if gain > most_gain:
                    best = (View(posterior, Transport(view.transport + layers), white), new_loss)
                    most_gain = gain
            if best is None:
                break
            view, loss = best
    return view


def _jointly(levels: View, draws: Draws, most_work: float) -> View | None:
    view = forms.jointly(levels.posterior, draws, most_work * (1 if levels.transport else _EXACT_ADVANTAGE))
    return view and _extended(view, [LEVELS])


def _cheapest(levels: View, draws: Draws) -> View:
    """Of the forms that standardise the effects. One that is far behind is not fitted again, nor is a
    sparse one that saves no steps, nor any other once one has won twice running.
    """
    posterior, views, costs = levels.posterior, dict[str, View](), dict[str, forms.Cost]()
    makers: dict[str, Callable[[float], View | None]] = {
        "levels": lambda _: levels,
        "linearised": partial(forms.linearised, levels),
        "joint": partial(_jointly, levels, draws),
    }

    def total(name: str) -> float:
        is_exact = forms.has_unread_effects(views[name].transport)
        return costs[name].total / (
            _EXACT_ADVANTAGE if is_exact else _SPARSE_ADVANTAGE if name != "levels" else 1
        )

    candidates = posterior.comparison.forms
    for name in candidates:
        with suppress(np.linalg.LinAlgError):
            least = min((own.total for own in costs.values()), default=np.inf)
            if view := makers[name](least - _FITTING_STEPS * posterior.work):
                if len(candidates) == 1 and np.isfinite(_loss(view.draws)):
                    return view
                views[name], costs[name] = view, forms.cost(view)
                if name == "levels" and costs[name].total - costs[name].work < _WORTH_TRYING:
                    return levels
    if not costs or total(best := min(costs, key=total)) == np.inf:
        return levels
    if costs[best].steps > _UNSETTLED_STEPS and not posterior.comparison.winner:
        posterior.comparison = Comparison(best, candidates)
        return views[best]
    doubt = 1 if posterior.comparison.winner else _OUTCLASSED  # The first pilot is short.
    most_steps = doubt * costs["levels"].steps if "levels" in costs else np.inf
    close = {
        name for name in costs if total(name) < _OUTCLASSED * total(best) and costs[name].steps <= most_steps
    }
    is_settled = best == posterior.comparison.winner != "linearised"  # Which may yet fail in a neck.
    posterior.comparison = Comparison(
        best, (best,) if is_settled else tuple(n for n in makers if n in close | {best})
    )
    return views[best]


def structural(posterior: Evaluable, draws: Draws, may_be_sparse: bool = False) -> View:
    """The layers that standardise the effects, for these draws of the model."""
    view = _extended(View(posterior, Transport(), draws), [LEVELS])
    return _cheapest(view, draws) if may_be_sparse else view


def learnt(view: View) -> View:
    """With those that the view's draws show to be worth adding."""
    return _extended(view, KINDS)
