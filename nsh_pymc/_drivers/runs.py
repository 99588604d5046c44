"""Frozen chains on a posterior, which the compiled path and the step methods share."""

from collections import deque
from collections.abc import Generator, Iterator
from contextlib import suppress
from functools import cached_property, partial
from time import perf_counter
from typing import Any

import numpy as np

from nsh_pymc._adaptation.chains import Trace, new_trace, run_directly
from nsh_pymc._adaptation.choose import Tuning
from nsh_pymc._adaptation.warmup import Warmup
from nsh_pymc._decoding.decoder import Sample
from nsh_pymc._diagnostics.checks import Problem, frozen_problems, tuning_problems
from nsh_pymc._kernels.linear_gaussian import LinearGaussian
from nsh_pymc._kernels.state import Chain, Tree
from nsh_pymc._native.target import Function
from nsh_pymc._posterior.posterior import Posterior
from nsh_pymc._transport.affine import Affine

# Shares of `tune`: to part chains that start close, or to reach a new law.
_SETTLING, _BIASED_SETTLING = 0.02, 0.2
_STRETCH = 256  # Draws that are decoded at once: enough to repay the calls from Python.
# Seconds. A chain's turn doubles until it takes the second, which is about as long as Ctrl-C may be unfair.
_FIRST_TURN, _TURN = 0.002, 0.02
# The whole points that a trace keeps, over all chains: enough to catch any stay that the checks would.
_THINNED, _THINNED_NUMBERS, _LEAST_THINNED = 512, 2**18, 64


