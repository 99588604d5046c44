"""A filter's state, and the compiled loops that advance it."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from threading import RLock
from typing import NamedTuple

import numpy as np

from nsh_pymc._filtering.belief.laplace import FOUND, IMPOSSIBLE
from nsh_pymc._filtering.belief.mixture import GaussianSum
from nsh_pymc._filtering.belief.tiles import Tiles, of_standard_normal
from nsh_pymc._filtering.initial import FirstBelief
from nsh_pymc._filtering.inputs import Series
from nsh_pymc._filtering.update import gaussian_sum, one_gaussian
from nsh_pymc._filtering.update.allocate import Options, Recorder, new_state, new_workspace, sizes_of
from nsh_pymc._filtering.update.lost import RANGE_SDS, THRESHOLD
from nsh_pymc._filtering.update.workspace import HANDED_OVER, TOO_VAGUE, TRACKING, History
from nsh_pymc._model.one_step import OneStep
from nsh_pymc._native.guard import Guard

_WIDE_ANGLE = 1.0  # In radians. A Gaussian with a greater sd laps the circle, whatever is observed.
_RUNAWAY = 1e30  # A failure at a greater sd than this is the dynamics' fault, and not the observation's.


class StepError(ValueError):
    """A step has no posterior that the filter can fit."""


class Snapshot(NamedTuple):
    vector: np.ndarray
    generator: Mapping[str, object]


class Engine:
    """`state` names all that lasts from step to step."""

    def __init__(self, step: OneStep, options: Options, rng: np.random.Generator) -> None:
        self.step, self.options, self.rng = step, options, rng
        self.guard, self.lock, sizes = Guard(), RLock(), sizes_of(step, options)
        self._vector, self.state = new_state(step, sizes)
        self.workspace = new_workspace(step, options, sizes, self.state, self.guard)
        self.new_history = Recorder(step, options.n, sizes)
        self.data = step.data.split(self.state["memory.data"])
        self._can_tile = sizes.tiles > sizes.components and self.workspace.rules.tiles
        self.tiled: GaussianSum | None = None  # The latest belief that was tiled before its step.
        self.steps = 0  # That were ever taken, of any task.
        self._observed = step.data.columns(step.observed)

    @property
    def time(self) -> int:
        return int(self.workspace.memory.time[0])

    @property
    def lost(self) -> bool:
        return max(self.workspace.detector.surprise[0], self.workspace.detector.lead.max()) > THRESHOLD

    def start(self, data: Mapping[str, np.ndarray], first: FirstBelief) -> None:
        """Copy the model's data, and know nothing else."""
        for name, value in data.items():
            self.data[name][...] = value
        learner = self.workspace.learner
        for name, scale in self.step.learned.split(learner.scale).items():
            scale[...] = np.linalg.norm(self.data[name]) / np.sqrt(max(scale.size, 1)) or 1.0
        self.doubt_parameters()
        self.reset(first)

    def doubt_parameters(self) -> None:
        """Take each learned parameter to be wrong by about its own size."""
        learner = self.workspace.learner
        learner.variance[:] = learner.scale**2
        np.fill_diagonal(learner.error, learner.variance)

    def reset(self, first: FirstBelief) -> None:
        """Forget all but the data and what was learned."""
        for name, array in self.state.items():
            if name != "memory.data" and not name.startswith("learner."):
                array[...] = 0
        memory, belief, options = self.workspace.memory, self.workspace.belief, self.options
        memory.step_size[0], memory.last[:] = options.step_size, np.nan
        memory.hold[0] = not options.auto and len(belief.mean) > 1
        self.workspace.search.success_rate[0] = self.workspace.rules.least_lines
        self.state["chain.z"][:] = self.rng.standard_normal(self.state["chain.z"].size)
        regimes = np.flatnonzero(first.probabilities)
        count = belief.used[0] = len(regimes)
        belief.regime[:count], belief.log_weight[:count] = regimes, np.log(first.probabilities[regimes])
        belief.mean[:count], belief.axes[:count] = first.mean, np.eye(belief.axes.shape[1])
        rows, columns = np.ix_(*[np.diag(first.covariance) > 0] * 2)
        belief.factor[:count, rows, columns] = np.linalg.cholesky(first.covariance[rows, columns])
        self.survey()
        memory.vague[0] = rows.size > 0
        if first.tiles and self._can_tile:
            self._lay(Tiles(*first.tiles))
        elif (
            self._can_tile
            and (np.diag(first.covariance)[self.workspace.merging.circular] > _WIDE_ANGLE**2).any()
        ):
            self._tile()

    def _lay(self, tiles: Tiles) -> None:
        """Make these the belief's components."""
        belief, memory, count = self.workspace.belief, self.workspace.memory, len(tiles.mean)
        belief.log_weight[:count], belief.mean[:count], belief.factor[:count] = tiles
        belief.used[0], belief.regime[:count], belief.axes[:count] = count, 0, np.eye(belief.axes.shape[1])
        memory.vague[0], memory.hold[0] = False, self.workspace.rules.hold

    def _tile(self) -> None:
        """Replace the one component by tiles, each of which takes its part of the earlier scores."""
        belief = self.workspace.belief
        mean, factor = belief.mean[0], np.tril(belief.factor[0])
        unit = of_standard_normal(mean.size)
        score, tangent, count = belief.score[0].copy(), belief.tangent[0].copy(), len(unit.mean)
        self._lay(Tiles(unit.log_weight, mean + unit.mean @ factor.T, factor @ unit.factor))
        if tangent.size:
            belief.score[:count], belief.tangent[:count] = score + unit.mean @ tangent, unit.factor @ tangent
        self.tiled = self.belief()

    def belief(self) -> GaussianSum:
        """A copy."""
        belief = self.workspace.belief
        return GaussianSum._make(
            getattr(belief, name)[: belief.used[0]].copy() for name in GaussianSum._fields
        )

    def survey(self) -> None:
        """Let rivals start anywhere that the first component allows."""
        belief, detector = self.workspace.belief, self.workspace.detector
        reach = RANGE_SDS * np.linalg.norm(belief.factor[0], axis=1)
        detector.low[:], detector.high[:] = belief.mean[0] - reach, belief.mean[0] + reach

    def advance(self, series: Series, history: History, start: int = 0, stop: int | None = None) -> None:
        """Take the steps of `series` in this range, or fewer after a halt."""
        workspace, table, offset = self.workspace, series.table[:stop], start - self.time
        workspace.memory.data[self._observed] = np.nan
        workspace.chain.n_evals[0], status = 0, HANDED_OVER
        while status in (HANDED_OVER, TOO_VAGUE):
            if status == TOO_VAGUE:
                self._tile()
            loop = gaussian_sum if workspace.memory.hold[0] else one_gaussian
            status = loop.advance(workspace, self.rng, table, series.columns, history, offset + self.time)
        self.steps += offset + self.time - start
        try:
            self.guard.check()
        except Exception as error:
            error.add_note(f"{series.place} {self.time}: the model raised this.")
            raise
        if status != FOUND:
            raise StepError(f"{series.place} {self.time}: {self._explain(status)}")

    def _explain(self, status: int) -> str:
        joint = self.workspace.joint
        if status != IMPOSSIBLE or not np.abs(joint.factor).max(initial=0) < _RUNAWAY:
            return (
                "the posterior has no peak of finite width. Check that every free variable has a proper "
                "prior, and that the dynamics do not overflow."
            )
        culprits = self.step.culprits(self.workspace.memory.data, joint.mean)
        if priors := [k for k in culprits if k in self.step.free_names and k not in self.step.cases.support]:
            return (
                f"the prior of {', '.join(priors)} has no density, whatever is observed. Its parameters are "
                "invalid, or its noise is singular: an sd of 0, or a covariance without full rank. For such "
                "noise, make the state a pm.Deterministic of its previous value and of fewer free variables."
            )
        culprits = [k for k in culprits if k not in self.step.free_names] or culprits
        cause = f"the log density of {', '.join(culprits)}" if culprits else "the gradient"
        return (
            f"the data are impossible under the model, as {cause} is not finite at any state tried. Correct "
            "them, or pass NaN. (Among multivariate observations, only an MvNormal can be NaN in part.)"
        )

    @contextmanager
    def doing(self, task: int) -> Iterator[None]:
        self.workspace.plan.task[0] = task
        try:
            yield
        finally:
            self.workspace.plan.task[0] = TRACKING

    def snapshot(self) -> Snapshot:
        return Snapshot(self._vector.copy(), self.rng.bit_generator.state)

    def restore(self, snapshot: Snapshot) -> None:
        self._vector[:], self.rng.bit_generator.state = snapshot

    @contextmanager
    def transaction(self) -> Iterator[Snapshot]:
        """One thread at a time, and after an error the state is as it was."""
        with self.lock:
            before = self.snapshot()
            try:
                yield before
            except BaseException:
                self.restore(before)
                raise
            finally:
                self.guard.reset()
