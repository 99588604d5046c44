"""Starting points that are known to be usable."""

from collections.abc import Callable

import numpy as np

from nsh_pymc._posterior.posterior import Posterior
from nsh_pymc._transport.transport import Transport

# PyMC's ten tries, and then ever closer to its initial point.
_JITTERS = (1.0,) * 10 + (0.1, 0.01, 1e-4, 0.0)


def jittered(
    posterior: Posterior, centres: np.ndarray, movable: np.ndarray, explain: Callable[[np.ndarray], str]
) -> np.ndarray:
    """Jitter the `movable` entries of each row until density and gradient are finite, and add a label.

    Only continuous coordinates are jittered. The first sweep will scatter the discrete ones.
    """
    centres = posterior.feasible(np.pad(centres, [(0, 0), (0, 1)]))[:, :-1]
    movable = movable & (np.arange(movable.shape[1]) < posterior.d)
    starts, pending = np.zeros((len(centres), posterior.width)), np.arange(len(centres))
    for size in _JITTERS:
        noise = posterior.rng.uniform(-size, size, centres[pending].shape)
        starts[pending, :-1] = centres[pending] + movable[pending] * noise
        logp = posterior.evaluate(Transport(), starts[pending], posterior.has_gradient).logp
        if not (pending := pending[~np.isfinite(logp)]).size:
            return starts
    raise ValueError(explain(centres[pending[0]]))
