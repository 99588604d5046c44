"""The online filter."""

import os
import pickle
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from math import inf
from numbers import Real
from pathlib import Path
from typing import Any

import cloudpickle
import numpy as np
import psutil
import pymc as pm
import xarray as xr

from nsh_pymc._adaptation.closed_form import exact_coupling
from nsh_pymc._arguments import one_of, whole
from nsh_pymc._diagnostics.checks import SamplingWarning
from nsh_pymc._filtering import inputs, results
from nsh_pymc._filtering.decode import DECODERS
from nsh_pymc._filtering.loop import History, advance, new_history
from nsh_pymc._filtering.peak import FOUND, IMPOSSIBLE, UNBOUNDED
from nsh_pymc._filtering.tracker import new_tracker
from nsh_pymc._model.one_step import compiled, current_data
from nsh_pymc._native.guard import Guard
from nsh_pymc._native.threads import workers
from nsh_pymc._results import FORMAT_VERSION, STAMP

_STUCK = 0.2  # A mean acceptance rate below this earns a warning.
_RUNAWAY = 1e30  # A failure at a greater sd than this is the dynamics' fault, and not the observation's.


class Filter:
    """Track the state of a one-step PyMC model, with `n` draws for each observation.

    Each step samples the new and the previous state together, given the observation and a Gaussian belief
    about the previous state. The filter copies the model's `pm.Data` and never changes them.

    Parameters
    ----------
    model
        One time step. Default: the model in context.
    previous
        For each state, a free variable or deterministic, the `pm.Data` that holds its previous value.
    n
        Draws per time step.
    initial
        ``{state: (mean, sd)}`` just before the first step. Default: exactly the value of its `pm.Data`.
    propagate
        False carries only the last draw from one step to the next, and none of the uncertainty.
    decoder
        How draws become a mean: "gradient" (corrected by their gradients), "weighted" (the thesis's weights)
        or "mean".
    learn, learning_rate
        `pm.Data` parameters to fit online, and a multiplier of the size of their steps.
    step_size, precondition
        A fixed Langevin step, in posterior sds or, with ``precondition=None``, in the model's own units,
        which is the poster's chain. By default the step is chosen for `n`.
    var_names
        What to report. Default: all free variables and deterministics.
    random_seed
        As in `pm.sample`.
    """

    def __init__(
        self,
        model: pm.Model | None = None,
        previous: Mapping[str, str] | None = None,
        *,
        n: int = 10,
        initial: Mapping[str, tuple[Any, Any]] | None = None,
        propagate: bool = True,
        decoder: str = "gradient",
        learn: Sequence[str] = (),
        learning_rate: float = 1.0,
        step_size: float | None = None,
        precondition: str | None = "auto",
        var_names: Sequence[str] | None = None,
        random_seed: Any = None,
    ) -> None:
        self._model = model = pm.modelcontext(model)
        one_of("propagate", propagate, (True, False))
        one_of("decoder", decoder, DECODERS)
        one_of("precondition", precondition, ("auto", None))
        for name, value in (
            ("learning_rate", learning_rate),
            ("step_size", 1 if step_size is None else step_size),
        ):
            if not (isinstance(value, Real) and 0 < value < inf):
                raise ValueError(f"{name} must be a positive number, but is {value!r}.")
        if precondition is None and step_size is None:
            raise ValueError("precondition=None is the poster's chain, which needs a step_size.")
        previous = inputs.by_name("previous", previous, "{'x': 'x_prev'}")
        previous = {name: getattr(source, "name", source) for name, source in previous.items()}
        learn = inputs.names(() if learn is None else learn)
        var_names = inputs.names(model.free_RVs + model.deterministics if var_names is None else var_names)
        inputs.check_roles(model, previous, learn, var_names)
        self._roles = previous, learn, var_names
        self._options: dict[str, Any] = {
            "n": whole("n", n),
            "propagate": bool(propagate),
            "decoder": decoder,
            "learning_rate": float(learning_rate),
            "step_size": float(step_size or np.sqrt(2 - 2 * exact_coupling(int(n), 2))),
            "adaptive": step_size is None,
            "raw": precondition is None,
        }
        self._rng = np.random.default_rng(np.random.default_rng(random_seed).integers(2**63, size=2))
        self._build()
        data = current_data(model)
        for name, view in self._step.data.split(self._tracker.memory.data).items():
            view[...] = data[name]
        starts = {name: data[source] for name, source in previous.items()}
        scale = [np.full(data[name].size, np.sqrt(np.mean(data[name] ** 2)) or 1.0) for name in learn]
        self._tracker.start(
            *inputs.first_belief(self._step, starts, initial), np.hstack([[], *scale]), self._rng
        )

    def _build(self) -> None:
        previous, learn, _ = self._roles
        self._step = step = compiled(self._model, *self._roles)
        self._learned = step.data.only(learn)
        self._allowed = [name for name in step.data.shapes if name not in (*previous.values(), *learn)]
        self._observed = step.data.columns(step.observed)
        data = np.zeros(step.data.size)
        self._guard = Guard()
        function = step.bind(self._guard, data)
        sizes = step.free, step.outputs.size, step.carried, step.reported, step.angles
        learned = step.data.columns(learn), step.steer
        self._tracker, table = new_tracker(
            function, self._guard.halt, data, *sizes, *learned, **self._options
        )
        self._guard.hold(table)

    @property
    def time(self) -> int:
        """The number of steps taken, which is also the number of the next."""
        return int(self._tracker.memory.time[0])

    def update(self, data: Mapping[str, Any]) -> results.Belief:
        """Take one time step, given values for the model's `pm.Data` by name.

        An observation that is NaN or left out is not observed. Any other `pm.Data` keeps its last value.
        After an error, the filter is as it was.

        Returns
        -------
        A belief with the dicts `mean`, `sd`, `draws` and `learned`, and the numbers `time` and `n_evals`.
        """
        time = self.time
        arrays, table = inputs.read(self._step, self._allowed, data, time, series=False)
        history = self._history(1)
        with self._undone_on_error():
            self._advance(arrays, table, history)
            return results.belief(self._step, self._learned, history, time)

    def run(self, data: Mapping[str, Any], *, progressbar: bool = True) -> xr.DataTree:
        """Call `update` on each step of a series, in one compiled loop. Time is each array's first axis.

        Ctrl-C returns the steps so far, and the filter can go on from there. After an error, the filter is as
        it was before the call.

        Returns
        -------
        The groups "filtered" (``<name>_mean`` and ``<name>_sd``), "posterior" (chain, draw, time, ...),
        "sample_stats", "learned", and the data that were given.
        """
        time = self.time
        arrays, table = inputs.read(self._step, self._allowed, data, time, series=True)
        n = self._options["n"]
        needed = len(table) * (8 * (n + 2) * self._step.report.size + 8 * self._learned.size + 4 * n)
        if needed > psutil.virtual_memory().available:
            raise MemoryError(
                f"The results of {len(table):,} steps need {needed / 1e9:,.1f} GB, which is more than is "
                "free. Run the series in parts, or keep fewer variables with var_names."
            )
        history = self._history(len(table))
        with self._undone_on_error():
            with workers(1, progressbar, self._guard) as pool:
                pool.track("Filtering", len(table), lambda: self.time - time)
                try:
                    pool.run([partial(self._advance, arrays, table, history)])
                except KeyboardInterrupt:
                    if self.time == time:
                        raise
                    history = History(*(array[: self.time - time] for array in history))
            message = ""
            if history.n_evals.size * n >= 50 and history.acceptance_rate.mean() < _STUCK:
                message = (
                    f"Only {history.acceptance_rate.mean():.0%} of proposals were accepted, so the draws say "
                    "little. Leave step_size to be chosen, or write the model so that each step's posterior "
                    "is nearer Gaussian."
                )
                warnings.warn(message, SamplingWarning, stacklevel=2)
            attrs = {"n": n, "decoder": self._options["decoder"], "warnings": message}
            return results.tree(self._model, self._step, self._learned, history, arrays, time, attrs)

    def _history(self, length: int) -> History:
        return new_history(length, self._options["n"], self._step.report.size, self._learned.size)

    def _advance(self, arrays: Mapping[str, np.ndarray], table: np.ndarray, history: History) -> None:
        tracker = self._tracker
        tracker.memory.data[self._observed] = np.nan
        status = advance(tracker, self._rng, table, self._step.data.columns(arrays), history)
        self._guard.check()
        if status != FOUND and np.abs(tracker.joint.factor).max(initial=0) > _RUNAWAY:
            status = UNBOUNDED
        if status == IMPOSSIBLE:
            culprits = self._step.culprits(tracker.memory.data, tracker.joint.mean)
            cause = f"the log density of {', '.join(culprits)}" if culprits else "the gradient"
            raise ValueError(
                f"Time step {self.time}: the data are impossible under the model, as {cause} is not finite "
                "at any state tried. Correct them, or pass NaN. (Among multivariate observations, only an "
                "MvNormal can be NaN in part.)"
            )
        if status != FOUND:
            raise ValueError(
                f"Time step {self.time}: the posterior has no peak of finite width. Check that every free "
                "variable has a proper prior, and that the dynamics do not overflow."
            )

    def _snapshot(self) -> tuple[list[np.ndarray], Any]:
        return [array.copy() for array in self._tracker.lasting()], self._rng.bit_generator.state

    def _restore(self, arrays: list[np.ndarray], generator: Any) -> None:
        for array, saved in zip(self._tracker.lasting(), arrays, strict=True):
            array[...] = saved
        self._rng.bit_generator.state = generator

    @contextmanager
    def _undone_on_error(self) -> Iterator[None]:
        snapshot = self._snapshot()
        try:
            yield
        except BaseException:
            self._restore(*snapshot)
            raise
        finally:
            self._guard.reset()

    def __getstate__(self) -> dict[str, Any]:
        """Compiled code does not survive pickling, and a model needs cloudpickle."""
        state = {"roles": self._roles, "options": self._options, "snapshot": self._snapshot()}
        return STAMP | state | {"model": cloudpickle.dumps(self._model), "shapes": self._step.data.shapes}

    def __setstate__(self, state: dict[str, Any]) -> None:
        if state["nsh_format_version"] > FORMAT_VERSION:
            raise ValueError(
                f"This filter was saved by nsh_pymc {state['nsh_pymc_version']}: upgrade to load it."
            )
        self._model, self._roles, self._options = (
            pickle.loads(state["model"]),
            state["roles"],
            state["options"],
        )
        for name, value in current_data(self._model).items():
            if value.shape != state["shapes"][name]:  # The user has since given the model other data.
                self._model[name].set_value(np.zeros(state["shapes"][name], value.dtype))
        self._rng = np.random.default_rng(0)
        self._build()
        self._restore(*state["snapshot"])

    def save(self, path: str | os.PathLike[str]) -> None:
        """Pickle the filter with its model. An earlier file is replaced only once the new one is whole."""
        scratch = Path(f"{os.fspath(path)}.{os.getpid()}.part")
        try:
            scratch.write_bytes(pickle.dumps(self))
            scratch.replace(path)
        finally:
            scratch.unlink(missing_ok=True)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Filter":
        """A filter that goes on as the saved one would have. Load only files you trust: this unpickles."""
        try:
            loaded = pickle.loads(Path(path).read_bytes())
        except (pickle.UnpicklingError, EOFError):
            loaded = None
        if not isinstance(loaded, cls):
            raise ValueError(f"{path} is not a whole file written by Filter.save.")
        return loaded
