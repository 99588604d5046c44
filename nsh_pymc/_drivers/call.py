"""The attempts that one call of `Sampler.sample` makes, and the one that it returns."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np
import xarray as xr
from pymc.initial_point import StartDict

from nsh_pymc._adaptation import modes, recentre
from nsh_pymc._adaptation.cure import Failure, Stage, attempt_until_sound, first_stage
from nsh_pymc._adaptation.forecast import GAUSSIAN
from nsh_pymc._adaptation.settings import Settings
from nsh_pymc._adaptation.starts import jittered
from nsh_pymc._diagnostics.checks import Problem
from nsh_pymc._drivers.attempts import account_for, failure
from nsh_pymc._drivers.compiled_run import Run, fits_in_memory
from nsh_pymc._drivers.evidence import evidence_of
from nsh_pymc._drivers.kept import Kept
from nsh_pymc._drivers.runs import Chains, settled
from nsh_pymc._drivers.stored_run import StoredRun
from nsh_pymc._model.density import Density
from nsh_pymc._model.outputs import Outputs
from nsh_pymc._native.target import Function
from nsh_pymc._posterior.posterior import Posterior
from nsh_pymc._store import Store
from nsh_pymc._transport.mixture import labelled
from nsh_pymc._transport.transport import Draws, Transport, apply

_LOG = logging.getLogger("nsh_pymc")
_ATTEMPT = "attempt"  # The checkpoint that is made as each attempt begins.
_TUNE_AGAIN = "Sample without reuse_tuning, or with reuse_tuning=True and a positive tune."


class Request(NamedTuple):
    """The checked arguments of a call. `may_retune` is False if reused tuning must never be made again."""

    settings: Settings
    draws: int
    chains: int
    tune: int
    initvals: StartDict | Sequence[StartDict | None] | None
    target_ess: float | None
    may_retune: bool
    evidence: bool = False

    def scored(self, outputs: Outputs) -> np.ndarray:
        """The columns that are tuned for. A reused call may keep fewer variables than were named."""
        return outputs.columns([name for name in self.settings.tune_for or () if name in outputs.layout])


def _interruption(chains: int, draws: int) -> Problem:
    return Problem(
        f"The run was interrupted: this result has {chains} chains of {draws:,} draws, and problems that the "
        "checks found may not have been put right. Sample again, and let it finish."
    )


@dataclass
class Call:
    """Draws the `outputs` that `expand` computes, on one `version` of the data.

    `run` and `kept` always hold the last attempt that was finished, or failing that one that was cut short,
    so that Ctrl-C loses nothing. `tuned_for` is the `tune` of any warm-up that was made, and `retuned` says
    why an earlier tuning was given up, if it was.
    """

    request: Request
    density: Density
    posterior: Posterior
    outputs: Outputs
    expand: Function
    version: int
    for_reuse: bool
    store: Store | None = None
    run: Run | None = None
    kept: Kept | None = None
    tuned_for: int = 0
    retuned: str = ""
    seconds: float = 0.0
    evidence: xr.Dataset | None = None
    warnings: list[Problem] = field(default_factory=list)

    def make(self, kept: Kept | None, live: Chains | None, rng: np.random.Generator) -> None:
        """Ctrl-C is raised only if there is no draw to return."""
        began = perf_counter()
        try:
            if kept:
                self._reuse(kept, live, rng)
            elif self.store and (saved := self.store.load(_ATTEMPT)):
                self._resume(*saved)
            else:
                self._tune(self._starts())
            if self.request.target_ess and self.run:
                self.run.extend(self.request.target_ess, self.request.scored(self.outputs))
            if self.request.evidence and self.run and not self.run.interrupted:
                self.evidence, found = evidence_of(self.run, self.density, rng)
                self.warnings += found
        except KeyboardInterrupt:
            if not self.run:
                raise
            self.run.interrupted = True
        self.seconds = perf_counter() - began

    def mismatch(self) -> str | None:
        """What our compiler gets wrong at a typical kept draw, or at the one farthest out, if anything.

        Chains that have run off for good are where rounding would fail any check.
        """
        assert self.run
        if self.run.interrupted or self.run.chains.tuning.report.runaway:
            return None
        z = np.concatenate(self.run.trace.thinned)
        farthest = int(np.abs(z[:, : self.posterior.d]).max(1, initial=0).argmax())
        x = self.run.chains.tuning.choice.transport.forward(z[[-1, farthest]])
        return self.density.verify(x) or self.outputs.verify(x)

    def result(self) -> xr.DataTree:
        run, kept, outputs = self.run, self.kept, self.outputs
        assert run and kept
        own = [_interruption(*run.trace.lp.shape)] * run.interrupted + run.other_problems() + self.warnings
        attrs = run.attributes() | {
            "sampling_time": self.seconds,
            "tuning_steps": self.tuned_for,
            "retuned": self.retuned,
            "compiler_mismatch": self.density.mismatch or "",
            "interrupted": int(run.interrupted),
            "warnings": "\n".join(own + run.problems),
            "sampler_warnings": "\n".join(own),
        }
        others = {} if self.evidence is None else {"evidence": self.evidence}
        if kept.reference is not None:
            others["reference_draws"] = outputs.draws(
                apply(self.expand, kept.reference, outputs.width)[0][None]
            )
        return run.tree(attrs, others)

    def _draw(self, chains: Chains, kept: Kept, failed: Sequence[Draws] = ()) -> Run:
        given = chains, self.request.draws, self.outputs
        run = StoredRun(*given, self.store) if self.store else Run(*given)
        if not run.interrupted:
            account_for(chains, run.trace, failed)
        if self.store or not (run.interrupted and self.run):  # A store holds only the newest attempt.
            self.run, self.kept = (
                run,
                kept._replace(tuning=kept.tuning._replace(report=chains.tuning.report)),
            )
        if run.interrupted:
            raise KeyboardInterrupt
        return run

    def _starts(self) -> np.ndarray:
        centres = self.density.starts(self.request.initvals, self.request.chains, self.posterior.rng)
        return jittered(self.posterior, *centres, self.density.explain)

    def _tune(self, starts: np.ndarray, failed: Sequence[Draws] = ()) -> None:
        """Warm up from `starts`, draw, and cure what fails."""
        stage = first_stage(self.posterior, starts, self.request.settings, self.request.tune)
        self._attempts(starts, stage._replace(failed=[*stage.failed, *failed]))

    def _resume(self, starts: np.ndarray, stage: Stage, progress: dict[str, Any]) -> None:
        """Begin again the attempt that a checkpoint holds. Its run then skips the draws in the store."""
        self.posterior.resume(progress)
        self._attempts(starts, recentre.rebound_stage(self.posterior, stage))

    def _attempts(self, starts: np.ndarray, stage: Stage) -> None:
        self.tuned_for = tune = self.request.tune
        attempt = partial(self._attempt, starts)
        if reason := attempt_until_sound(self.posterior, stage, self.request.settings, tune, attempt):
            self.warnings.append(Problem(reason))

    def _attempt(self, starts: np.ndarray, stage: Stage) -> Failure | None:
        posterior, settings, tune = self.posterior, self.request.settings, self.request.tune
        if self.store:
            self.store.save(_ATTEMPT, (starts, stage, posterior.progress()))
        warmup, tuning, failed, *_ = stage
        transport, anchor = tuning.choice.transport, recentre.Anchor(None)
        if warmup and tune:
            chains = settled(posterior, warmup, tuning, len(starts), tune, self.expand)
        else:
            chains = Chains(posterior, tuning, transport.inverse(starts), self.expand)
        if warmup and self.for_reuse:
            anchor = recentre.anchor(posterior, warmup, transport)
        is_affine = len(transport) == 1 and tuning.report.misfit <= GAUSSIAN
        reference = None if not warmup or settings.exact or is_affine else warmup.pilot.x
        kept = Kept(
            settings, tuning, starts, reference, anchor, self.outputs.layout, self.version, self.version
        )
        run = self._draw(chains, kept._replace(proposals=posterior.proposals, tune=tune), failed)
        # A cure must keep these draws until it has its own.
        return failure(chains, run.trace, run.problems) if fits_in_memory(run.trace) else None

    def _reuse(self, kept: Kept, live: Chains | None, rng: np.random.Generator) -> None:
        """Go on from `kept`, or its `live` chains. If it does not suit new data, tune again, or else warn."""
        posterior, failed, impossible = self.posterior, list[Draws](), kept.positions[:0]
        may_tune = self.request.may_retune and self.request.tune > 0
        if not live:
            kept = kept.on(posterior, self.version)
            if len(impossible := kept.impossible(posterior)):
                kept = kept._replace(objection="the new data rule out the chains' last positions")
        objection = kept.objection
        if kept.is_borrowed and not objection:
            with np.errstate(all="ignore"):
                count = len(modes.search(posterior, self._starts(), self.request.tune).modes)
            objection = "the posterior now has several modes" * (count > 1)
        if not (objection and may_tune):
            if len(impossible):
                raise ValueError(self.density.explain(impossible[0]))
            tuning = live.tuning if live else kept.tuning_for(posterior, self.outputs.layout)
            objection = objection or (tuning.decoding and tuning.decoding.outdated) or ""
        if not (objection and may_tune):
            chains = live or Chains(posterior, tuning, kept.positions, self.expand)
            chains.reseed(rng)
            run = self._draw(chains, kept)
            is_on_new_data = kept.tuned_version != kept.centred_version
            if is_on_new_data and (found := failure(chains, run.trace, run.problems)):
                objection, failed = objection or "a run on the new data failed its checks", [found.draws]
        if not objection:
            return
        finding = f"The tuning was made for other data: {objection}."
        if not may_tune:
            self.warnings.append(
                Problem(f"{finding} The result may be wrong, or less precise. {_TUNE_AGAIN}")
            )
            return
        self.retuned = f"{finding} Warm-up was run again."
        _LOG.info(self.retuned)
        posterior.monitor.note(self.retuned)
        self._tune(self._new_starts(kept, not len(impossible)), failed)

    def _new_starts(self, kept: Kept, is_possible: bool) -> np.ndarray:
        """As for a first call. If that needed `initvals` that this lacks, the chains' positions serve."""
        try:
            return self._starts()
        except ValueError:
            if self.request.initvals is not None or not is_possible:
                raise
        return labelled(Transport(), kept.tuning.choice.transport.forward(kept.positions), self.posterior.rng)
