"""Whole chains, compiled."""

import os
import pickle
from collections.abc import Mapping, Sequence
from dataclasses import replace
from math import inf
from numbers import Real
from time import perf_counter
from typing import Any

import cloudpickle
import numpy as np
import pymc as pm
import xarray as xr

from nsh_pymc._adaptation import recentre
from nsh_pymc._adaptation.choose import Tuning, eligible, papers_chain
from nsh_pymc._adaptation.cure import Failure, tune_until_sound
from nsh_pymc._adaptation.forecast import GAUSSIAN
from nsh_pymc._adaptation.settings import Settings
from nsh_pymc._adaptation.starts import jittered
from nsh_pymc._adaptation.warmup import Warmup, warm_up
from nsh_pymc._arguments import names, whole
from nsh_pymc._diagnostics.checks import Problem, warn
from nsh_pymc._drivers import mixed
from nsh_pymc._drivers.compiled_run import Run, check_memory
from nsh_pymc._drivers.idata import Additions
from nsh_pymc._drivers.kept import Kept
from nsh_pymc._drivers.pymc_keywords import takes_pymc_keywords
from nsh_pymc._drivers.runs import Chains, failure, posterior_of, settled
from nsh_pymc._model.mixed.density import density_of
from nsh_pymc._model.outputs import Outputs
from nsh_pymc._model.structure.levels import Hierarchy
from nsh_pymc._native.guard import Guard
from nsh_pymc._native.target import Function
from nsh_pymc._native.threads import workers
from nsh_pymc._results import DECODED, STAMP
from nsh_pymc._transport.mixed import MixedPosterior
from nsh_pymc._transport.posterior import WALKERS, Posterior, Report
from nsh_pymc._transport.transport import apply

_WORTH_COMPILING = 2e9  # Numbers read in a run, above which a gradient-free function repays its compilation.
_CHAINS, _TUNE, _CORES = 4, 1000, min(os.cpu_count() or 1, WALKERS)


def _scored(settings: Settings, outputs: Outputs) -> np.ndarray:
    """The columns that are tuned for. A call with `reuse_tuning` may keep fewer variables than were named."""
    return outputs.columns([name for name in settings.tune_for or () if name in outputs.layout])


