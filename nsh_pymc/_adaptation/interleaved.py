"""Warm-up for some of a model's variables, while other step methods move the rest."""

import numpy as np

from nsh_pymc._adaptation import walkers
from nsh_pymc._adaptation.warmup import Warmup, absorb
from nsh_pymc._transport.posterior import WALKERS, Posterior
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
        self._explorer = walkers.cautious(posterior, warmup.step, _DEPTH)

    @property
    def finished(self) -> bool:
        return self._sweeps >= self._tune

    @np.errstate(all="ignore")
    def advance(self, x: np.ndarray) -> np.ndarray:
        """The point after one sweep."""
        posterior, transport = self._posterior, self.warmup.transport
        [walk] = walkers.walk(posterior, [transport], [self._explorer], transport.inverse(x[None]), 2)
        self._explorer = self._explorer._replace(adaptation=walk.adaptation)
        self._pairs.append(pair := walkers.in_model(posterior, transport, walk.z))
        self._sweeps += 1
        if self._sweeps in self._checkpoints and len(self._pairs) >= _LEAST_SWEEPS:
            pilot = join(self._pairs[len(self._pairs) % WALKERS :])
            old = self.warmup._replace(step=walk.adaptation.step, paired=True)
            self.warmup = absorb(posterior, old, pilot, self._reparametrize)
            self._pairs, self._explorer = [], walkers.cautious(posterior, old.step, _DEPTH)
        return pair.x[-1]
