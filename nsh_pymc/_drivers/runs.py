"""What the compiled path and the step methods share: a model's posterior, and frozen chains on it."""

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from math import prod
from typing import Any

import numpy as np

from nsh_pymc._adaptation.chains import Record, new_record, run_directly
from nsh_pymc._adaptation.choose import Tuning
from nsh_pymc._adaptation.cure import Failure
from nsh_pymc._adaptation.warmup import Warmup
from nsh_pymc._decoding.decoder import Sample
from nsh_pymc._diagnostics.checks import Problem, tuning_problems
from nsh_pymc._kernels.linear_gaussian import LinearGaussian
from nsh_pymc._kernels.state import Chain
from nsh_pymc._model.density import Density
from nsh_pymc._model.mixed.density import MixedDensity
from nsh_pymc._model.structure.levels import Hierarchy
from nsh_pymc._native.guard import Guard
from nsh_pymc._native.target import Function
from nsh_pymc._transport.affine import Affine
from nsh_pymc._transport.mixed import MixedPosterior
from nsh_pymc._transport.posterior import Posterior, Runner

# Shares of `tune`: to part chains that start close, or to reach a new law.
_SETTLING, _BIASED_SETTLING = 0.02, 0.2
_STRETCH = 256  # Draws that are decoded at once: enough to repay the calls from Python.


def posterior_of(
    density: Density,
    hierarchy: Hierarchy | None,
    value_only: bool,
    guard: Guard,
    rng: np.random.Generator,
    runner: Runner | None = None,
) -> Posterior:
    """The model on its data as they are now. It is valid while `guard` lives."""
    sizes = {density.model.values_to_rvs[v].name: prod(density.shapes[v.name]) for v in density.moving}
    target, levels = density.bind(guard, value_only), hierarchy.bind(guard) if hierarchy else []
    arguments = target, sizes, density.width + 1, density.work, levels, guard, rng, runner
    if isinstance(density, MixedDensity):
        return MixedPosterior(density.bind_factors(guard), density.supports, *arguments)
    return Posterior(*arguments)


class Chains:
    """Chains of a frozen sampler, from white points `z`."""

    def __init__(self, posterior: Posterior, tuning: Tuning, z: np.ndarray, outputs: Function) -> None:
        self.tuning, self.posterior, self.outputs, self._held = tuning, posterior, outputs, list[Any]()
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
    def description(self) -> str:
        return self.tuning.choice.transport.describe(self.posterior.name)

    @property
    def positions(self) -> np.ndarray:
        return np.array([state.current.z for state in self.states])

    @property
    def done(self) -> np.ndarray:
        """The draws that each chain has made in the present or the last call of `advance`."""
        return np.array([state.n_draws[0] for state in self.states])

    def advance(self, record: Record) -> None:
        """Fill a record (chain, draw, ...). One with no columns of values skips the outputs."""
        move, jobs = self.tuning.choice.move, []
        for i, rows in enumerate(zip(*record, strict=True)):
            expand = self._expansions[i] if record.values.shape[2] else Function()
            arguments = self._targets[i], self._moves[i], self._plan, self.states[i], self._rngs[i]
            fill = partial(run_directly, *arguments, self.stale, expand)
            job = partial(self._decoding, self.states[i], fill) if record.decoded.size else fill
            jobs.append(partial(job, Record(*rows)))
            self.states[i].n_draws[0] = 0
        steps = getattr(move, "leapfrog_steps", 1) * self._plan.repeats
        try:
            self.posterior.run(jobs, [state.n_evals for state in self.states], steps * record.lp.size)
        finally:
            record.energy[...] += self._log_volume
        self.stale = False

    def _decoding(self, state: Chain, fill: Callable[[Record], None], record: Record) -> None:
        """Run a stretch at a time, so that few gradients are ever held."""
        assert self.decoder
        white, gradient = np.empty((2, min(_STRETCH, len(record.lp)), self.posterior.d))
        for start in range(0, len(record.lp), _STRETCH):
            part = Record(*(array[start : start + _STRETCH] for array in record))
            fill(part._replace(white=white, gradient=gradient))
            made = state.n_draws[0] - start
            with np.errstate(all="ignore"):
                part.decoded[:made] = self.decoder.decode(
                    Sample(white, gradient, part.values).rows(slice(made))
                )
            if made < len(part.lp):
                break

    def statistics(self, record: Record) -> dict[str, Any]:
        """The entries of `sample_stats`."""
        stats = {k: v for k, v in record._asdict().items() if v.ndim == 2} | self.constants
        if "step_size" in stats:
            stats.setdefault("leapfrog_steps", record.n_evals.copy())
        return stats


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
    chains.advance(new_record((count, int(tune * (_SETTLING if move.exact else _BIASED_SETTLING))), 0))
    return chains


def failure(found: Sequence[Problem]) -> Failure | None:
    """What a cure should mend; None if there is nothing that one could."""
    if curable := [problem for problem in found if problem.curable]:
        return Failure(any(p.diverged for p in curable), max(p.shortfall for p in curable))
    return None
