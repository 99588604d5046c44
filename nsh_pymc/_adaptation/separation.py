"""Modes that no optimiser finds, and that show only when chains settle in different ones.

In a factor model, say, the density is highest in the neck of a funnel, and the mass lies elsewhere.
"""

import numpy as np
from scipy.sparse.csgraph import connected_components

from nsh_pymc._adaptation import fitting
from nsh_pymc._adaptation.initialisation import margin
from nsh_pymc._adaptation.modes import profile
from nsh_pymc._posterior.posterior import WARMUP_CHAINS, Posterior
from nsh_pymc._transport.affine import affine
from nsh_pymc._transport.affine_fit import WIDENING
from nsh_pymc._transport.mixture import mixture
from nsh_pymc._transport.transport import Draws, Transport


def _are_joined(posterior: Posterior, layers: Transport, first: Draws, second: Draws) -> bool:
    """Unless they are at about one height, apart in some coordinate, and with a deep valley between them.

    Chains at very different heights are rather at the two ends of a funnel.
    """
    low, high = (np.array([end(own.moving, axis=0) for own in (first, second)]) for end in (np.min, np.max))
    if (low.max(0) < high.min(0)).all() or abs(first.logp.mean() - second.logp.mean()) > margin(posterior):
        return True
    lowest = profile(posterior, layers, first.x.mean(0), second.x.mean(0)).min()
    return bool(lowest > min(first.logp.min(), second.logp.min()) - posterior.options.modes.negligible)


def separated(posterior: Posterior, pilot: Draws, layers: Transport) -> tuple[Transport, Draws] | None:
    """If the chains are in several modes: a mixture with a component for each, and the labelled pilot.

    They are compared under the nonlinear `layers`, since the two ends of a funnel would pass for modes.
    """
    white = layers.whiten(pilot)
    stretches = [white.rows(rows) for rows in np.split(np.arange(len(pilot.x)), WARMUP_CHAINS)]
    joined = [
        [i < j and _are_joined(posterior, layers, stretches[i], stretches[j]) for j in range(WARMUP_CHAINS)]
        for i in range(WARMUP_CHAINS)
    ]
    count, labels = connected_components(np.array(joined), directed=False)
    if count == 1:
        return None
    pilot = pilot._replace(x=np.column_stack([pilot.x[:, :-1], np.repeat(labels, len(stretches[0].x))]))
    fits = []
    for label in range(count):
        own = pilot.rows(pilot.x[:, -1] == label)
        first = affine(own.moving.mean(0), own.moving.std(0))
        fits.append(fitting.fit_affine(posterior, own, first, "auto", WIDENING))
    return Transport([mixture(fits, np.ones(count))]), pilot
