"""The n-draw cost of a candidate kernel, estimated from draws of the target."""

from functools import lru_cache, partial
from math import factorial
from typing import NamedTuple

import numpy as np

from nsh_pymc._adaptation import closed_form, warmup_chains
from nsh_pymc._adaptation.chains import Trace, new_trace, run, schedule
from nsh_pymc._adaptation.independent import resampled
from nsh_pymc._adaptation.scores import Scores, powers_of
from nsh_pymc._adaptation.settings import Settings
from nsh_pymc._adaptation.warmup import Warmup
from nsh_pymc._decoding.decoder import Decoder
from nsh_pymc._kernels.state import Kernel
from nsh_pymc._native.target import Function
from nsh_pymc._posterior.posterior import WARMUP_CHAINS, Posterior
from nsh_pymc._transport.affine import Affine, identity
from nsh_pymc._transport.transport import Draws, Transport
from nsh_pymc.theory._stationary import mean_correlation, stationary_terms

GAUSSIAN = 0.15
"""The misfit below which closed forms are taken without a search."""

_LEAST_MOTION = 1e-6  # One minus the highest lag-1 correlation, so that a stuck chain's cost is finite.
_PROBE_NUMBERS, _LEAST_PROBES = 512, 128  # Coordinates times probes, which sets a mean cost's noise to 5%.
_LEAST_DEAR_PROBES = 64  # With fewer, noise would mislead the search by more than they save.
# For each chain: the range, and a bound on memory.
_UNADJUSTED_DRAWS, _UNADJUSTED_NUMBERS = (64, 500), 2**20
_THEORY_MISFIT = 0.5  # At this misfit, Gaussian theory keeps 1/e of its weight against measurement.
_GRADIENT_WORK, _DRAW_WORK = 2.0, 2.0  # In evaluations of the value alone.
# The cost at n is at most n however a chain sticks, so the long run must count a little.
_LONG_RUN_WEIGHT = 0.1
_NUISANCE_WEIGHT = 0.05  # So must whatever is not scored: if that has not mixed, nothing can be trusted.
_LONG_RUN = 500  # Draws a chain. The warm-up of a shorter one is made to be used again, for many such runs.
_STEP_DRAWS = 40  # For each chain, to adapt a step to within about a tenth.


class Forecast(NamedTuple):
    """Each power z^k of each coordinate, (order, d), as an autoregression; terms carry their 1/k!.

    `work` is that of one draw, in evaluations of the value alone. If outputs are scored in place of the
    coordinates, `nuisance` is the coordinates' worst cost in the long run.
    """

    squared_bias: np.ndarray
    variance: np.ndarray
    lag1: np.ndarray
    work: float
    variance_ratio: float = 1.0
    nuisance: float = 0.0

    def cost(self, n: int) -> np.ndarray:
        return (self.squared_bias + self.variance * mean_correlation(self.lag1, n)).sum(0)

    def long_run(self) -> np.ndarray:
        """The variance over that of independent draws, as n grows."""
        return (self.variance * (1 + self.lag1) / (1 - self.lag1)).sum(0) / self.variance.sum(0)

    def at_equal_work(self) -> float:
        return (_typical_and_worst(self.long_run()) + _NUISANCE_WEIGHT * self.nuisance) * self.work

    def at_budget(self, n: int) -> float:
        """The cost at n, over that of independent draws."""
        own = n * self.cost(n) / self.variance.sum(0) + _LONG_RUN_WEIGHT * self.long_run()
        return _typical_and_worst(own) + _NUISANCE_WEIGHT * self.nuisance

    def beyond(self, d: int) -> "Forecast":
        """Of the scored outputs, if any follow the d coordinates."""
        if self.lag1.shape[1] == d:
            return self
        squared_bias, variance, lag1 = (array[:, d:] for array in self[:3])
        nuisance = float(self.long_run()[:d].max())
        return self._replace(squared_bias=squared_bias, variance=variance, lag1=lag1, nuisance=nuisance)


def _typical_and_worst(costs: np.ndarray) -> float:
    return float(costs.mean() + costs.max()) / 2


def work(evaluations: float, uses_gradient: bool) -> float:
    return _DRAW_WORK + evaluations * (_GRADIENT_WORK if uses_gradient else 1)


