"""Warm-up for some of a model's variables, while other step methods move the rest."""

import numpy as np

from nsh_pymc._adaptation.loops import Draws
from nsh_pymc._adaptation.warmup import WALKERS, Warmup

_CHECKPOINTS = (0.05, 0.1, 0.2, 0.4, 1.0)


class Interleaved:
    """Continues a warm-up one sweep at a time. Each pilot draw keeps the other variables as context."""

    def __init__(self, warmup: Warmup, tune: int) -> None:
        self.warmup, self._tune, self._sweeps = warmup, tune, 0
        self._checkpoints = {round(share * tune) for share in _CHECKPOINTS}
        self._rows: list[Draws] = []
        self._adaptation = np.array([warmup.step, 0.0, 0.0])

    @property
    def finished(self) -> bool:
        return self._sweeps >= self._tune

    def advance(self, x: np.ndarray) -> None:
        """Move `x` in place."""
        warmup = self.warmup
        walker = warmup.walkers[0]
        walker.current.x[:] = x
        self._rows.append(warmup.stroll(self._adaptation))
        x[:] = walker.current.x
        self._sweeps += 1
        if self._sweeps in self._checkpoints and len(self._rows) >= 5 * WALKERS:
            warmup.adopt(Draws(*map(np.concatenate, zip(*self._rows, strict=True))), self._adaptation[0])
            self._rows, self._adaptation[2] = [], 0
