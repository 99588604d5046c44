"""Whole chains, compiled."""

import logging
import os
import pickle
from collections.abc import Mapping, Sequence
from dataclasses import replace
from math import inf
from numbers import Real
from typing import Any, Literal

import cloudpickle
import numpy as np
import pymc as pm
import xarray as xr
from pymc.initial_point import StartDict
from pymc.util import RandomState

from nsh_pymc._adaptation.choose import eligible
from nsh_pymc._adaptation.settings import Settings
from nsh_pymc._arguments import names, one_of, whole
from nsh_pymc._compiler.check import Schedule
from nsh_pymc._diagnostics.checks import Problem, warn
from nsh_pymc._drivers.binding import posterior_of
from nsh_pymc._drivers.call import Call, Request
from nsh_pymc._drivers.compiled_run import check_memory
from nsh_pymc._drivers.idata import Additions
from nsh_pymc._drivers.kept import DEFAULT_TUNE, Kept
from nsh_pymc._drivers.pymc_keywords import takes_pymc_keywords
from nsh_pymc._drivers.runs import Chains
from nsh_pymc._model.mixed.density import density_of
from nsh_pymc._model.outputs import Outputs
from nsh_pymc._model.structure.levels import Hierarchy
from nsh_pymc._native.guard import Guard
from nsh_pymc._native.target import Function
from nsh_pymc._native.threads import workers
from nsh_pymc._options import Options
from nsh_pymc._posterior.monitor import Monitor
from nsh_pymc._posterior.posterior import WARMUP_CHAINS, Posterior, Report
from nsh_pymc._results import DECODED, STAMP
from nsh_pymc._transport.transport import apply

_LOG = logging.getLogger("nsh_pymc")
_WORTH_COMPILING = 2e9  # Numbers read in a run, above which a gradient-free function repays its compilation.
_CHAINS, _CORES = 4, min(os.cpu_count() or 1, WARMUP_CHAINS)


def _interruption(chains: int, draws: int) -> Problem:
    return Problem(
        f"The run was interrupted: this result has {chains} chains of {draws:,} draws, and any cure that was "
        "under way has not been made. Sample again, and let it finish."
    )


