"""Fitting the continuous variables given the discrete ones.

The continuous move sees that conditional law, which can be far narrower than the marginal one. So each pilot
draw is paired with a second at the same discrete values, and the fit is made to the differences within pairs.
"""

import numpy as np

from nsh_pymc._adaptation import fitting, warmup_chains
from nsh_pymc._kernels.state import Kernel
from nsh_pymc._posterior.posterior import Posterior
from nsh_pymc._transport import message
from nsh_pymc._transport.affine import Affine
from nsh_pymc._transport.proposal import View
from nsh_pymc._transport.transport import Draws, Transport, join


def paired(posterior: Posterior, transport: Transport, move: Kernel, draws: Draws) -> Draws:
    """Each draw, followed by one continuous move from it."""
    ends = warmup_chains.jumps(posterior, transport, move, transport.whiten(draws)).ends
    both = join([draws, warmup_chains.in_model(posterior, transport, ends.x)])
    return both.rows(np.arange(len(both.x)).reshape(2, -1).T.ravel())


def _with_indicators_on(posterior: Posterior, layers: Transport, pilot: Draws) -> Transport:
    """The structural `layers`, refitted with every indicator on. A pilot says little of an effect that is
    seldom on.
    """
    x = posterior.switched_on(pilot.x, len(layers))
    if np.array_equal(x, pilot.x) or not posterior.options.warmup.gated_effects:
        return layers
    if not np.isfinite((draws := posterior.evaluate(Transport(), x)).logp).all():
        return layers
    fitted = Transport()
    for number in range(len(layers)):
        fitted = fitted.then(message.fit(View(posterior, fitted, fitted.whiten(draws)), number))
    return fitted


def conditional(posterior: Posterior, marginal: Transport, pairs: Draws, widening: float) -> Transport:
    """From a transport that was fitted to the same draws one by one."""
    layers, last = _with_indicators_on(posterior, Transport(marginal[:-1]), pairs), marginal[-1]
    assert isinstance(last, Affine)
    pairs = layers.whiten(pairs)
    x, gradient = ((part[::2] - part[1::2]) / np.sqrt(2) for part in (pairs.moving, pairs.gradient))
    fit = fitting.fit_affine(posterior, Draws(x, gradient, pairs.logp[::2]), last, "auto", widening)
    return layers.then(fit._replace(mean=pairs.moving.mean(0)))
