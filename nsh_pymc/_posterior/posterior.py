"""A posterior as warm-up sees it, and what a layer's fit is given and gives back."""

from collections.abc import Callable, Iterable, Sequence
from functools import cached_property, partial
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np

from nsh_pymc._kernels.state import Chain, Kernel, new_chain
from nsh_pymc._native.guard import Guard
from nsh_pymc._native.jit import jit, kernel
from nsh_pymc._native.linalg import copy, dot
from nsh_pymc._native.target import Function, Target, log_density
from nsh_pymc._transport.effects import Level
from nsh_pymc._transport.layer import Layer
from nsh_pymc._transport.transport import Draws, Transport

WALKERS = 4
"""The chains of a warm-up. Their number is fixed, so that its outcome does not depend on `cores`."""

AUTOCORRELATION = 2.5
"""The pilot draws that are worth one independent draw, as is usual for no-U-turn draws' squares."""

_DIFFERENCE = 1e-3  # The span of central differences, in white coordinates.
_WORTH_A_THREAD = 1e-3  # Seconds. A shorter job is done before a thread would have started.

Runner = Callable[[Iterable[Callable[[], Any]]], list[Any]]


@kernel
def evaluate(target: Target, z: np.ndarray, gradient: np.ndarray, n_evals: np.ndarray) -> float:
    """The log density, or NaN if the gradient is not finite. Differences stand in for a missing gradient."""
    if target.with_gradient.code or not gradient.size:
        logp = log_density(target, z, gradient, n_evals)
    else:
        nothing = gradient[:0]
        logp = log_density(target, z, nothing, n_evals)
        for i in range(gradient.size):
            centre = z[i]
            z[i] = centre + _DIFFERENCE
            above = log_density(target, z, nothing, n_evals)
            z[i] = centre - _DIFFERENCE
            gradient[i] = (above - log_density(target, z, nothing, n_evals)) / (2 * _DIFFERENCE)
            z[i] = centre
    return logp if dot(gradient, gradient) < np.inf else np.nan


@jit
def _survey(target: Target, draws: Draws, z: np.ndarray, n_evals: np.ndarray, halt: np.ndarray) -> None:
    for row in range(len(draws.x)):
        if not halt[0]:
            copy(draws.x[row], z)
            draws.logp[row] = evaluate(target, z, draws.gradient[row], n_evals)


class Report(NamedTuple):
    """The `function` that gives a point's `width` outputs, and the `columns` of those whose cost counts.

    `tune` bounds the draws of each walker in a run that fits a decoder.
    """

    function: Function
    width: int
    columns: np.ndarray
    tune: int


class Posterior:
    """A target with what is known of it, and the means to evaluate it and to count the evaluations.

    A point has `width` entries: the `d` coordinates that move, the context, and a mixture's label.

    Parameters
    ----------
    variables
        The name and the size of each variable that moves.
    work
        A rough size of one evaluation: the numbers that it reads.
    runner
        Runs jobs in threads. No result depends on it.
    """

    def __init__(
        self,
        target: Target,
        variables: dict[str, int],
        width: int,
        work: int,
        levels: Sequence[Level],
        guard: Guard,
        rng: np.random.Generator,
        runner: Runner | None = None,
    ) -> None:
        self.target, self.width, self.work, self.levels = target, width, work, levels
        self.guard, self.rng, self.runner = guard, rng, runner
        sizes = list(variables.values())
        self.d, self.has_gradient, self.n_evals = sum(sizes), bool(target.with_gradient.code), 0
        self._names, self.owners = list(variables), np.repeat(np.arange(len(sizes)), sizes)
        self.smallest_first = np.argsort(np.repeat(sizes, sizes), kind="stable")
        """The coordinates, by the size of their variables, since hyperparameters are few."""
        self.seconds_per_evaluation = np.inf
        self.traced: dict[int, Proposal | None] = {}
        """The ridge along each coordinate that has been tried."""
        self.report: Report | None = None
        """What a tuner needs, if the cost is not that of the plain average of the coordinates."""

    @cached_property
    def walker_rngs(self) -> list[np.random.Generator]:
        return self.rng.spawn(WALKERS)

    def name(self, coordinates: np.ndarray) -> str:
        return ", ".join(self._names[k] for k in np.unique(self.owners[coordinates]))

    def chain(self, z: np.ndarray, scratch_rows: int = 0) -> Chain:
        return new_chain(z, self.d, self.guard.halt, scratch_rows)

    def kernel(self, move: Kernel, transport: Transport, held: list[Any]) -> Any:
        """What one chain runs, to make that move. It is valid while `held` lives."""
        return move

    def run(
        self, jobs: Sequence[Callable[[], Any]], counts: Sequence[np.ndarray], expected: float
    ) -> list[Any]:
        """The results of jobs that make about `expected` evaluations in all, and count them in `counts`."""
        began, before = perf_counter(), sum(int(count[0]) for count in counts)
        try:
            if self.runner and expected * self.seconds_per_evaluation > _WORTH_A_THREAD:
                return self.runner(jobs)
            results = [job() for job in jobs]
            self.guard.check()
            return results
        finally:
            made = sum(int(count[0]) for count in counts) - before
            self.n_evals += made
            if made:
                self.seconds_per_evaluation = min(
                    self.seconds_per_evaluation, (perf_counter() - began) / made
                )

    def evaluate(self, transport: Transport, z: np.ndarray, with_gradient: bool = True) -> Draws:
        """The target in the transport's white coordinates, at each row."""
        draws = Draws(np.ascontiguousarray(z), np.empty((len(z), self.d * with_gradient)), np.empty(len(z)))
        held, count = list[Any](), np.zeros(1, np.int64)
        target = transport.pull_back(self.target, self.width, held)
        self.run(
            [partial(_survey, target, draws, np.empty(self.width), count, self.guard.halt)], [count], len(z)
        )
        return draws


class View(NamedTuple):
    """Pilot `draws`, in the white coordinates of the layers chosen so far."""

    posterior: Posterior
    transport: Transport
    draws: Draws


class Proposal(NamedTuple):
    """Some layers, the number of `parameters` fitted for them, and any `benefit` that draws cannot show."""

    layers: tuple[Layer, ...]
    parameters: int
    benefit: float = 0.0
