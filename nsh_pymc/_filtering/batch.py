"""Whole series and lists of trials: progress, Ctrl-C and the result."""

from collections.abc import Sequence

import numpy as np
import psutil
import xarray as xr

from nsh_pymc._diagnostics.checks import warn
from nsh_pymc._filtering import advice, inputs
from nsh_pymc._filtering.engine import Engine
from nsh_pymc._filtering.inputs import Data, Series
from nsh_pymc._filtering.smoothing import backward, replay
from nsh_pymc._filtering.storage import results
from nsh_pymc._filtering.storage.saved import Origin
from nsh_pymc._filtering.update.workspace import FORECASTING, History
from nsh_pymc._native.threads import workers
from nsh_pymc._results import STAMP


def _histories(engine: Engine, series: list[Series], smooth: bool, path: bool) -> list[History]:
    lengths = [len(part.table) for part in series]
    needed = sum(lengths) * engine.new_history.bytes_per_step(path)
    needed += smooth * max(lengths) * replay.bytes_per_step(engine)
    if needed > psutil.virtual_memory().available:
        raise MemoryError(
            f"The results of {sum(lengths):,} steps need {needed / 1e9:,.1f} GB, which is more than is free. "
            "Run the series in parts, or keep fewer variables with var_names and learned_path."
        )
    return [engine.new_history(length, path) for length in lengths]


def _result(
    engine: Engine,
    origin: Origin,
    series: list[Series],
    trials: bool,
    progressbar: bool,
    smooth: bool,
    path: bool,
) -> xr.DataTree:
    histories, start = _histories(engine, series, smooth, path), 0 if trials else engine.time
    first = origin.first_belief() if trials else None
    lengths: list[int] = []
    parts: list[backward.Smoothed] = []
    passes = np.zeros(1, int)

    def job() -> None:
        for part, history in zip(series, histories, strict=True):
            if first:
                engine.reset(first)
            if smooth:
                parts.append(backward.smooth(engine, part, history, passes))
            else:
                engine.advance(part, history)
            lengths.append(engine.time - start)
            if engine.guard.halt[0]:
                break

    with workers(1, progressbar, engine.guard) as pool:
        total = sum(len(part.table) for part in series)
        if smooth:
            pool.track("Smoothing", total, lambda: int(passes[0]) // 2)
        else:
            pool.track("Filtering", total, lambda: min(sum(lengths) + engine.time - start, total))
        try:
            pool.run([job])
        except KeyboardInterrupt:
            engine.guard.check()  # A step that the model broke off is not whole.
            if smooth or not sum(lengths):
                raise

    history, times = results.joined(histories[: len(lengths)], lengths), start + np.arange(sum(lengths))
    smoothed = backward.Smoothed._make(map(np.concatenate, zip(*parts, strict=True))) if smooth else None
    coords: dict[str, object] = {"time": times}
    if trials:
        coords["trial"] = "time", np.repeat(np.arange(len(lengths)), lengths)
        coords["step"] = "time", np.concatenate([np.arange(length) for length in lengths])
    messages = advice.of_series(engine, history, times)
    warn(messages)
    attrs = {"n": engine.options.n, "decoder": engine.options.decoder, "warnings": "\n".join(messages)}
    learner, tree = (
        engine.workspace.learner,
        results.tree(origin.labels, engine.step, history, smoothed, series, coords, attrs),
    )
    if learner.columns.size and not path:
        last = engine.workspace.memory.data[learner.columns], np.sqrt(learner.variance)
        for name, values in zip(("learned", "learned_se"), last, strict=True):
            tree[name] = xr.Dataset(
                origin.labels.variables(engine.step.learned.split(values), ()), attrs=STAMP
            )
    return tree


def run(
    engine: Engine, origin: Origin, data: Data | Sequence[Data], progressbar: bool, smooth: bool, path: bool
) -> xr.DataTree:
    series = inputs.read_series(engine.step, data, engine.time)
    return _result(engine, origin, series, isinstance(data, list | tuple), progressbar, smooth, path)


def forecast(
    engine: Engine, origin: Origin, steps: int, given: Data | None, progressbar: bool
) -> xr.DataTree:
    """The caller restores the engine."""
    series = inputs.read_future(engine.step, steps, given, engine.time)
    with engine.doing(FORECASTING):
        return _result(engine, origin, [series], False, progressbar, False, True)
