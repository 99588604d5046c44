"""Warm-up: a few walkers find the target's mass, and growing windows of their draws refit its shape."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import numpy as np

from nsh_pymc._adaptation import fit as fits
from nsh_pymc._adaptation.kernels.state import Fit, Move, new_chain
from nsh_pymc._adaptation.locate import Locator
from nsh_pymc._adaptation.loops import Draws, explore
from nsh_pymc._adaptation.outskirts import unvisited_mass
from nsh_pymc._native.target import Target

WALKERS = 4
_WINDOWS = (0.025, 0.05, 0.1, 0.2, 0.4)  # Draws per walker, as fractions of `tune`.
_NEAR_GAUSSIAN = 0.3  # The misfit below which the last two windows add nothing.

Runner = Callable[[Iterable[Callable[[], Any]]], list[Any]]


def _in_turn(jobs: Iterable[Callable[[], Any]]) -> list[Any]:
    return [job() for job in jobs]


class Warmup:
    """After `run`, `pilot` holds draws from a cautious exact chain, and `fit` their Gaussian fit.

    The number of walkers is fixed, so the outcome depends on neither `cores` nor the clock.
    """

    def __init__(
        self,
        target: Target,
        starts: np.ndarray,
        d: int,
        work: int,
        rng: np.random.Generator,
        runner: Runner = _in_turn,
    ) -> None:
        self.target, self.d, self.work, self.rng = target, d, work, rng
        self.has_gradient = bool(target.with_gradient.code)
        self.walkers = [new_chain(starts[0], d) for _ in range(WALKERS)]
        self._starts, self._runner, self._rngs = starts, runner, rng.spawn(WALKERS)
        self._steps = np.ones(WALKERS)
        self._outside = 0.0  # The share of the last window's moves that left the support.
        self.modes, self.unvisited = 0, 0.0
        self.conditional = False  # Whether other step methods moved between the pilot's pairs of draws.
        self.fit: Fit
        self.pilot: Draws

    @property
    def n_evals(self) -> int:
        return int(sum(walker.n_evals[0] for walker in self.walkers))

    @property
    def step(self) -> float:
        return float(np.median(self._steps))

    def each(self, job: Callable[[int, np.random.Generator], Any]) -> list[Any]:
        """Run ``job(walker's index, walker's generator)`` for every walker."""
        jobs = [partial(job, i, rng) for i, rng in enumerate(self._rngs)]
        return self._runner(jobs)

    def cautious(self, langevin: bool) -> Move:
        """The family that `explore` adapts; `step_size` is its largest step."""
        return Move(langevin, dof=4.0 + self.d, step_size=1.5, compensation=1.0, jitter=0.1)

    def window(self, walker_fits: list[Fit], move: Move, length: int, duration: float = 2.5) -> Draws:
        """Advance every walker. Rows are grouped by walker, and thinned where d is large to bound memory."""
        thin = -(-length // 64) if self.d > 512 else 1
        rows = length // thin
        width = self._starts.shape[1]
        out = Draws(*(np.empty((WALKERS, rows, *shape)) for shape in ((width,), (self.d,), ())))

        def job(i: int, rng: np.random.Generator) -> tuple[float, int]:
            adaptation = np.array([self._steps[i], 0.0, 0.0])
            own = Draws(*(array[i] for array in out))
            fit, walker = walker_fits[i], self.walkers[i]
            outside = explore(self.target, fit, move, walker, rng, adaptation, duration, thin, own)
            return adaptation[0], outside

        self._steps, outside = np.transpose(self.each(job))
        self._outside = outside.mean() / length
        return Draws(*(array.reshape(WALKERS * rows, *array.shape[2:]) for array in out))

    def stroll(self, adaptation: np.ndarray) -> Draws:
        """Two thinned draws from the first walker alone, with the caller's adaptation."""
        out = Draws(np.empty((2, self._starts.shape[1])), np.empty((2, self.d)), np.empty(2))
        move = self.cautious(self.has_gradient)
        explore(self.target, self.fit, move, self.walkers[0], self.rng, adaptation, 2.5, 3, out)
        return out

    @np.errstate(all="ignore")
    def adopt(self, draws: Draws, step: float) -> None:
        """Take `draws`, made by `stroll`, as the pilot."""
        self.pilot, self.fit, self._steps[:] = draws, self.refit(draws, self.fit), step
        self.conditional = True
        for i in range(WALKERS):
            self._place(i, draws.x[-1 - i * len(draws.x) // WALKERS])

    def misfit(self, fit: Fit) -> float:
        """The target's distance from `fit`. Draws cannot show a wall, so moves across one add to it."""
        seen = fits.misfit(fit, self.pilot.x[:, : self.d], self.pilot.logp, self.conditional)
        return float(np.hypot(seen, 2 * np.sqrt(self._outside)))

    def refit(self, draws: Draws, previous: Fit, kind: str = "auto", mixed: bool = True) -> Fit:
        """Gradients may widen the fit beyond the draws: much before these have mixed, not at a wall."""
        x, reach = draws.x[:, : self.d], 10.0 if not mixed else 1.0 if self._outside > 0.05 else 2.0
        if self.has_gradient:
            return fits.from_gradients(x, draws.gradient, previous, kind, self.work, reach)
        fit = fits.from_draws(x, previous, kind)
        # The curvature at a summit can beat a noisy covariance.
        better = kind == "auto" and fits.misfit(previous, x, draws.logp) < min(
            fits.misfit(fit, x, draws.logp), 0.5
        )
        return previous if better else fit

    def _place(self, i: int, x: np.ndarray) -> None:
        self.walkers[i].current.x[:] = x

    def _race(self, walker_fits: list[Fit], length: int) -> Draws:
        """Let each walker adapt alone, and move those that hold negligible mass to the leader."""
        rounds = 6
        for round_ in range(rounds):
            draws = self.window(walker_fits, self.cautious(self.has_gradient), length, duration=1.5)
            late = [
                Draws(*(np.split(a, WALKERS)[i][len(a) // WALKERS // 3 :] for a in draws))
                for i in range(WALKERS)
            ]
            kind = "auto" if self.d <= length // 4 else "diagonal"
            walker_fits = [
                self.refit(own, fit, kind, False) for own, fit in zip(late, walker_fits, strict=True)
            ]
            mass = np.array(
                [own.logp.mean() + fits.log_volume(f) for own, f in zip(late, walker_fits, strict=True)]
            )
            leader = int(np.argmax(mass))
            if round_ >= rounds // 2:
                for i in np.flatnonzero(mass < mass[leader] - 10 - 2 * np.sqrt(self.d)).tolist():
                    self._place(i, self.walkers[leader].current.x)
                    walker_fits[i], late[i] = walker_fits[leader], late[leader]
                    self._steps[i] = self._steps[leader]
        self.fit = walker_fits[leader]
        return Draws(*map(np.concatenate, zip(*late, strict=True)))

    def _begin(self, length: int) -> None:
        locator = Locator(self.target, self.walkers[0], self.work, self.rng)
        summits, first = locator.summits(self._starts)
        self.modes = len(summits)
        if self.modes == 1:
            self.fit = summits[0].fit
            near = locator.around(summits[0].x, self.fit, 1.0)
            drop = (summits[0].logp - near.logp.mean()) / (self.d / 2)
            if 0.4 < drop < 2.5 and fits.misfit(self.fit, near.x[:, : self.d], near.logp) < 1.5:
                for i in range(WALKERS):
                    self._place(i, near.x[i])
                return
        # The curvature does not describe the mass, so walkers from the summits race walkers from the starts.
        peaks = np.array([summit.x for summit in summits or [first]])
        rows = peaks if self.modes > 1 else np.vstack([peaks, self._starts])
        origins = np.resize(rows, (WALKERS, len(first.x)))
        walker_fits = [locator.curvature(x, locator.unit, "diagonal") for x in origins]
        for i, x in enumerate(origins):
            self._place(i, x)
            walker_fits[i] = walker_fits[i]._replace(mean=x[: self.d].copy())
        self.fit = self.refit(self._race(walker_fits, length), self.fit, mixed=False)

    @np.errstate(all="ignore")
    def run(self, tune: int) -> None:
        """Spend at most about `tune` draws of each walker; more without gradients, as draws then say less."""
        lengths = [max(12, round(share * tune)) * (1 if self.has_gradient else 4) for share in _WINDOWS]
        self._begin(lengths[0])
        for index, length in enumerate(lengths):
            self.pilot = self.window([self.fit] * WALKERS, self.cautious(self.has_gradient), length)
            settled = self.misfit(self.fit) < _NEAR_GAUSSIAN
            self.fit = self.refit(self.pilot, self.fit, mixed=index >= 2)
            if index >= 2 and settled:
                break
        self.unvisited = unvisited_mass(self.target, self.fit, self.walkers[0], self.pilot, self.rng)
