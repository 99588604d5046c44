"""A target with what is known of it, and the means to evaluate it and to count the evaluations."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from enum import Enum, auto
from functools import cached_property, partial
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np

from nsh_pymc._kernels.state import Chain, Kernel, new_chain
from nsh_pymc._native.guard import Guard
from nsh_pymc._native.target import Function, Target
from nsh_pymc._options import Options
from nsh_pymc._posterior.evaluation import evaluate_rows
from nsh_pymc._posterior.monitor import Monitor
from nsh_pymc._transport.effects import Level
from nsh_pymc._transport.proposal import Comparison, Proposal
from nsh_pymc._transport.transport import Draws, Transport

WARMUP_CHAINS = 4
"""The chains of a warm-up. Their number is fixed, so that its outcome does not depend on `cores`."""

_LEAST_SPARSE = 20  # Fewer coordinates are served as well by a dense fit.
_WORTH_A_THREAD = 1e-3  # Seconds. A shorter job is done before a thread would have started.

Runner = Callable[[Iterable[Callable[[], Any]]], list[Any]]


class Context(Enum):
    """What moves the entries of a point that the continuous kernel leaves alone."""

    NOTHING = auto()
    SWEEP = auto()
    PYMC = auto()


class Report(NamedTuple):
    """The `function` that gives a point's `width` outputs, and the `columns` of those whose cost counts.

    `tune` bounds the draws of each chain in a run that fits a decoder.
    """

    function: Function
    width: int
    columns: np.ndarray
    tune: int


class Posterior:
    """A point has `width` entries: the `d` coordinates that move, the context, and a mixture's label.

    The methods from `kernel` on are about the context. They do nothing unless a sweep moves it.

    Parameters
    ----------
    variables
        The name and the size of each variable that moves.
    work
        A rough size of one evaluation: the numbers that it reads.

    Attributes
    ----------
    runner
        Runs jobs in threads. No result depends on it.
    is_work_known
        Whether `work` bounds the time of an evaluation. It does not if the model runs code of its own.
    is_log_odds
        Which coordinates stand for a value between two bounds.
    prior_draws
        Gives points (row, width - 1) drawn from the prior, if there are any to be had cheaply.
    """

    proposals: np.ndarray | None = None

    def __init__(
        self,
        target: Target,
        variables: dict[str, int],
        width: int,
        work: int,
        levels: Sequence[Level],
        guard: Guard,
        rng: np.random.Generator,
    ) -> None:
        self.target, self.width, self.work, self.levels = target, width, work, levels
        self.guard, self.rng, self.options, self.monitor = guard, rng, Options(), Monitor()
        self.runner: Runner | None = None
        self.is_work_known = False
        self.prior_draws: Callable[[], np.ndarray] = partial(np.empty, (0, width - 1))
        sizes = list(variables.values())
        self.d, self.has_gradient, self.n_evals = sum(sizes), bool(target.with_gradient.code), 0
        self.is_log_odds = np.zeros(self.d, bool)
        self.context = Context.PYMC if width > self.d + 1 else Context.NOTHING
        self._names, self.owners = list(variables), np.repeat(np.arange(len(sizes)), sizes)
        self.smallest_first = np.argsort(np.repeat(sizes, sizes), kind="stable")
        """The coordinates, by the size of their variables, since hyperparameters are few."""
        self.seconds_per_evaluation = np.inf
        self.traced: dict[int, Proposal | None] = {}
        """The ridge along each coordinate that has been tried."""
        self.sparsities: dict[Hashable, Any] = {}
        """The pattern of the effects' Hessian, in each set of coordinates in which it has been sought."""
        self.comparison = Comparison()
        self.report: Report | None = None
        """What a tuner needs, if the cost is not that of the plain average of the coordinates."""

    @cached_property
    def warmup_rngs(self) -> list[np.random.Generator]:
        return self.rng.spawn(WARMUP_CHAINS)

    @property
    def may_be_sparse(self) -> bool:
        """Whether a sparse factor could serve. It is measured from gradients, in a context that stays."""
        is_measurable = self.has_gradient and self.context is Context.NOTHING
        return is_measurable and self.d >= _LEAST_SPARSE and self.options.layers.sparse

    def afforded(self, evaluations: float) -> int:
        """So many evaluations for a search or a check, or fewer where each is dear."""
        options = self.options.warmup
        share = np.clip(options.cheap_work / self.work, options.least_share, 1) if options.frugality else 1
        return int(evaluations * share)

    def reopen_comparison(self) -> None:
        """Let every way of standardising the effects compete again."""
        self.comparison = Comparison()

    def reseed(self, rng: np.random.Generator) -> None:
        self.rng = rng
        vars(self).pop("warmup_rngs", None)

    def progress(self) -> dict[str, Any]:
        """What warm-up has changed here, from which another posterior of the same model can `resume`."""
        names = "rng", "warmup_rngs", "traced", "sparsities", "comparison", "n_evals", "proposals"
        return {name: value for name, value in vars(self).items() if name in names}

    def resume(self, progress: dict[str, Any]) -> None:
        vars(self).update(progress)
        self.adopt(self.proposals)

    def name(self, coordinates: np.ndarray) -> str:
        return ", ".join(self._names[k] for k in np.unique(self.owners[coordinates]))

    def chain(self, z: np.ndarray, scratch_rows: int = 0) -> Chain:
        return new_chain(z, self.d, self.guard.halt, scratch_rows)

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
        held, count = list[object](), np.zeros(1, np.int64)
        target = transport.pull_back_one(self.target, draws.gradient.shape[1] > 0, self.width, held)
        self.run(
            [partial(evaluate_rows, target, draws, np.empty(self.width), count, self.guard.halt)],
            [count],
            len(z),
        )
        return draws

    def kernel(self, move: Kernel, transport: Transport, held: list[object], gain: float = 0.0) -> Any:
        """What one chain runs, to make that move. It is valid while `held` lives.

        With a positive `gain`, the proposals of a sweep adapt.
        """
        return move

    def learn(self, kernels: Sequence[Any], z: np.ndarray) -> None:
        """Keep what the adapting `kernels` have learnt of the context, in making the draws `z`."""

    def adopt(self, proposals: Any) -> None:
        """Take over the `proposals` of an earlier posterior of the same model."""

    def context_entropy(self, kernel: Any, transitions: int) -> tuple[float, int]:
        """The context's entropy along an adapting kernel's path, and how many elements' part is a guess."""
        return 0.0, 0

    def feasible(self, x: np.ndarray, clip: bool = False) -> np.ndarray:
        """The points, with another context where theirs is impossible, if one can be found.

        One that is out of bounds is left so, as a user's mistake, unless it is to be clipped.
        """
        return x

    def switched_on(self, x: np.ndarray, levels: int) -> np.ndarray:
        """The points, with every indicator on that can switch off an effect of the first `levels`."""
        return x

    def frozen(self, transport: Transport, z: np.ndarray) -> list[str]:
        """The elements of the context that a constraint keeps from moving, at a white draw."""
        return []
