"""All that the filter's loop reads and writes."""

from typing import NamedTuple

import numpy as np

from nsh_pymc._filtering.decode import DECODERS, Draws
from nsh_pymc._filtering.joint import Frame, Joint, as_target
from nsh_pymc._filtering.learn import Learner, new_learner
from nsh_pymc._filtering.modes import Search, new_search
from nsh_pymc._filtering.peak import Peak, new_peak
from nsh_pymc._kernels.state import Chain, new_chain
from nsh_pymc._native.target import Function, Target


class Plan(NamedTuple):
    """What stays fixed. `carried` and `reported` index the outputs, of which the free variables come first.

    The step is `step_size` or, if `adaptive`, at most that. A `raw` chain moves in the model's own units.
    """

    target: Target
    step_size: float
    adaptive: bool
    raw: bool
    decoder: int
    carried: np.ndarray
    reported: np.ndarray


class Memory(NamedTuple):
    """The model's data, the count of steps, the step size, the lag-1 correlation and the last draw."""

    data: np.ndarray
    time: np.ndarray
    step_size: np.ndarray
    correlation: np.ndarray
    last: np.ndarray


class Tracker(NamedTuple):
    plan: Plan
    memory: Memory
    joint: Joint
    peak: Peak
    search: Search
    frame: Frame
    chain: Chain
    draws: Draws
    learner: Learner

    def lasting(self) -> tuple[np.ndarray, ...]:
        """The arrays that one step leaves for the next. All others are scratch."""
        joint, learner = self.joint, self.learner
        belief = joint.mean, joint.factor, joint.tangent, self.peak.axes, self.chain.current.z
        averages = learner.power, learner.curvature, learner.correlation, self.search.luck, self.search.usual
        return *self.memory, *belief, learner.scale, *averages

    def start(
        self, mean: np.ndarray, covariance: np.ndarray, scale: np.ndarray, rng: np.random.Generator
    ) -> None:
        """Set the first belief, and the rough size of each learned parameter."""
        self.joint.mean[:], self.learner.scale[:] = mean, scale
        vague = np.ix_(*[np.diag(covariance) > 0] * 2)
        self.joint.factor[vague] = np.linalg.cholesky(covariance[vague])
        self.chain.current.z[:] = rng.standard_normal(self.chain.current.z.size)


def _zeros(*shapes: int | tuple[int, int]) -> list[np.ndarray]:
    return [np.zeros(shape) for shape in shapes]


def new_tracker(
    model: Function,
    halt: np.ndarray,
    data: np.ndarray,
    free: int,
    outputs: int,
    carried: np.ndarray,
    reported: np.ndarray,
    angles: np.ndarray,
    learned: np.ndarray,
    steer: np.ndarray,
    *,
    n: int,
    propagate: bool,
    decoder: str,
    learning_rate: float,
    step_size: float,
    adaptive: bool,
    raw: bool,
) -> tuple[Tracker, object]:
    """A tracker for a `model` that reads `data`, and an object to hold while it is in use."""
    c, p = carried.size, learned.size
    d, width = free + c * propagate, outputs + free + c
    joint = Joint(model, *_zeros(c, (c, c), (d - free, p), free + c, width))
    frame = Frame(*_zeros(d, (d, d), d))
    target, held = as_target(joint, frame)
    return Tracker(
        Plan(target, step_size, adaptive, raw, DECODERS.index(decoder), carried, reported),
        Memory(data, np.zeros(1, np.int64), np.array([step_size]), np.zeros(1), np.full(free, np.nan)),
        joint,
        new_peak(d, outputs, width, angles),
        new_search(d),
        frame,
        new_chain(np.zeros(d), d, halt),
        Draws(*_zeros((n, width), (n, outputs), (n, outputs), outputs, outputs, (c, c))),
        new_learner(learning_rate, learned, steer, c),
    ), held
