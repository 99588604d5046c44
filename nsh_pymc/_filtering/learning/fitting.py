"""`Filter.fit` and `Filter.score`: progress, Ctrl-C and the result."""

from collections.abc import Sequence
from itertools import islice

import numpy as np
import xarray as xr

from nsh_pymc._diagnostics.checks import warn
from nsh_pymc._filtering import advice, inputs
from nsh_pymc._filtering.engine import Engine
from nsh_pymc._filtering.inputs import Data
from nsh_pymc._filtering.learning.em import steps_until
from nsh_pymc._filtering.learning.passes import Pass, Passes, ascend
from nsh_pymc._filtering.storage.results import joined
from nsh_pymc._filtering.storage.saved import Origin
from nsh_pymc._filtering.update.workspace import SCORING, History
from nsh_pymc._native.threads import workers
from nsh_pymc._results import STAMP


def _adopt(engine: Engine, best: Pass, covariance: np.ndarray, steps: int) -> None:
    """Let online learning go on from estimates that rest on so many `steps`, adding one at a time."""
    learner, each = engine.workspace.learner, best.information / steps
    engine.workspace.memory.data[learner.columns], learner.steps[0] = best.parameters, steps_until(1 / steps)
    learner.power[:] = learner.curvature[:] = learner.information[:] = np.diag(each)
    is_known = np.isfinite(np.diag(covariance))
    learner.variance[is_known] = np.diag(covariance)[is_known]
    if learner.error.size:
        learner.cross_information[:], learner.error[:] = each, covariance
        np.fill_diagonal(learner.error, learner.variance)


def fit(
    engine: Engine, origin: Origin, data: Data | Sequence[Data], max_passes: int, progressbar: bool
) -> xr.Dataset:
    trials, first, before = inputs.read_series(engine.step, data, 0), origin.first_belief(), engine.snapshot()
    if not (steps := sum(len(trial.table) for trial in trials)):
        raise ValueError("fit needs a series of one time step or more.")
    learner, measure, path = engine.workspace.learner, Passes(engine, first, trials), list[float]()
    search, latest = (
        ascend(measure, engine.workspace.memory.data[learner.columns], learner.scale),
        list[Pass](),
    )

    def job() -> None:
        for best in islice(search, max_passes):
            if engine.guard.halt[0]:  # This pass is not whole.
                break
            latest[:] = [best]
            path.append(best.log_evidence)

    with workers(1, progressbar, engine.guard) as pool:
        pool.detail = lambda: f"pass {len(path) + 1}" + "".join(f", log evidence {e:,.2f}" for e in path[-1:])
        pool.track("Fitting", steps, lambda: measure.steps)
        try:
            pool.run([job])
            converged = len(path) < max_passes
        except KeyboardInterrupt:
            engine.guard.check()
            if not path:
                raise
            converged = False

    [best], split = latest, engine.step.learned.split
    engine.restore(before)
    _adopt(engine, best, covariance := best.covariance(), steps)
    engine.reset(first)
    messages = (
        [] if converged else [f"fit had not converged after {len(path)} passes. Call it again to go on."]
    )
    warn(messages)
    variables = origin.labels.variables(split(best.parameters), ())
    variables |= origin.labels.variables(split(np.sqrt(np.diag(covariance))), (), "_se")
    variables["log_evidence"] = xr.DataArray(path, {"pass": 1 + np.arange(len(path))}, "pass")
    return xr.Dataset(variables, attrs=STAMP | {"converged": int(converged), "warnings": "\n".join(messages)})


def score(engine: Engine, origin: Origin, data: Data | Sequence[Data], progressbar: bool) -> xr.DataArray:
    """The caller restores the engine."""
    trials, first, histories = (
        inputs.read_series(engine.step, data, 0),
        origin.first_belief(),
        list[History](),
    )
    lengths = [len(trial.table) for trial in trials]

    def job() -> None:
        for trial in trials:
            engine.reset(first)
            engine.advance(trial, history := engine.new_history(len(trial.table), learned=False))
            histories.append(history)

    with engine.doing(SCORING), workers(1, progressbar, engine.guard) as pool:
        pool.track(
            "Scoring", sum(lengths), lambda: min(sum(lengths[: len(histories)]) + engine.time, sum(lengths))
        )
        pool.run([job])
    warn(messages := advice.of_series(engine, joined(histories, lengths), np.arange(sum(lengths))))
    totals, attrs = [h.log_evidence.sum() for h in histories], STAMP | {"warnings": "\n".join(messages)}
    return xr.DataArray(totals, {"trial": np.arange(len(trials))}, "trial", "log_evidence", attrs)
