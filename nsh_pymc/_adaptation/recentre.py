"""Moving a frozen transport after the data have changed a little."""

from typing import NamedTuple

import numpy as np

from nsh_pymc._adaptation.lbfgs import maximise
from nsh_pymc._transport.affine import Affine
from nsh_pymc._transport.conditional import Conditional
from nsh_pymc._transport.posterior import Posterior
from nsh_pymc._transport.transport import Transport

_TYPICAL = 1.0  # In sds a coordinate. A mode farther than this from the fit's centre says little of the mass.


class Anchor(NamedTuple):
    """The target's mode in white coordinates, if it has one, by whose shift that of the mass is judged."""

    z: np.ndarray | None


def _mode(posterior: Posterior, transport: Transport, start: np.ndarray) -> np.ndarray | None:
    [z], _, [found] = maximise(posterior, transport, start[None])
    return z if found else None


def anchor(posterior: Posterior, transport: Transport) -> Anchor:
    if not (transport and isinstance(transport[-1], Affine)):
        return Anchor(None)
    z = _mode(posterior, transport, np.zeros(posterior.width))
    return Anchor(z if z is not None and np.mean(z[: posterior.d] ** 2) < _TYPICAL**2 else None)


def rebound(posterior: Posterior, transport: Transport) -> Transport:
    """The transport, reading the priors of this posterior's levels."""
    return Transport(
        layer._replace(prior=posterior.levels[layer.level].prior) if isinstance(layer, Conditional) else layer
        for layer in transport
    )


def recentred(posterior: Posterior, transport: Transport, old: Anchor) -> Transport | None:
    """Shift the affine fit as far as the mode has, in a few evaluations; None if there is no mode."""
    if old.z is None or (z := _mode(posterior, transport, old.z)) is None:
        return None
    fit = transport[-1]
    assert isinstance(fit, Affine)
    return Transport(transport[:-1]).then(fit._replace(mean=fit.from_white((z - old.z)[: posterior.d])))
