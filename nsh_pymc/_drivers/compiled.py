"""Whole chains, compiled."""

import os
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np
import psutil
import pymc as pm
import xarray as xr

from nsh_pymc._adaptation.choose import Tuning, choose, untuned
from nsh_pymc._adaptation.kernels.chain import Record, new_record, run, translate
from nsh_pymc._adaptation.kernels.state import Chain, new_chain
from nsh_pymc._adaptation.search import GAUSSIAN
from nsh_pymc._adaptation.settings import Settings
from nsh_pymc._adaptation.starts import jittered
from nsh_pymc._adaptation.warmup import WALKERS, Warmup
from nsh_pymc._arguments import whole
from nsh_pymc._diagnostics.checks import bias_note, problems, warn
from nsh_pymc._model.density import Density
from nsh_pymc._model.outputs import Outputs
from nsh_pymc._native.guard import Guard
from nsh_pymc._native.target import Function, Target
from nsh_pymc._native.threads import Workers, workers

_WORTH_COMPILING = 2e9  # Numbers read in a run, above which a gradient-free function repays its compilation.


class _Tuned(NamedTuple):
    """Chains that are ready to be kept. `pilot` holds exact draws, against which a biased chain is judged."""

    settings: Settings
    tuning: Tuning
    positions: np.ndarray
    pilot: np.ndarray | None
    data_version: int