class Sampler:
    """A compiled model, as made by `nsh.compile`.

    It can be pickled, with its tuning and its chains' positions. The copy has its own `model`, and compiles
    that at its first call.
    """

    _options = Options()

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
        self._outputs: dict[tuple[str, ...] | None, tuple[Outputs, int]] = {}
        self._last: Kept | None = None
        self._checks = Schedule()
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
        initvals: StartDict | Sequence[StartDict | None] | None = None,
        var_names: Sequence[str] | None = None,
        random_seed: RandomState = None,
        progressbar: bool = True,
        quiet: bool = False,
        compute_convergence_checks: bool = True,
        idata_kwargs: Mapping[str, Any] | None = None,
        reuse_tuning: bool | Literal["always"] = False,
    ) -> xr.DataTree:
        """Sample the model on its data as they are now, with the keywords and the result of `nsh.sample`.

        Parameters
        ----------
        reuse_tuning
            Continue the last call's chains with its parameters and no warm-up. After `pm.set_data`, the fit
            is moved and rescaled first, and checked. If it will not do, the sampler is tuned again, and the
            attribute `retuned` says why. "always" is for a deadline: it never tunes, and warns instead.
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
        draws, tune = whole("draws", draws), None if tune is None else whole("tune", tune, 0)
        if isinstance(reuse_tuning, str):
            one_of("reuse_tuning", reuse_tuning, (False, True, "always"))
        chains = whole("chains", chains) if chains is not None else None
        cores = whole("cores", cores) if cores is not None else _CORES
        if target_ess is not None and not (isinstance(target_ess, Real) and 0 < target_ess < inf):
            raise ValueError(f"target_ess must be a positive number, or None, but is {target_ess!r}.")
        if self._density.is_outdated():
            self._read(self.model, self._density.rewrites)
        additions = Additions(self.model, idata_kwargs, var_names) if idata_kwargs else None
        outputs = self._current_outputs(additions.var_names if additions else var_names)
        kept = self._last if reuse_tuning else None
        if reuse_tuning and not kept:
            raise ValueError(
                "There is no tuning to reuse for this model as it now is: sample once without reuse_tuning."
            )
        if kept:
            kept.check(settings, chains)
            settings, chains, tune = kept.settings, len(kept.positions), kept.tune if tune is None else tune
        else:
            settings, chains = replace(settings, n=n or draws), chains or _CHAINS
            tune = DEFAULT_TUNE if tune is None else tune
            outputs.columns(settings.tune_for)
        check_memory(chains, draws, outputs.width * (1 + len(DECODED) * settings.decodes))

        rng = np.random.default_rng(random_seed)
        request = Request(settings, draws, chains, tune, initvals, target_ess, reuse_tuning != "always")
        while True:
            call = self._call(request, outputs, kept, rng, cores, progressbar and not quiet)
            # The check takes milliseconds, so it is made ever more rarely, and never on reused tuning.
            is_due = (call.tuned_for or not kept) and self._checks.is_due()
            if not (is_due and (mismatch := call.mismatch())):
                break
            _LOG.warning("%s The run is made again.", mismatch)
            kept, self._checks = None, Schedule()
        tree, found = self._result(call)
        if not quiet:
            warn(found if compute_convergence_checks else found[: tree["posterior"].attrs["interrupted"]])
        return additions.add_to(tree) if additions else tree

    def _call(
        self,
        request: Request,
        outputs: Outputs,
        kept: Kept | None,
        rng: np.random.Generator,
        cores: int,
        progressbar: bool,
    ) -> Call:
        """Sample, going on from what was `kept` if anything was."""
        own = rng.integers(2**63, size=2)  # The seed of a generator that can spawn, which the user's may not.
        live = self._live.pop((outputs, self._version), None) if kept else None
        self._live.clear()
        guard = live.posterior.guard if live else Guard()
        with guard, workers(cores, progressbar, guard) as pool:
            if live and kept:
                posterior, expand = live.posterior, live.outputs
                posterior.n_evals, live.stale = 0, True
                if kept.tuned_version != self._version:  # It may have to be tuned again.
                    posterior.reseed(np.random.default_rng(own))
            else:
                posterior, expand = self._bind(request, outputs, guard, np.random.default_rng(own))
            posterior.runner, posterior.monitor = pool.run, Monitor(pool)
            call = Call(request, self._density, posterior, outputs, expand, self._version, self._for_reuse)
            call.make(kept, live, rng)
            return call

    def _result(self, call: Call) -> tuple[xr.DataTree, list[Problem]]:
        """The call's tree and its warnings. What `reuse_tuning` needs of the call is kept."""
        run, kept, outputs = call.run, call.kept, call.outputs
        assert run and kept
        speed = call.posterior.seconds_per_evaluation
        self._last = kept._replace(positions=run.chains.positions, seconds_per_evaluation=speed)
        if not run.interrupted:
            self._live[outputs, call.version] = run.chains
        others = run.decoded()
        if kept.reference is not None:
            others["reference_draws"] = apply(call.expand, kept.reference, outputs.width)[0][None]
        own = [_interruption(*run.trace.lp.shape)] * run.interrupted + run.other_problems() + call.warnings
        attrs = run.attributes() | {
            "sampling_time": call.seconds,
            "tuning_steps": call.tuned_for,
            "retuned": call.retuned,
            "compiler_mismatch": self._density.mismatch or "",
            "interrupted": int(run.interrupted),
            "warnings": "\n".join(found := own + run.problems),
            "sampler_warnings": "\n".join(own),
        }
        return outputs.tree(run.trace.values, run.chains.statistics(run.trace), attrs, others), found

    def _bind(
        self, request: Request, outputs: Outputs, guard: Guard, rng: np.random.Generator
    ) -> tuple[Posterior, Function]:
        """The posterior and the outputs' function, on the data as they are now."""
        settings, draws = request.settings, request.chains * request.draws
        density, hierarchy = self._density, self._hierarchy if settings.reparametrizes else None
        needs_gradient = eligible(settings, density.has_gradient)[0].method.needs_gradient
        value_only = self._for_reuse or (draws * density.work > _WORTH_COMPILING and not needs_gradient)
        posterior = posterior_of(density, hierarchy, value_only, guard, rng)
        expand, posterior.options = outputs.native.bind(guard), self._options
        if settings.decodes or settings.tune_for:
            posterior.report = Report(expand, outputs.width, request.scored(outputs), request.tune)
        return posterior, expand

    def _current_outputs(self, var_names: Sequence[str] | None) -> Outputs:
        key = (var_names,) if isinstance(var_names, str) else None if var_names is None else tuple(var_names)
        outputs, seen = self._outputs.get(key) or (Outputs(self._density, key), -1)
        version = self._version = self._density.data_version()
        if seen != version:
            outputs.read_data(self._density.any_point())
        self._outputs[key] = outputs, version
        return outputs
