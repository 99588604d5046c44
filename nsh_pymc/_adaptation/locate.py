"""The search for summits of the density, and the Gaussian that the curvature there implies.

A summit is only a hint: a hierarchical model may have none, or have one far from its mass.
"""

from typing import NamedTuple

import numpy as np

from nsh_pymc._adaptation import fit as fits
from nsh_pymc._adaptation.climb import climb, survey
from nsh_pymc._adaptation.kernels.state import Chain, Fit
from nsh_pymc._adaptation.loops import Draws
from nsh_pymc._native.target import Target

_SCOUTS = 8  # Pairs.
_SCOUT_EVALS = 1500


class Summit(NamedTuple):
    x: np.ndarray
    logp: float
    fit: Fit

    @property
    def log_mass(self) -> float:
        return self.logp + fits.log_volume(self.fit)


class Locator:
    def __init__(self, target: Target, chain: Chain, work: int, rng: np.random.Generator) -> None:
        self._target, self._chain, self._work, self._rng = target, chain, work, rng
        self._d = d = chain.velocity.size
        self.unit = fits.diagonal(np.zeros(d), np.ones(d))

    def evaluate(self, x: np.ndarray, fit: Fit) -> Draws:
        draws = Draws(x, np.empty((len(x), self._d)), np.empty(len(x)))
        survey(self._target, fit, self._chain, *draws)
        return draws

    def around(self, x: np.ndarray, fit: Fit, radius: float) -> Draws:
        """Gaussian draws about `x`, `radius` times as wide as the fit."""
        rows = np.tile(x, (2 * self._d + 12 if self._d <= 128 else 64, 1))
        z = radius * self._rng.standard_normal((len(rows), self._d))
        rows[:, : self._d] = fits.colour(fit._replace(mean=x[: self._d]), z)
        return self.evaluate(rows, fit)

    def curvature(self, x: np.ndarray, fit: Fit, kind: str = "auto") -> Fit:
        """Refit from the gradients close to `x`. Scales grow ten-thousandfold at most."""
        for radius in (1e-2, 1e-5, 1e-8):
            near = self.around(x, fit, radius)
            finite = np.isfinite(near.logp)
            if finite.mean() > 0.7:
                draws, gradients = near.x[finite, : self._d], near.gradient[finite]
                return fits.from_gradients(draws, gradients, fit, kind, self._work, 1e6)
        return fit

    def _climb(self, x: np.ndarray, fit: Fit) -> tuple[Summit, bool]:
        chain, memory = self._chain, min(2 * self._d + 2, 30)
        chain.current.x[:] = chain.proposal.x[:] = x
        reached = climb(self._target, fit, chain, *np.empty((2, memory, self._d)), np.empty(memory), 200)
        return Summit(chain.current.x.copy(), chain.current.logp[0], fit), reached

    def _ascend(self, x: np.ndarray, fit: Fit) -> tuple[Summit, bool]:
        """Climb and rescale in turn, since a climb in the wrong units stops early."""
        summit, reached = self._climb(x, fit)
        for _ in range(4):
            before = summit
            summit, reached = self._climb(summit.x, self.curvature(summit.x, summit.fit))
            steady = abs(summit.log_mass - before.log_mass) < 0.5 + 0.02 * self._d
            if reached and steady:
                return summit, True
        return summit, False

    def _joined(self, a: Summit, b: Summit) -> bool:
        """Whether no valley parts two points: a deep one, or a shallow one beyond the reach of `a`'s fit."""
        gap = np.linalg.norm(np.diff(fits.whiten(a.fit, np.array([a.x, b.x])[:, : self._d]), axis=0))
        if gap < 1:
            return True
        line = self.evaluate(np.linspace(a.x, b.x, 17), a.fit)
        return bool(line.logp.min() > min(a.logp, b.logp) - (3 if gap < 4 else 0.2))

    def summits(self, starts: np.ndarray) -> tuple[list[Summit], Summit]:
        """Separated summits of more than negligible mass, heaviest first; and the first climb's end.

        Beyond the chains' own starts, scouts climb from ever farther off, in opposite pairs, while that stays
        cheap: a few chains often all land in one of two modes.
        """
        first, reached = self._ascend(starts[0], self.unit)
        found = [first] if reached else []
        offsets = self._rng.choice([-1, 1], (_SCOUTS, self._d)) * self._rng.uniform(
            0.7, 1, (_SCOUTS, self._d)
        )
        offsets *= np.geomspace(1.5, 10, _SCOUTS)[:, None]
        scouts = np.resize(starts, (2 * _SCOUTS, starts.shape[1]))
        scouts[:, : self._d] += np.hstack([offsets, -offsets]).reshape(-1, self._d)
        budget = self._chain.n_evals[0] + _SCOUT_EVALS
        for start in (*starts[1:64], *scouts):
            if self._chain.n_evals[0] > budget:
                break
            end, reached = self._climb(start, found[0].fit if found else self.unit)
            if not reached or any(self._joined(summit, end) for summit in found):
                continue
            end, reached = self._ascend(end.x, end.fit)
            if reached and not any(self._joined(summit, end) for summit in found):
                found.append(end)
        found.sort(key=lambda summit: -summit.log_mass)
        return [summit for summit in found if summit.log_mass > found[0].log_mass - 7], first