class Sampler:
    """A compiled model, as made by `nsh.compile`.

    It can be pickled, with its tuning and its chains' positions. The copy has its own `model`, and compiles
    that at its first call.
    """

    def __init__(self, model: pm.Model | None, for_reuse: bool, rewrites: bool) -> None:
        self._for_reuse = for_reuse
        self._read(pm.modelcontext(model), rewrites)
        if for_reuse:
            self._compile(None)
            self._hierarchy.bind(Guard())

    def _compile(self, var_names: Sequence[str] | None) -> None:
        """Compile now what sampling would, so that a model that must be refused is refused here."""
        self._density.bind(guard := Guard(), value_only=self._for_reuse)
        self._current_outputs(var_names).native.bind(guard)

    def _read(self, model: pm.Model, rewrites: bool) -> None:
        self._density = density_of(model, rewrites)
        self._hierarchy = Hierarchy(self._density)
        self._outputs: dict[Any, tuple[Outputs, int]] = {}
        self._last: Kept | None = None
        self._live: dict[tuple[Outputs, int], Chains] = {}
        """The last call's chains, ready to go on with the same outputs and the same version of the data."""

    @property
    def model(self) -> pm.Model:
        """The model that is sampled, for `pm.set_data`."""
        return self._density.model

    def __getstate__(self) -> dict[str, Any]:
        """Compiled code does not survive pickling, and a model needs cloudpickle."""
        last, now = None if self._density.is_outdated() else self._last, self._density.data_version()
        if last:  # The copy counts the versions of its data from 0.
            last = last._replace(
                tuned_version=last.tuned_version - now, centred_version=last.centred_version - now
            )
        return STAMP | {
            "model": cloudpickle.dumps(self.model),
            "rewrites": self._density.rewrites,
            "last": last,
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._read(pickle.loads(state["model"]), state["rewrites"])
        self._for_reuse, self._last = True, state["last"]

    @takes_pymc_keywords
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
        target_accept: float | None = None,
        target_ess: float | None = None,
        precondition: str | None = "auto",
        reparametrize: str | None = "auto",
        order: int = 2,
        objective: str = "moments",
        decoder: str = "weighted",
        tune_for: Sequence[str] | None = None,
        tune: int | None = None,
        chains: int | None = None,
        cores: int | None = None,
        initvals: Any = None,
        var_names: Sequence[str] | None = None,
        random_seed: Any = None,
        progressbar: bool = True,
        quiet: bool = False,
        compute_convergence_checks: bool = True,
        idata_kwargs: Mapping[str, Any] | None = None,
        reuse_tuning: bool = False,
    ) -> xr.DataTree:
        """Sample the model on its data as they are now, with the keywords and the result of `nsh.sample`.

        Parameters
        ----------
        reuse_tuning
            Continue the last call's chains with its parameters and no warm-up. After `pm.set_data`, the fit
            is recentred first.
        """
        settings = Settings(
            n=n,
            methods=(method,),
            exact=exact,
            coupling=coupling,
            noise=noise,
            step_size=step_size,
            leapfrog_steps=leapfrog_steps,
            target_accept=target_accept,
            precondition=precondition,
            reparametrize=reparametrize,
            order=order,
            objective=objective,
            decoder=decoder,
            tune_for=names(tune_for),
        )
        draws, tune = whole("draws", draws), _TUNE if tune is None else whole("tune", tune, 0)
        chains = whole("chains", chains) if chains is not None else None
        cores = whole("cores", cores) if cores is not None else _CORES
        if target_ess is not None and not (isinstance(target_ess, Real) and 0 < target_ess < inf):
            raise ValueError(f"target_ess must be a positive number, or None, but is {target_ess!r}.")
        if self._density.is_outdated():
            self._read(self.model, self._density.rewrites)
        additions = Additions(self.model, idata_kwargs, var_names) if idata_kwargs else None
        density = self._density
        outputs = self._current_outputs(additions.var_names if additions else var_names)
        version, kept = self._version, self._last if reuse_tuning else None
        if reuse_tuning and not kept:
            raise ValueError(
                "There is no tuning to reuse for this model as it now is: sample once without reuse_tuning."
            )
        if kept:
            kept.check(settings, chains, version)
            settings, chains = kept.settings, len(kept.positions)
        else:
            settings, chains = replace(settings, n=n or draws), chains or _CHAINS
            outputs.columns(settings.tune_for)
        check_memory(chains, draws, outputs.width * (1 + len(DECODED) * settings.decodes))

        rng = np.random.default_rng(random_seed)
        seed = rng.integers(2**63, size=2)  # For a generator that can spawn, which the user's may not.
        live = self._live.pop((outputs, version), None) if kept else None
        self._live.clear()
        guard = live.posterior.guard if live else Guard()
        with guard, workers(cores, progressbar and not quiet, guard) as pool:
            if live:
                posterior, expand = live.posterior, live.outputs
                posterior.n_evals, live.stale = 0, True
            else:
                own = np.random.default_rng(seed)
                posterior, expand = self._bind(settings, outputs, chains * draws, tune, guard, own)
            posterior.runner, began = pool.run, perf_counter()

            def draw(ready: Chains) -> tuple[Run, list[Problem]]:
                run = Run(ready, draws, outputs, pool)
                return run, run.problems()

            if kept:
                if not live:
                    kept = kept.recentred(posterior, version, density.explain)
                    live = Chains(
                        posterior, kept.tuning_for(posterior, outputs.layout), kept.positions, expand
                    )
                live.reseed(rng)
                run, found = draw(live)
            else:
                pool.track("Warming up")
                centres = mixed.starting_points(posterior, *density.starts(initvals, chains, posterior.rng))
                starts = jittered(posterior, *centres, density.explain)
                kept, run, found = self._tune_and_draw(
                    posterior, settings, starts, tune, outputs, expand, draw
                )
            if target_ess:
                run.extend(target_ess, _scored(settings, outputs))
                found = run.problems()
            others = run.decoded()
            if kept.reference is not None:
                others["reference_draws"] = apply(expand, kept.reference, outputs.width)[0][None]
        self._last = kept._replace(
            positions=run.chains.positions, seconds_per_evaluation=posterior.seconds_per_evaluation
        )
        if not run.interrupted:
            self._live[outputs, version] = run.chains

        if isinstance(posterior, MixedPosterior):
            self._last = self._last._replace(proposals=posterior.proposals)
            found += mixed.frozen(posterior)
        if found and kept.tuned_version != kept.centred_version:
            found.append(Problem("The tuning was made for other data: sample without reuse_tuning first."))
        attrs = run.attributes() | {
            "sampling_time": perf_counter() - began,
            "tuning_steps": 0 if reuse_tuning else tune,
            "warnings": "\n".join(found),
        }
        if compute_convergence_checks and not quiet:
            warn(found)
        tree = outputs.tree(run.record.values, run.chains.statistics(run.record), attrs, others)
        return additions.add_to(tree) if additions else tree

    def _bind(
        self,
        settings: Settings,
        outputs: Outputs,
        draws: int,
        tune: int,
        guard: Guard,
        rng: np.random.Generator,
    ) -> tuple[Posterior, Function]:
        """The posterior and the outputs' function, on the data as they are now."""
        density, hierarchy = self._density, self._hierarchy if settings.reparametrizes else None
        needs_gradient = eligible(settings, density.has_gradient)[0].needs_gradient
        value_only = self._for_reuse or (draws * density.work > _WORTH_COMPILING and not needs_gradient)
        posterior = posterior_of(density, hierarchy, value_only, guard, rng)
        expand = outputs.native.bind(guard)
        if settings.decodes or settings.tune_for:
            posterior.report = Report(expand, outputs.width, _scored(settings, outputs), tune)
        return posterior, expand

    def _current_outputs(self, var_names: Sequence[str] | None) -> Outputs:
        key = (var_names,) if isinstance(var_names, str) else None if var_names is None else tuple(var_names)
        outputs, seen = self._outputs.get(key) or (Outputs(self._density, key), -1)
        version = self._version = self._density.data_version()
        if seen != version:
            outputs.read_data(self._density.any_point())
        self._outputs[key] = outputs, version
        return outputs

    def _tune_and_draw(
        self,
        posterior: Posterior,
        settings: Settings,
        starts: np.ndarray,
        tune: int,
        outputs: Outputs,
        expand: Function,
        draw: Any,
    ) -> tuple[Kept, Run, list[Problem]]:
        """Only the last attempt's draws are kept."""
        last: Any = None
        version, n = self._version, int(settings.n or 1)

        def attempt(warmup: Warmup | None, tuning: Tuning) -> Failure | None:
            nonlocal last
            last, transport = None, tuning.choice.transport  # Free the draws that failed.
            if warmup and tune:
                ready = settled(posterior, warmup, tuning, len(starts), tune, expand)
            else:
                ready = Chains(posterior, tuning, transport.inverse(starts), expand)
            is_affine = len(transport) == 1 and tuning.evidence.misfit <= GAUSSIAN
            reference = None if not warmup or settings.exact or is_affine else warmup.pilot.x
            has_mode = self._for_reuse and not isinstance(posterior, MixedPosterior)
            anchor = recentre.anchor(posterior, transport) if has_mode else recentre.Anchor(None)
            run, found = draw(ready)
            kept = Kept(settings, tuning, starts, reference, anchor, outputs.layout, version, version)
            last = kept, run, found
            return None if run.interrupted else failure(found)

        if isinstance(posterior, MixedPosterior):
            mixed.tune_mixed(posterior, starts, settings, tune, attempt)
        elif tune or settings.decodes or not settings.is_papers_chain:
            warmup = warm_up(posterior, starts, tune, settings.reparametrizes, settings.may_jump)
            tune_until_sound(posterior, warmup, settings, n, tune, attempt)
        else:
            attempt(None, papers_chain(settings, n, posterior.has_gradient))
        return last
