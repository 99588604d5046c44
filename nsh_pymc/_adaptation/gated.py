"""Messages for effects that an indicator can switch off.

A pilot says little of an effect that is seldom on. So its message is measured with every indicator on, and
the effects that were off brought near zero, which leaves the likelihood nearly as it was.
"""

import numpy as np

from nsh_pymc._transport import message
from nsh_pymc._transport.mixed import MixedPosterior
from nsh_pymc._transport.posterior import View
from nsh_pymc._transport.transport import Draws, Transport, apply

_OFF = 1e50  # A variable that is this many times its effect has a gain of zero.
_SHRINK = 0.01  # Not 0, since the draws' spread sets the span of finite differences.


def _switched_on(posterior: MixedPosterior, x: np.ndarray, levels: int) -> np.ndarray:
    opened, (low, high, _) = x.copy(), posterior.supports
    for prior in (level.prior for level in posterior.levels[:levels]):
        arguments = np.hstack([x[:, prior.parents], np.zeros((len(x), prior.slots))])
        slots = apply(prior.function, arguments, arguments.shape[1])[0][:, prior.parents.size :]
        if (is_off := slots[:, prior.innovation[:, 0]] > _OFF).any():
            opened[:, prior.coordinates] *= np.where(is_off, _SHRINK, 1)
            opened[:, prior.parents[(low[prior.parents] == 0) & (high[prior.parents] == 1)]] = 1
    return opened


def refitted(posterior: MixedPosterior, layers: Transport, pilot: Draws) -> Transport:
    """The structural `layers`, fitted afresh if they have such effects."""
    x = _switched_on(posterior, pilot.x, len(layers))
    if (
        np.array_equal(x, pilot.x)
        or not np.isfinite((draws := posterior.evaluate(Transport(), x)).logp).all()
    ):
        return layers
    fitted = Transport()
    for number in range(len(layers)):
        fitted = fitted.then(message.fit(View(posterior, fitted, fitted.whiten(draws)), number))
    return fitted
