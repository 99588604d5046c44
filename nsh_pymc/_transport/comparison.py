"""The choice among the `forms` of standardising a model's effects, by their cost at equal work."""

from collections.abc import Callable
from contextlib import suppress

import numpy as np

from nsh_pymc._transport import forms
from nsh_pymc._transport.forms import Cost
from nsh_pymc._transport.proposal import Comparison, View
from nsh_pymc._transport.transport import Draws

_WORTH_TRYING = 6e4  # The work of a draw that a sparse form could save, below which its fit takes longer.
_FITTING_STEPS = 3.0  # What the evaluations in its fits add to each draw.
# A sparse form may cost this much more, since a short pilot hides how slowly the parameters move without one,
_SPARSE_ADVANTAGE, _EXACT_ADVANTAGE = 2.0, 3.0  # or this much, if it alone holds in a neck that no pilot saw.
_FITS_STEPS = 50  # A form that needs more fits poorly, or else the chains are still on their way.
_OUTCLASSED = 2.0  # A ratio of costs that is beyond their error.


def _total(name: str, view: View, cost: Cost) -> float:
    """A sparse form has no advantage unless it fits."""
    if name == "levels" or cost.steps > _FITS_STEPS:
        return cost.total
    return cost.total / (_EXACT_ADVANTAGE if forms.has_unread_effects(view.transport) else _SPARSE_ADVANTAGE)


def _next(last: Comparison, totals: dict[str, float], costs: dict[str, Cost]) -> Comparison:
    """The winner, and the forms that are worth fitting again.

    One that is far behind is not, nor a sparse one that saves no steps, nor any other once one has won twice
    running. But the first pilot is short, and a linearised factor may yet fail in a neck.
    """
    best = min(totals, key=totals.__getitem__)
    if not last.winner and costs[best].steps > _FITS_STEPS:
        return Comparison(best, last.forms)
    if best == last.winner != "linearised":
        return Comparison(best, (best,))
    most_steps = costs["levels"].steps * (1 if last.winner else _OUTCLASSED) if "levels" in costs else np.inf
    close = [
        name
        for name in totals
        if totals[name] < _OUTCLASSED * totals[best] and costs[name].steps <= most_steps
    ]
    return Comparison(best, tuple(dict.fromkeys([best, *close])))


def cheapest(levels: View, draws: Draws, with_levels: Callable[[View], View]) -> View:
    """Of the forms that are still in the running, for these draws of the model.

    `levels` is the plain form, which `with_levels` made. That also adds the levels above a joint layer.
    """
    posterior, views, costs = levels.posterior, dict[str, View](), dict[str, Cost]()

    def jointly(most_work: float) -> View | None:
        view = forms.jointly(posterior, draws, most_work * (1 if levels.transport else _EXACT_ADVANTAGE))
        return view and with_levels(view)

    makers: dict[str, Callable[[float], View | None]] = {
        "levels": lambda _: levels,
        "linearised": lambda most_work: forms.linearised(levels, most_work),
        "joint": jointly,
    }
    names = [name for name in makers if name in posterior.comparison.forms]
    for name in names:
        least = min((cost.total for cost in costs.values()), default=np.inf)
        with suppress(np.linalg.LinAlgError):
            if view := makers[name](least - _FITTING_STEPS * posterior.work):
                if len(names) == 1 and np.isfinite(view.draws.x.sum() + view.draws.gradient.sum()):
                    return view
                views[name], costs[name] = view, forms.cost(view)
                if name == "levels" and costs[name].total - costs[name].work < _WORTH_TRYING:
                    return levels
    totals = {name: _total(name, views[name], cost) for name, cost in costs.items()}
    if min(totals.values(), default=np.inf) == np.inf:
        return levels
    posterior.comparison = _next(posterior.comparison, totals, costs)
    return views[posterior.comparison.winner]