class Chains:
    """Chains of a frozen sampler, from white points `z`."""

    def __init__(self, posterior: Posterior, tuning: Tuning, z: np.ndarray, outputs: Function) -> None:
        self.tuning, self.posterior, self.outputs, self._held = tuning, posterior, outputs, list[object]()
        self.decoder = tuning.decoding.decoder if tuning.decoding else None
        move, transport = tuning.choice[:2]
        self.states = [posterior.chain(row, move.scratch_rows) for row in z]
        self._rngs = posterior.rng.spawn(len(z))
        self._targets = [transport.pull_back(posterior.target, posterior.width, self._held) for _ in z]
        self._expansions = [transport.push(outputs, posterior.width, self._held) for _ in z]
        self._moves = [posterior.kernel(move, transport, self._held) for _ in z]
        self._plan = tuning.schedule
        # A constant in the energy means nothing, and without the fit's a Gaussian's energy is half a χ².
        has_volume = transport and isinstance(transport[-1], Affine) and self._plan.evaluates
        self._log_volume = transport[-1].log_volume if has_volume else 0.0  # type: ignore[attr-defined]
        self.stale = True
        """Whether the target or a position has changed since the last transition."""

    def reseed(self, rng: np.random.Generator) -> None:
        """Give the chains new streams. Setting a state is far quicker than making a generator."""
        raw: Any = rng.bit_generator.random_raw((len(self._rngs), 4))
        for own, (a, b, c, d) in zip(self._rngs, raw.tolist(), strict=True):
            words = {"state": a << 64 | b, "inc": c << 64 | d | 1}
            own.bit_generator.state = {
                "bit_generator": "PCG64",
                "state": words,
                "has_uint32": 0,
                "uinteger": 0,
            }

    @cached_property
    def constants(self) -> dict[str, Any]:
        return self.tuning.stats()

    @cached_property
    def tuning_problems(self) -> list[Problem]:
        return tuning_problems(self.constants)

    @cached_property
    def frozen_problems(self) -> list[Problem]:
        return frozen_problems(self.posterior.frozen(self.tuning.choice.transport, self.states[0].current.z))

    @cached_property
    def description(self) -> str:
        return self.tuning.choice.transport.describe(self.posterior.name)

    @property
    def positions(self) -> np.ndarray:
        return np.array([state.current.z for state in self.states])

    @property
    def done(self) -> np.ndarray:
        """The draws that each chain has made in the present or the last call of `advance`."""
        return np.array([state.n_draws[0] for state in self.states])

    @property
    def memory(self) -> tuple[list[Chain], list[np.random.Generator]]:
        """All that the next draw depends on. It is not a copy."""
        return self.states, self._rngs

    @memory.setter
    def memory(self, saved: tuple[list[Chain], list[np.random.Generator]]) -> None:
        self.states = [state._replace(halt=self.posterior.guard.halt) for state in saved[0]]
        self._rngs, self.stale = saved[1], False

    def new_trace(self, draws: int, columns: int, decoded: bool = False) -> Trace:
        """With room for every statistic, and for some whole points."""
        count, width = len(self.states), self.posterior.width
        rows = -(-max(min(_THINNED, _THINNED_NUMBERS // width), _LEAST_THINNED) // count)
        thinned = draws // -(-draws // rows), width
        return new_trace((count, draws), columns, 0, decoded, self.tuning.family.builds_trees, thinned)

    def advance(self, trace: Trace, label: str = "", first: int = 0, length: int = 0) -> None:
        """Fill a trace (chain, draw, ...), and show that under any `label`.

        One with no columns of values skips the outputs. The chains take short turns, so that after Ctrl-C
        all have about as many draws, however few the cores. No draw depends on where a turn ends.
        The trace may be the part, from draw `first` on, of a run of this `length`.
        """
        for state in self.states:
            state.n_draws[0] = first
            state.n_divergences[0] *= first > 0
        length = length or trace.lp.shape[1]
        if label:
            self.posterior.monitor.phase(label, self.states, len(self.states) * length)
        runs = [self._run(i, Trace(*rows), length) for i, rows in enumerate(zip(*trace, strict=True))]
        jobs = [partial(_take_turns, deque(runs))] * len(runs)
        try:
            self.posterior.run(
                jobs, [state.n_evals for state in self.states], self._least_work * trace.lp.size
            )
        finally:
            for run in runs:
                run.close()
            trace.energy[...] += self._log_volume
        self.stale = False

    @property
    def _least_work(self) -> int:
        """The evaluations in a draw."""
        return self.tuning.choice.move.least_evaluations * self._plan.repeats

    def _run(self, i: int, trace: Trace, length: int) -> Generator[None]:
        """Fill one chain's trace, and pause after each turn.

        A decoder reads a stretch at a time, so that few gradients are ever held.
        """
        if not trace.decoded.size:
            yield from self._turns(i, trace, length)
            return
        assert self.decoder
        white, gradient = np.empty((2, min(_STRETCH, len(trace.lp)), self.posterior.d))
        for start in range(0, len(trace.lp), _STRETCH):
            part, before = trace.span(start, start + _STRETCH), self.states[i].n_draws[0]
            try:
                yield from self._turns(i, part._replace(white=white, gradient=gradient), length)
            finally:
                made = self.states[i].n_draws[0] - before
                with np.errstate(all="ignore"):
                    part.decoded[:made] = self.decoder.decode(
                        Sample(white, gradient, part.values).rows(slice(made))
                    )
            if made < len(part.lp):
                break
            yield

    def _turns(self, i: int, part: Trace, length: int) -> Iterator[None]:
        """Fill a `part` of a trace of this `length`."""
        state, expand = self.states[i], self._expansions[i] if part.values.shape[1] else Function()
        plan = self._plan._replace(thinning=length // len(part.thinned)) if len(part.thinned) else self._plan
        fill = partial(run_directly, self._targets[i], self._moves[i], plan, state, self._rngs[i])
        start, size = 0, max(1, int(_FIRST_TURN / (self.posterior.seconds_per_evaluation * self._least_work)))
        while True:
            began, is_last = perf_counter(), start + size >= len(part.lp)
            turn = part if is_last and not start else part.span(start, start + size)
            fill(bool(self.stale and not state.n_draws[0]), expand, turn)
            if is_last or state.halt[0]:
                return
            start, size = start + size, size * (2 if perf_counter() - began < _TURN else 1)
            yield

    def statistics(self, trace: Trace) -> dict[str, Any]:
        """The entries of `sample_stats`."""
        stats = {k: v for k, v in trace._asdict().items() if v.ndim == 2} | self.constants
        if trace.tree.shape[2]:
            kinds = Tree.__annotations__.items()
            stats |= {name: trace.tree[..., i].astype(kind) for i, (name, kind) in enumerate(kinds)}
            stats["leapfrog_steps"] = trace.n_evals.copy()
        return stats


def _take_turns(waiting: deque[Generator[None]]) -> None:
    """Until no chain is waiting. Several threads may share the queue."""
    while True:
        try:
            run = waiting.popleft()
        except IndexError:
            return
        with suppress(StopIteration):
            next(run)
            waiting.append(run)


def settled(
    posterior: Posterior, warmup: Warmup, tuning: Tuning, count: int, tune: int, outputs: Function
) -> Chains:
    """Chains that begin in their stationary law."""
    move, transport = tuning.choice[:2]
    z = transport.inverse(
        warmup.pilot.x[np.linspace(len(warmup.pilot.x) - 1, 0, count, endpoint=False, dtype=int)]
    )
    if isinstance(move, LinearGaussian) and not move.exact:  # Its law is known, and it may mix very slowly.
        sd = move.noise / np.sqrt(1 - move.coupling**2)
        z[:, : posterior.d] = sd * posterior.rng.standard_normal((count, posterior.d))
    chains = Chains(posterior, tuning, z, outputs)
    chains.advance(new_trace((count, int(tune * (_SETTLING if move.exact else _BIASED_SETTLING))), 0))
    return chains
