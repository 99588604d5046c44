"""Whole chains, compiled."""

import logging
import os
import pickle
from collections.abc import Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import fields, replace
from functools import partial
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
from nsh_pymc._diagnostics.checks import warn
from nsh_pymc._drivers import many
from nsh_pymc._drivers.binding import posterior_of
from nsh_pymc._drivers.call import Call, Request
from nsh_pymc._drivers.compiled_run import check_memory
from nsh_pymc._drivers.evidence import check_evidence
from nsh_pymc._drivers.idata import Additions
from nsh_pymc._drivers.kept import DEFAULT_TUNE, Kept
from nsh_pymc._drivers.pymc_keywords import takes_pymc_keywords
from nsh_pymc._drivers.runs import Chains
from nsh_pymc._model.identity import identity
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
from nsh_pymc._store import Store

_LOG = logging.getLogger("nsh_pymc")
_WORTH_COMPILING = 2e9  # Numbers read in a run, above which a gradient-free function repays its compilation.
_CHAINS, _CORES = 4, min(os.cpu_count() or 1, WARMUP_CHAINS)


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
        last = None if self._density.is_outdated() else self._last
        last = last and last.renumbered(-self._density.data_version())  # The copy counts versions from 0.
        return STAMP | {
            "model": cloudpickle.dumps(self.model),
            "rewrites": self._density.rewrites,
            "last": last,
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._read(pickle.loads(state["model"]), state["rewrites"])
        self._for_reuse, self._last = True, state["last"]
        if self._last:
            self._hierarchy = Hierarchy(self._density, self._last.tuning.choice.transport)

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
        evidence: bool = False,
        store: str | os.PathLike[str] | None = None,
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
        request, outputs, kept, additions = self._request(locals())
        cores = _CORES if cores is None else whole("cores", cores)
        run = partial(self._run, request, outputs, kept, cores, progressbar and not quiet)
        if store is None:
            check_memory(
                request.chains, request.draws, outputs.width * (1 + len(DECODED) * request.settings.decodes)
            )
            tree = run(random_seed, None)
        elif kept or target_ess:
            raise ValueError(
                "A store holds one run of a fixed length: leave out reuse_tuning and target_ess."
            )
        else:
            asked = request._asdict() | {"var_names": list(outputs.layout)}
            asked |= vars(asked.pop("settings"))
            with Store(store, *identity(self._density, outputs), asked, random_seed, outputs.layout) as disk:
                tree = disk.result() if disk.is_complete else run(disk.seed, disk)
        if not quiet:
            found = (attrs := tree["posterior"].attrs)["warnings"].splitlines()
            warn(found if compute_convergence_checks else found[: attrs["interrupted"]])
        return additions.add_to(tree, self._density.rewrites) if additions else tree

    def sample_many(
        self,
        datasets: Sequence[Mapping[str, Any]] | Mapping[Any, Mapping[str, Any]],
        *,
        executor: Executor | None = None,
        keep_draws: bool = True,
        store: str | os.PathLike[str] | None = None,
        **keywords: Any,
    ) -> xr.DataTree:
        """Fit the model to each of many data sets, such as neurons, subjects or simulations.

        Parameters
        ----------
        datasets
            A list, or a dict by label. Each is what `pm.set_data` takes, and may also give a dim's labels
            under its name. Their rows may differ in number. The model's own data are left as they were.
        executor
            Any `concurrent.futures.Executor`. By default, a job that repays them gets `cores` processes. The
            draws do not depend on it.
        keep_draws
            False keeps only the groups `summary`, `checks` and any `evidence`.
        store
            A Zarr folder for the result. The same call again goes on from the fits that were finished.
        **keywords
            Those of `Sampler.sample`, for every fit.

        Returns
        -------
        xarray.DataTree
            The usual groups with the dim `dataset`, padded with NaN. `summary` has each variable's mean, sd
            and quantiles, and `checks` each fit's `status`, `message`, least `ess` and largest `r_hat`.

        Warns
        -----
        SamplingWarning
            Once, if any fit has failed or has a warning of its own.

        Notes
        -----
        Models with discrete variables or several modes are tuned afresh for each data set. Ctrl-C returns the
        fits that were finished, and the rest have the `status` "not run".
        """
        return many.sample_many(self, datasets, executor, keep_draws, store, keywords)

    def _refresh(self) -> None:
        if self._density.is_outdated():
            self._read(self.model, self._density.rewrites)

    def _request(self, asked: Mapping[str, Any]) -> tuple[Request, Outputs, Kept | None, Additions | None]:
        """Check the arguments of `sample`, all of which are `asked` for by name."""
        given = {field.name: asked[field.name] for field in fields(Settings) if field.name != "methods"}
        given["methods"], given["tune_for"] = (asked["method"],), names(asked["tune_for"])
        settings = Settings(**given)
        draws, reuse, target_ess = whole("draws", asked["draws"]), asked["reuse_tuning"], asked["target_ess"]
        tune = None if asked["tune"] is None else whole("tune", asked["tune"], 0)
        chains = None if asked["chains"] is None else whole("chains", asked["chains"])
        if isinstance(reuse, str):
            one_of("reuse_tuning", reuse, (False, True, "always"))
        if target_ess is not None and not (isinstance(target_ess, Real) and 0 < float(target_ess) < inf):
            raise ValueError(f"target_ess must be a positive number, or None, but is {target_ess!r}.")
        self._refresh()
        extras, var_names = asked["idata_kwargs"], asked["var_names"]
        additions = Additions(self.model, extras, var_names) if extras else None
        outputs = self._current_outputs(additions.var_names if additions else var_names)
        kept = self._last if reuse else None
        if reuse and not kept:
            raise ValueError(
                "There is no tuning to reuse for this model as it now is: sample once without reuse_tuning."
            )
        if kept:
            kept.check(settings, chains)
            settings, chains, tune = kept.settings, len(kept.positions), kept.tune if tune is None else tune
        else:
            settings, chains = replace(settings, n=settings.n or draws), chains or _CHAINS
            tune = DEFAULT_TUNE if tune is None else tune
            eligible(settings, self._density.has_gradient)
            outputs.columns(settings.tune_for)
        if asked["evidence"]:
            check_evidence(settings, self.model)
        request = Request(
            settings,
            draws,
            chains,
            tune,
            asked["initvals"],
            asked["target_ess"],
            reuse != "always",
            asked["evidence"],
        )
        return request, outputs, kept, additions

    def _run(
        self,
        request: Request,
        outputs: Outputs,
        kept: Kept | None,
        cores: int,
        progressbar: bool,
        seed: RandomState,
        store: Store | None,
    ) -> xr.DataTree:
        """Sample, and do so again without our compiler if that is wrong at the draws."""
        rng = np.random.default_rng(seed)
        while True:
            call = self._call(request, outputs, kept, rng, cores, progressbar, store)
            # The check takes milliseconds, so it is made ever more rarely, and never on reused tuning.
            is_due = (call.tuned_for or not kept) and self._checks.is_due()
            if not (is_due and (mismatch := call.mismatch())):
                self._keep(call)
                return call.result()
            _LOG.warning("%s The run is made again.", mismatch)
            kept, self._checks = None, Schedule()
            if store:
                store.discard_checkpoints()

    def _call(
        self,
        request: Request,
        outputs: Outputs,
        kept: Kept | None,
        rng: np.random.Generator,
        cores: int,
        progressbar: bool,
        store: Store | None,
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
            call = Call(
                request, self._density, posterior, outputs, expand, self._version, self._for_reuse, store
            )
            call.make(kept, live, rng)
            return call

    def _keep(self, call: Call) -> None:
        """What `reuse_tuning` needs of a call."""
        assert call.run and call.kept
        chains, speed = call.run.chains, call.posterior.seconds_per_evaluation
        self._last = call.kept._replace(positions=chains.positions, seconds_per_evaluation=speed)
        if not call.run.interrupted:
            self._live[call.outputs, call.version] = chains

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