@lru_cache
def gaussian_powers(lag1: float, order: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Mean, variance and lag-1 correlation of z^k, each (order, 1), along a standard Gaussian chain."""
    means, variances = map(np.array, stationary_terms(lag1, 0.0, 1.0, np.array([1, 2]), order))
    return means[:, None], variances[:, :1], 2 * variances[:, 1:] / variances[:, :1] - 1


def _trust(misfit: float) -> float:
    """The weight of Gaussian theory against measurement."""
    return float(np.exp(-((misfit / _THEORY_MISFIT) ** 2)))


def last_fit(transport: Transport, d: int) -> Affine:
    return transport[-1] if transport and isinstance(transport[-1], Affine) else identity(d)


class Pilot:
    """Judges kernels in the white coordinates of `transport`, by chains of its own from a warm-up's draws.

    Costs are taken over the coordinates that the last affine fit gives, whose `mean` and `sd` it estimates.
    If the settings name variables, or if there is a `decoder`, they are taken over the outputs instead.

    Each draw of a long run bears its share of the work that was `sunk` in warm-up. So after a long warm-up,
    the chains do not skimp on steps to save a time that nobody would notice.
    """

    def __init__(
        self,
        posterior: Posterior,
        warmup: Warmup,
        transport: Transport,
        settings: Settings,
        decoder: Decoder | None = None,
    ) -> None:
        d, order = posterior.d, settings.order
        self.posterior, self.warmup, self.transport, self.order = posterior, warmup, transport, order
        self.white = warmup.white if transport is warmup.transport else transport.whiten(warmup.pilot)
        is_long = (n := settings.n or 1) >= _LONG_RUN
        self.sunk = is_long * _GRADIENT_WORK * posterior.n_evals / (WARMUP_CHAINS * n)
        self.misfit, self.fit = warmup.misfit(self.white), last_fit(transport, d)

        # On a nearly Gaussian target the warm-up's fit knows the moments better than the draws' averages do.
        x, best = self.fit.from_white(self.white.moving), last_fit(warmup.transport, d)
        trust = _trust(warmup.misfit())
        self.mean = trust * best.mean + (1 - trust) * x.mean(0)
        self.sd = trust * best.marginal_sd() + (1 - trust) * x.std(0)
        self._weights = 1 / np.array([[factorial(k)] for k in range(1, order + 1)], float)
        self._decodes, self._scores = decoder is not None, None
        if decoder or settings.tune_for:
            self._scores = Scores(posterior, transport, self.white, order, decoder)
        self.has_closed_form = self.misfit < GAUSSIAN and not settings.tune_for
        powers, (means, variances, _) = self._powers(self.white), gaussian_powers(0.0, order)
        self._means, self._variances = powers.mean(1), powers.var(1)
        self._means[:, :d] += trust * (means - self._means[:, :d])
        self._variances[:, :d] += trust * (variances - self._variances[:, :d])

        # A kernel fails in the tails first, so they get more than their share of the probes.
        count = max(_PROBE_NUMBERS // (powers.shape[2] - d or d), _LEAST_PROBES)
        count = WARMUP_CHAINS * (max(posterior.afforded(count), _LEAST_DEAR_PROBES) // WARMUP_CHAINS)
        emphasis = 1 + (powers[0, :, :d] ** 2).max(1)
        rows = resampled(emphasis, count).reshape(-1, WARMUP_CHAINS).T.ravel()
        self._starts, self._share = self.white.rows(rows), 1 / emphasis[rows]
        self._before = powers[:, rows] - self._means[:, None]
        self._forecasts: dict[tuple[type, Kernel], Forecast] = {}

    def _powers(self, white: Draws) -> np.ndarray:
        """(order, draw, column): the coordinates', and then any scored outputs'."""
        own = powers_of((self.fit.from_white(white.moving) - self.mean) / self.sd, self.order)
        return np.concatenate([own, self._scores(white)], axis=2) if self._scores else own

    def coupling(self, n: int) -> float:
        """On a Gaussian. Only the linear part gains from a negative one, and a decoder removes it."""
        return 0.0 if self._decodes else closed_form.exact_coupling(n, self.order)

    def adapt(self, adapting: warmup_chains.AdaptingKernel) -> float:
        """The step at which an adapting kernel meets its goal here."""
        starts = self.white.x.reshape(WARMUP_CHAINS, -1, self.posterior.width)[:, -1]
        stretches = warmup_chains.run_each(
            self.posterior, [self.transport] * WARMUP_CHAINS, [adapting] * WARMUP_CHAINS, starts, _STEP_DRAWS
        )
        return warmup_chains.typical_step(stretches)

    def forecast(self, move: Kernel, gaussian_lag1: float | None = None) -> Forecast:
        """`gaussian_lag1` is the correlation of the kernel's jumps on a standard Gaussian, if known."""
        if (key := (type(move), move)) not in self._forecasts:
            forecast = self._exact(move, gaussian_lag1) if move.exact else self._unadjusted(move)
            self._forecasts[key] = forecast.beyond(self.posterior.d)._replace(work=forecast.work + self.sunk)
        return self._forecasts[key]

    def _exact(self, move: Kernel, gaussian_lag1: float | None) -> Forecast:
        """Probe one jump from each start.

        A chain that waits h tries at a point, and whose jumps have correlation c, mixes as if its lag-1
        correlation were 1 - (1 - c)/h. Weighting h by each power's squared deviation finds a kernel that
        sticks in a tail without waiting for a chain to get there, which a short run's ESS cannot do.
        """
        posterior, share = self.posterior, self._share
        ends, waits, n_evals = warmup_chains.jumps(posterior, self.transport, move, self._starts)
        effort = work(n_evals / waits.sum(), move.uses_gradient)
        if self._decodes and not move.uses_gradient:
            ends, effort = posterior.evaluate(self.transport, ends.x), effort + _GRADIENT_WORK
        before, after = self._before, self._powers(ends) - self._means[:, None]
        wait = (share * waits) @ before**2 / (share @ before**2)
        jump = (share / waits) @ (after - before) ** 2 / ((share / waits) @ (after**2 + before**2))

        if gaussian_lag1 is not None:  # Where target and fit agree, theory gives the jumps without noise.
            trust = _trust(self.misfit) * (share.sum() / (share @ waits)) ** 2
            own = jump[:, : posterior.d]
            own += trust * (1 - gaussian_powers(gaussian_lag1, self.order)[2] - own)
        lag1 = 1 - np.fmax(jump / wait, _LEAST_MOTION)
        return Forecast(np.zeros_like(lag1), self._variances * self._weights, lag1, effort)

    def _unadjusted(self, move: Kernel) -> Forecast:
        """Run the chain, always on the same noise, so that the cost is smooth in the kernel's parameters."""
        posterior, jobs, counts, held = self.posterior, [], [], list[object]()
        length = int(np.clip(_UNADJUSTED_NUMBERS // posterior.d, *_UNADJUSTED_DRAWS))
        trace = new_trace((WARMUP_CHAINS, length), posterior.width)
        for i, rows in enumerate(zip(*trace, strict=True)):
            target = self.transport.pull_back(posterior.target, posterior.width, held)
            chain = posterior.chain(self.white.x[i * len(self.white.x) // WARMUP_CHAINS], move.scratch_rows)
            rng, plan = np.random.default_rng(i), schedule(move, components=1)
            jobs.append(partial(run, target, move, plan, chain, rng, True, Function(), Trace(*rows)))
            counts.append(chain.n_evals)
        posterior.run(jobs, counts, WARMUP_CHAINS * length * move.least_evaluations)
        z = np.concatenate(trace.values)
        powers = self._powers(Draws(z, z[:, : posterior.d], z[:, 0])).reshape(
            self.order, WARMUP_CHAINS, length, -1
        )
        mean, variance = powers.mean((1, 2)), powers.var((1, 2))
        lag1 = 1 - np.fmax((np.diff(powers, axis=2) ** 2).mean((1, 2)) / (2 * variance), _LEAST_MOTION)
        noise = variance * mean_correlation(lag1, WARMUP_CHAINS * length)
        bias = np.inf if trace.diverging.any() else np.maximum((mean - self._means) ** 2 - noise, 0)
        effort = work(trace.n_evals.mean(), move.uses_gradient)
        ratio = float(variance[0, : posterior.d].mean())
        bias = np.broadcast_to(bias * self._weights, lag1.shape)
        return Forecast(bias, variance * self._weights, np.maximum(lag1, -1), effort, ratio)
