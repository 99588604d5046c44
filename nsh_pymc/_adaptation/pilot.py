"""The n-draw cost of a candidate move, estimated from draws of the target."""

from math import factorial
from typing import NamedTuple

import numpy as np

from nsh_pymc._adaptation import fit as fits
from nsh_pymc._adaptation.kernels.chain import new_record, run
from nsh_pymc._adaptation.kernels.state import Fit, Move
from nsh_pymc._adaptation.loops import Draws, probe
from nsh_pymc._adaptation.warmup import WALKERS, Warmup
from nsh_pymc._native.target import Function
from nsh_pymc.theory._stationary import mean_correlation, stationary_terms

_WAIT_FLOOR = 1e-6


class Forecast(NamedTuple):
    """Each power z^k of each coordinate, (order, d), as an autoregression; terms carry their 1/k!."""

    squared_bias: np.ndarray
    variance: np.ndarray
    lag1: np.ndarray

    def cost(self, n: int) -> np.ndarray:
        return (self.squared_bias + self.variance * mean_correlation(self.lag1, n)).sum(0)

    def long_run(self) -> np.ndarray:
        """The variance over that of independent draws, as n grows."""
        return (self.variance * (1 + self.lag1) / (1 - self.lag1)).sum(0) / self.variance.sum(0)


def gaussian_powers(lag1: float, order: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Mean, variance and lag-1 correlation of z^k, each (order, 1), along a standard Gaussian chain."""
    means, variances = (
        np.array(terms) for terms in stationary_terms(lag1, 0.0, 1.0, np.array([1, 2]), order)
    )
    return means[:, None], variances[:, :1], 2 * variances[:, 1:] / variances[:, :1] - 1


class Pilot:
    """Judges moves about `fit`, from the warm-up's last window."""

    def __init__(self, warmup: Warmup, fit: Fit, order: int) -> None:
        self.warmup, self.fit, self.order = warmup, fit, order
        draws, d = warmup.pilot, warmup.d
        x = draws.x[:, :d]
        self.misfit = warmup.misfit(fit)

        # On a nearly Gaussian target the warm-up's fit knows the moments better than the draws' averages do.
        trust = _trust(warmup.misfit(warmup.fit))
        self.mean = trust * warmup.fit.mean + (1 - trust) * x.mean(0)
        self.sd = trust * fits.marginal_sd(warmup.fit) + (1 - trust) * x.std(0)
        self._weights = 1 / np.array([[factorial(k)] for k in range(1, order + 1)], float)
        powers = self._powers(x)
        means, variances, _ = gaussian_powers(0.0, order)
        self._means = trust * means + (1 - trust) * powers.mean(1)
        self._variances = trust * variances + (1 - trust) * powers.var(1)

        # A move fails in the tails first, so they get more than their share of the probes.
        count = WALKERS * (int(np.clip(512 / d, 128, 512)) // WALKERS)
        emphasis = 1 + (powers[0] ** 2).max(1)
        marks = (np.arange(count) + 0.5) / count * emphasis.sum()
        rows = np.searchsorted(np.cumsum(emphasis), marks).reshape(-1, WALKERS).T.ravel()
        self._starts = Draws(*(array[rows] for array in draws))
        self._share = 1 / emphasis[rows]
        self._before = powers[:, rows] - self._means[:, None]
        self._forecasts: dict[Move, Forecast] = {}

    def _powers(self, x: np.ndarray) -> np.ndarray:
        z = (x - self.mean) / self.sd
        return np.cumprod(np.broadcast_to(z, (self.order, *z.shape)), axis=0)

    def largest_step(self) -> float:
        """The longest leapfrog step that the target's stiffest places should bear.

        Such places are too rare for probes to find, yet a chain that sticks in them gets the tails wrong.
        They show as gradients with heavier tails than a Gaussian's, measured here by the eighth moment.
        """
        squares = fits.whiten_gradient(self.fit, self.warmup.pilot.gradient) ** 2
        stiffness = (((squares * squares) ** 2).mean(0) / 105) ** (1 / 8)
        excess = stiffness / np.sqrt(squares.mean(0))
        return float(np.min(0.8 * np.maximum(1, 2 / excess) / stiffness, where=excess > 1.25, initial=np.inf))

    def forecast(self, move: Move) -> Forecast:
        if move not in self._forecasts:
            self._forecasts[move] = self._exact(move) if move.exact else self._unadjusted(move)
        return self._forecasts[move]

    def _exact(self, move: Move) -> Forecast:
        """Probe one jump from each start.

        A chain that waits h tries at a point, and whose jumps have correlation c, mixes as if its lag-1
        correlation were 1 - (1 - c)/h. Weighting h by each power's squared deviation finds a move that sticks
        in a tail without waiting for a chain to get there, which a short run's ESS cannot do.
        """
        warmup, count = self.warmup, len(self._share)
        ends, waits = np.empty((count, warmup.d)), np.empty(count)

        def job(i: int, rng: np.random.Generator) -> None:
            own = slice(i * count // WALKERS, (i + 1) * count // WALKERS)
            starts = Draws(*(array[own] for array in self._starts))
            probe(warmup.target, self.fit, move, warmup.walkers[i], rng, starts, ends[own], waits[own])

        warmup.each(job)
        before, after, share = self._before, self._powers(ends) - self._means[:, None], self._share
        wait = (share * waits) @ before**2 / (share @ before**2)
        jump = (share / waits) @ (after - before) ** 2 / ((share / waits) @ (after**2 + before**2))

        # Where target and fit agree, theory gives the jumps' correlation without noise.
        trust = _trust(self.misfit) * (share.sum() / (share @ waits)) ** 2
        if trust > 0.01 and (not move.langevin or move.compensation == 1):
            angle = 2 * move.leapfrog_steps * np.arcsin(move.step_size * (1 - move.jitter) / 2)
            lag1 = gaussian_powers(np.cos(angle) if move.langevin else move.coupling, self.order)[2]
            jump = trust * (1 - move.jitter) * (1 - lag1) + (1 - trust) * jump
        lag1 = 1 - np.fmax(jump / wait, _WAIT_FLOOR)
        return Forecast(np.zeros_like(lag1), self._variances * self._weights, lag1)

    def _unadjusted(self, move: Move) -> Forecast:
        """Run the chain, always on the same noise, so that the cost is smooth in the move's parameters."""
        warmup, length = self.warmup, min(500, max(64, 2**20 // self.warmup.d))
        record = new_record((WALKERS, length), self._starts.x.shape[1])

        def job(i: int, _: np.random.Generator) -> None:
            walker, own = warmup.walkers[i], type(record)(*(array[i] for array in record))
            walker.current.x[:] = self._starts.x[i * (len(self._share) + 8) // WALKERS % len(self._share)]
            run(warmup.target, self.fit, move, walker, np.random.default_rng(i), True, Function(), own)

        warmup.each(job)
        powers = self._powers(record.values[..., : warmup.d])
        mean, variance = powers.mean((1, 2)), powers.var((1, 2))
        lag1 = 1 - np.fmax((np.diff(powers, axis=2) ** 2).mean((1, 2)) / (2 * variance), _WAIT_FLOOR)
        noise = variance * mean_correlation(lag1, WALKERS * length)
        bias = np.inf if record.diverging.any() else np.maximum((mean - self._means) ** 2 - noise, 0)
        return Forecast(bias * self._weights, variance * self._weights, np.maximum(lag1, -1))


def _trust(misfit: float) -> float:
    """The weight of Gaussian theory against measurement."""
    return float(np.exp(-((misfit / 0.5) ** 2)))