class Sampler:
    """A compiled model, as made by `compile`."""

    def __init__(self, model: pm.Model | None, for_reuse: bool) -> None:
        self._density = Density(pm.modelcontext(model))
        self._for_reuse = for_reuse
        self._outputs: dict[Any, tuple[Outputs, int]] = {}
        self._last: _Tuned | None = None
        if for_reuse:
            self._density.bind(Guard(), value_only=True)
            self._current_outputs(None).native.bind(Guard())

    def sample(
        self,
        draws: int = 1000,
        *,
        n: int | None = None,
        method: str = "auto",
        exact: bool = True,
        coupling: float | None = None,
        noise: float | None = None,
        step_size: float | None = None,
        leapfrog_steps: int | None = None,
        precondition: str | None = "auto",
        order: int = 2,
        objective: str = "moments",
        tune: int = 1000,
        chains: int | None = None,
        cores: int | None = None,
        initvals: Any = None,
        var_names: Sequence[str] | None = None,
        random_seed: Any = None,
        progressbar: bool = True,
        reuse_tuning: bool = False,
    ) -> xr.DataTree:
        """Warm up, tune for a budget of `n` draws, and run the chains. Ctrl-C returns the draws so far.

        Parameters
        ----------
        draws
            Kept draws per chain.
        n
            The budget: how many consecutive draws one decision rests on. Default: `draws`.
        method
            "auto", "langevin" or "linear_gaussian".
        exact
            False drops the Metropolis correction, trading bias for variance.
        coupling, noise, step_size, leapfrog_steps
            Held fixed if given, in the preconditioner's units; otherwise tuned.
        precondition
            "auto", "dense", "low_rank", "diagonal", or None for raw coordinates.
        order, objective
            The cost counts moments up to `order`. "kl" tunes the unadjusted linear-Gaussian chain on the
            joint KL divergence instead.
        tune
            The most warm-up draws per walker. With 0, chains begin at their starts, and whatever is left to
            be tuned gets a minimal warm-up on the side.
        chains, cores, initvals, var_names, random_seed, progressbar
            As in `pm.sample`, with 4 chains by default. Variables in `initvals` are not jittered.
        reuse_tuning
            Continue the last call's chains with its parameters and no warm-up, also after `pm.set_data`.

        Returns
        -------
        The DataTree that `pm.sample` returns, with the tuned parameters and predicted cost in `sample_stats`.

        Warns
        -----
        SamplingWarning
            If the draws should not be trusted.
        """
        settings = Settings(
            n, method, exact, coupling, noise, step_size, leapfrog_steps, precondition, order, objective
        )
        draws, tune = whole("draws", draws), whole("tune", tune, 0)
        chains = whole("chains", chains) if chains is not None else None
        cores = whole("cores", cores) if cores is not None else min(os.cpu_count() or 1, WALKERS)
        if self._density.is_outdated():
            self._density, self._outputs, self._last = Density(self._density.model), {}, None
        density, outputs = self._density, self._current_outputs(var_names)
        settings.check_gradient(density.has_gradient)
        tuned = self._reusable(settings, chains) if reuse_tuning else None
        chains = len(tuned.positions) if tuned else chains or 4
        _check_memory(chains, draws, outputs.width)

        rng = np.random.default_rng(np.random.default_rng(random_seed).integers(2**63, size=2))
        heavy = chains * draws * density.work > _WORTH_COMPILING and not settings.needs_langevin
        guard = Guard()
        target = density.bind(guard, value_only=self._for_reuse or heavy)
        expand = outputs.native.bind(guard)
        began, warmup_evals = perf_counter(), 0
        with guard, workers(cores, progressbar, guard) as pool:
            if tuned is None:
                tuned, warmup_evals = self._warm_up(
                    target, settings, n or draws, tune, chains, initvals, rng, pool
                )
            states = [new_chain(x, density.size, guard.halt) for x in tuned.positions]
            record = new_record((chains, draws), outputs.width)
            pool.track("Sampling", chains * draws, lambda: sum(int(state.n_draws[0]) for state in states))
            try:
                _advance(target, tuned.tuning, states, rng, expand, record, pool)
            except KeyboardInterrupt:
                if not any(state.n_draws[0] for state in states):
                    raise
                record = _salvage(record, np.array([state.n_draws[0] for state in states]))
            self._last = tuned._replace(positions=np.array([state.current.x for state in states]))

            stats = record._asdict() | tuned.tuning.stats()
            values, reference = stats.pop("values"), None
            if tuned.pilot is not None:
                translate(expand, tuned.pilot, reference := np.empty((len(tuned.pilot), outputs.width)))
            found = problems(values, stats, outputs.name_of)
        if found and tuned.data_version != density.data_version():
            found.append("The tuning was made for other data: sample without reuse_tuning before all else.")
        attrs = {
            "sampling_time": perf_counter() - began,
            "tuning_steps": 0 if reuse_tuning else tune,
            "warmup_evals": warmup_evals,
            "method": "langevin" if tuned.tuning.move.langevin else "linear_gaussian",
            "preconditioner_rank": len(tuned.tuning.fit.stretch),
            "bias": bias_note(stats) or "none",
            "warnings": "\n".join(found),
        }
        warn(found)
        return outputs.tree(values, stats, attrs, reference)

    def _current_outputs(self, var_names: Sequence[str] | None) -> Outputs:
        key = (var_names,) if isinstance(var_names, str) else None if var_names is None else tuple(var_names)
        outputs, seen = self._outputs.get(key) or (Outputs(self._density, key), -1)
        version = self._density.data_version()
        if seen != version:
            outputs.read_data(self._density.starts(None, 1, np.random.default_rng(0))[0][0])
        self._outputs[key] = outputs, version
        return outputs

    def _reusable(self, settings: Settings, chains: int | None) -> _Tuned:
        last = self._last
        if last is None:
            raise ValueError(
                "There is no tuning to reuse for this model's shapes: sample once without reuse_tuning."
            )
        defaults = Settings()
        given = {k: v for k, v in vars(settings).items() if v != getattr(defaults, k)}
        if replace(last.settings, **given) != last.settings or chains not in (None, len(last.positions)):
            raise ValueError(
                "reuse_tuning continues the last call's chains: leave out chains and the settings."
            )
        if last.data_version == self._density.data_version():
            return last
        if not (last.tuning.move.exact or last.tuning.move.langevin):
            raise ValueError(
                "The data have changed, and the unadjusted linear-Gaussian chain sees them only in warm-up: "
                "sample without reuse_tuning."
            )
        return last._replace(pilot=None)

    def _warm_up(
        self,
        target: Target,
        settings: Settings,
        n: int,
        tune: int,
        chains: int,
        initvals: Any,
        rng: np.random.Generator,
        pool: Workers,
    ) -> tuple[_Tuned, int]:
        density, d = self._density, self._density.size
        pool.track("Warming up")
        checker = new_chain(np.zeros(d), d)
        positions = jittered(target, checker, *density.starts(initvals, chains, rng), rng, density.explain)
        tuning, pilot, n_evals = untuned(settings, n, d), None, int(checker.n_evals[0])
        if tune or not settings.is_papers_chain:
            warmup = Warmup(target, positions, d, density.work, rng, pool.run)
            warmup.run(tune)
            tuning = choose(warmup, settings, n)
            n_evals += warmup.n_evals
            if not settings.exact and (tuning.misfit > GAUSSIAN or settings.precondition is None):
                pilot = warmup.pilot.x
        if tune:
            rows = np.linspace(len(warmup.pilot.x) - 1, 0, chains, endpoint=False).astype(int)
            states = [new_chain(tuning.stationary_start(x, rng), d) for x in warmup.pilot.x[rows]]
            # A short run parts chains that began close together, and lets a biased one settle.
            settling = new_record((chains, tune // (50 if settings.exact else 5)), 0)
            _advance(target, tuning, states, rng, Function(), settling, pool)
            positions = np.array([state.current.x for state in states])
            n_evals += sum(int(state.n_evals[0]) for state in states)
        return _Tuned(replace(settings, n=n), tuning, positions, pilot, density.data_version()), n_evals


def _advance(
    target: Target,
    tuning: Tuning,
    states: list[Chain],
    rng: np.random.Generator,
    expand: Function,
    record: Record,
    pool: Workers,
) -> None:
    jobs = [
        partial(run, target, tuning.fit, tuning.move, state, own_rng, True, expand, Record(*rows))
        for state, own_rng, *rows in zip(states, rng.spawn(len(states)), *record, strict=True)
    ]
    pool.run(jobs)


def _salvage(record: Record, done: np.ndarray) -> Record:
    """The largest rectangle of draws in chains of unequal length."""
    length = max(done, key=lambda length: length * (done >= length).sum())
    return Record(*(array[done >= length, :length] for array in record))


def _check_memory(chains: int, draws: int, width: int) -> None:
    per_draw = sum(array.nbytes for array in new_record((1,), width))
    needed, free = chains * draws * per_draw, psutil.virtual_memory().available
    if needed > free:
        raise MemoryError(
            f"{chains} chains of {draws:,} draws of {width:,} values need {needed / 1e9:,.1f} GB, and "
            f"{free / 1e9:,.1f} GB is free. Ask for fewer draws or chains, or fewer variables (var_names)."
        )


def compile(model: pm.Model | None = None) -> Sampler:
    """Compile a model (default: the one in context) once, for many calls of ``.sample``.

    Later calls see `pm.set_data` without compiling again, unless a free variable changes shape.
    """
    return Sampler(model, for_reuse=True)


def sample(draws: int = 1000, *, model: pm.Model | None = None, **keywords: Any) -> xr.DataTree:
    """Compile a model (default: the one in context) and sample it, with the keywords of `Sampler.sample`."""
    return Sampler(model, for_reuse=False).sample(draws, **keywords)
