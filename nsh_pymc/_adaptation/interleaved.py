"""Warm-up for some of a model's variables, while other step methods move the rest."""

import numpy as np

from nsh_pymc._adaptation import warmup_chains
from nsh_pymc._adaptation.warmup import Warmup, absorb
from nsh_pymc._posterior.posterior import WARMUP_CHAINS, Posterior
from nsh_pymc._transport.mixture import labelled
from nsh_pymc._transport.transport import Draws, join

_CHECKPOINTS = (0.05, 0.1, 0.2, 0.4, 1.0)  # The shares of the sweeps after which to refit; doubling.
_LEAST_SWEEPS = 20  # That a refit needs.
_DEPTH = 6  # The context keeps moving, so a longer trajectory would be wasted.


class Interleaved:
    """Continues a warm-up a sweep at a time. Each pair of draws keeps the other variables as context."""

    def __init__(self, posterior: Posterior, warmup: Warmup, tune: int, reparametrize: bool) -> None:
        self.warmup, self._posterior, self._reparametrize = warmup, posterior, reparametrize
        self._tune, self._sweeps = tune, 0
        self._checkpoints = {round(share * tune) for share in _CHECKPOINTS}
        self._pairs: list[Draws] = []
        self._adapting = warmup_chains.cautious(posterior, warmup.step, _DEPTH)

    @property
    def finished(self) -> bool:
        return self._sweeps >= self._tune

    @np.errstate(all="ignore")
    def advance(self, x: np.ndarray) -> np.ndarray:
        """The point after one sweep."""
        posterior, transport = self._posterior, self.warmup.transport
        x = labelled(transport, x[None], posterior.rng)[0]
        [stretch] = warmup_chains.run_each(
            posterior, [transport], [self._adapting], transport.inverse(x[None]), 2
        )
        self._adapting = self._adapting._replace(adaptation=stretch.adaptation)
        self._pairs.append(pair := warmup_chains.in_model(posterior, transport, stretch.z))
        self._sweeps += 1
        if self._sweeps in self._checkpoints and len(self._pairs) >= _LEAST_SWEEPS:
            pilot = join(self._pairs[len(self._pairs) % WARMUP_CHAINS :])
            old = self.warmup._replace(step=stretch.adaptation.step, paired=True)
            self.warmup = absorb(posterior, old, pilot, self._reparametrize)
            self._pairs, self._adapting = [], warmup_chains.cautious(posterior, old.step, _DEPTH)
        return pair.x[-1]
