"""What smoothing keeps of each step, and the model's outputs at points that it chooses later."""

from typing import NamedTuple

import numpy as np

from nsh_pymc._filtering.belief.mixture import GaussianSum, set_case
from nsh_pymc._filtering.engine import Engine
from nsh_pymc._filtering.inputs import Series
from nsh_pymc._filtering.matrices import fill, gather
from nsh_pymc._filtering.update.workspace import History, Workspace
from nsh_pymc._native.jit import jit, kernel
from nsh_pymc._native.linalg import copy
from nsh_pymc._native.target import call


class StepRecord(NamedTuple):
    """A step's data, and its hypotheses as Gaussians over (new state, free variables, previous state)."""

    data: np.ndarray
    log_weight: np.ndarray
    parent: np.ndarray
    previous_regime: np.ndarray
    case: np.ndarray
    mean: np.ndarray
    covariance: np.ndarray


def bytes_per_step(engine: Engine) -> int:
    """The least that a record takes."""
    return 8 * (engine.step.data.size + (2 * engine.step.states.size + engine.step.values + 1) ** 2)


def _record(engine: Engine, before: GaussianSum, data: np.ndarray) -> StepRecord:
    step, hypotheses = engine.step, engine.workspace.hypotheses
    count, c = hypotheses.used[0], step.states.size
    parent, columns = hypotheses.parent[:count].copy(), np.concatenate([step.carried, np.arange(step.values)])
    loading = factor = before.factor[parent]  # The previous state is its mean + loading @ u + a remainder.
    if step.linear:
        carried = step.linear.matrix @ factor
        prediction = np.linalg.cholesky(carried @ carried.mT + step.linear.noise)
        loading = factor @ np.linalg.solve(prediction, carried).mT
    previous = before.mean[parent] + (loading @ hypotheses.centre[:count, step.offsets :, None])[..., 0]
    root = np.concatenate(
        [hypotheses.jacobian[:count][..., columns], hypotheses.axes[:count, :, step.offsets :] @ loading.mT],
        axis=2,
    )
    covariance = root.mT @ root
    if step.linear:
        covariance[:, -c:, -c:] += factor @ factor.mT - loading @ loading.mT
    return StepRecord(
        data=data,
        log_weight=hypotheses.log_weight[:count].copy(),
        parent=parent,
        previous_regime=before.regime[parent],
        case=hypotheses.case[:count].copy(),
        mean=np.concatenate([hypotheses.mean[:count, columns], previous], axis=1),
        covariance=covariance,
    )


def record_steps(engine: Engine, series: Series, history: History, progress: np.ndarray) -> list[StepRecord]:
    """Filter `series` one step at a time."""
    data, learned = engine.workspace.memory.data, engine.workspace.learner.columns
    records = []
    for t in range(len(series.table)):
        before, engine.tiled = engine.belief(), None
        parameters = data[learned]
        engine.advance(series, history, t, t + 1)
        if engine.guard.halt[0]:
            break
        records.append(_record(engine, engine.tiled or before, data.copy()))
        records[-1].data[learned] = parameters
        progress += 1
    return records


@kernel
def _evaluate(
    workspace: Workspace, regime: int, case: int, place: np.ndarray, rounds: int, out: np.ndarray
) -> None:
    """The model takes offsets from predictions, so each round finds those of one more level of variables."""
    joint, values = workspace.joint, workspace.plan.values
    set_case(workspace.dynamics, regime, case, workspace.memory.data)
    fill(0.0, joint.argument)
    copy(place[values : joint.argument.size], joint.argument[values:])
    for _ in range(rounds):
        call(joint.model, joint.argument, joint.row)
        for i in range(values):
            joint.argument[i] += place[i] - joint.row[i]
    call(joint.model, joint.argument, joint.row)
    gather(joint.row, workspace.plan.reported, out)


@jit
def _evaluate_all(
    workspace: Workspace,
    regimes: np.ndarray,
    cases: np.ndarray,
    places: np.ndarray,
    rounds: int,
    out: np.ndarray,
) -> None:
    for k in range(len(places)):
        _evaluate(workspace, regimes[k], cases[k], places[k], rounds, out[k])


def outputs_at(engine: Engine, record: StepRecord, hypotheses: np.ndarray, places: np.ndarray) -> np.ndarray:
    """The reported variables at `places` (point, free variables and previous state) in these `hypotheses`."""
    engine.workspace.memory.data[:] = record.data
    out = np.zeros((len(places), engine.step.report.size))
    regimes, cases = record.previous_regime[hypotheses], record.case[hypotheses]
    _evaluate_all(
        engine.workspace, regimes, cases, np.ascontiguousarray(places), len(engine.step.free_names), out
    )
    return out
