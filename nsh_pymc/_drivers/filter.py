"""The online filter."""

import os
from collections.abc import Mapping, Sequence
from math import inf
from numbers import Real
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr
from pymc.util import RandomState

from nsh_pymc._adaptation.closed_form import exact_coupling
from nsh_pymc._arguments import names, one_of, whole
from nsh_pymc._diagnostics.checks import warn
from nsh_pymc._drivers.filter_check import FilterCheck
from nsh_pymc._filtering import advice, batch, inputs
from nsh_pymc._filtering.engine import Engine
from nsh_pymc._filtering.initial import first_belief
from nsh_pymc._filtering.inputs import Data
from nsh_pymc._filtering.learning import fitting
from nsh_pymc._filtering.storage import files, results, saved
from nsh_pymc._filtering.update.allocate import AUTO_COMPONENTS, Options
from nsh_pymc._model.one_step import OneStep, Roles, compiled, current_data
from nsh_pymc._results import DECODERS

_LEAST_PER_REGIME = 2  # Discrete states share the components, but each value keeps this many.


def _components(step: OneStep, components: int | str, free_to_choose: bool) -> tuple[int, bool]:
    """The most in each regime, and whether to use one while that is enough."""
    if isinstance(components, int):
        return components, False
    if step.cases.support:
        return max(AUTO_COMPONENTS // len(step.cases.regimes), _LEAST_PER_REGIME) if step.values else 1, False
    return (AUTO_COMPONENTS, not step.scales) if free_to_choose else (1, False)


class Filter:
    """Track the state of a one-step PyMC model, with `n` draws for each observation.

    Each step samples the new and the previous state together, given the observation and a belief about the
    previous state, which is a mixture of Gaussians. The filter copies the model and its `pm.Data`: it never
    changes them, and later changes to them do not reach it. Calls from several threads take turns.

    Parameters
    ----------
    model
        One time step. Default: the model in context.
    previous
        For each state, a free variable or deterministic, the `pm.Data` that holds its previous value. Other
        free variables are drawn afresh at each step.
    n
        Draws per time step.
    components
        The most Gaussians in the belief, for each value of any discrete states. "auto" has one while that is
        enough, and otherwise eight, which discrete values share, though each keeps two. It is eight
        throughout if a state sets a free variable's sd, and one if `propagate`, `decoder`, `step_size` or
        `precondition` is changed, as they are for studying the papers' chains.
    initial
        For each state, its belief just before the first step: a pair (mean, sd), the probabilities of a
        discrete one, or any PyMC distribution, such as ``pm.Uniform.dist(-1, 1)``. Default: exactly the value
        of its `pm.Data`. A distribution keeps its shape for a state of one or two numbers, with several
        components and no discrete variable. Otherwise it becomes a Gaussian with its moments.
    propagate
        False carries only the last draw from one step to the next, and none of the uncertainty.
    decoder
        How draws become a mean: "gradient" (corrected by their gradients), "weighted" (the thesis's weights)
        or "mean".
    learn, learning_rate
        `pm.Data` parameters to fit online, and a multiplier of the size of their steps. They must be
        identifiable, so hold fixed whatever sets the state's origin and scale. An element on which the data
        rarely bear stays near its start. Above 16 numbers, online standard errors ignore correlations.
    step_size, precondition
        A fixed Langevin step, in posterior sds or, with ``precondition=None``, in the model's own units,
        which is the poster's chain. By default the step is chosen for `n`.
    var_names
        What to report. Default: all free variables and deterministics.
    random_seed
        As in `pm.sample`.

    Notes
    -----
    - A constrained state is carried in PyMC's unconstrained space. For a second lag, make
      ``pm.Deterministic("lagged", x_prev)`` a state.
    - Process noise must have full rank. Where it has not, make the state a `pm.Deterministic` of its previous
      value and of fewer free variables.
    - A discrete variable is a Bernoulli or Categorical, or a DiscreteUniform, Binomial or BetaBinomial with
      constant bounds. Together they may take at most 1,024 values.
    - NaN, None, pandas' NA and masked values are not observed. Of multivariate distributions, only
    `pm.MvNormal`
      can be missing in part.
    - The log evidence includes all constants. A `pm.Potential` counts as likelihood, and is not normalised.
    """

    def __init__(
        self,
        model: pm.Model | None = None,
        previous: Mapping[str, str] | None = None,
        *,
        n: int = 10,
        components: int | str = "auto",
        initial: Mapping[str, object] | None = None,
        propagate: bool = True,
        decoder: str = "gradient",
        learn: Sequence[str] = (),
        learning_rate: float = 1.0,
        step_size: float | None = None,
        precondition: str | None = "auto",
        var_names: Sequence[str] | None = None,
        random_seed: RandomState = None,
    ) -> None:
        model, n = pm.modelcontext(model), whole("n", n)
        one_of("propagate", propagate, (True, False))
        one_of("decoder", decoder, DECODERS)
        one_of("precondition", precondition, ("auto", None))
        if components != "auto":
            components = whole("components, unless it is 'auto',", components)
        for name, value in (
            ("learning_rate", learning_rate),
            ("step_size", 1 if step_size is None else step_size),
        ):
            if not (isinstance(value, Real) and 0 < value < inf):
                raise ValueError(f"{name} must be a positive number, but is {value!r}.")
        if precondition is None and step_size is None:
            raise ValueError("precondition=None is the poster's chain, which needs a step_size.")
        posters = precondition is None or not propagate
        if posters and (components not in ("auto", 1) or model.discrete_value_vars):
            raise ValueError(
                "propagate=False and precondition=None are the poster's single chain, which has neither "
                "components nor discrete variables. Leave them at their defaults."
            )
        reported = model.free_RVs + model.deterministics if var_names is None else var_names
        roles = Roles(
            previous=inputs.states(previous),
            learn=list(names(learn) or ()),
            var_names=list(names(reported) or ()),
            closed_form=not posters,
        )
        inputs.check_roles(model, roles.previous, roles.learn, roles.var_names)
        step = compiled(model, roles)
        most, auto = _components(
            step, components, not posters and decoder == "gradient" and step_size is None
        )
        if step.scales and step.states.size > 1 and most * len(step.cases.regimes) < AUTO_COMPONENTS:
            warn([advice.of_scales(step.scales)])
        options = Options(
            n=n,
            propagate=bool(propagate),
            decoder=decoder,
            learning_rate=float(learning_rate),
            step_size=float(step_size or np.sqrt(2 - 2 * exact_coupling(n, 2))),
            adaptive=step_size is None,
            raw=precondition is None,
            components=most,
            auto=auto,
        )
        rng = np.random.default_rng(np.random.default_rng(random_seed).integers(2**63, size=2))
        self._engine, self._origin = Engine(step, options, rng), saved.Origin(model, roles)
        self._checked = FilterCheck(self._engine)
        self._origin.first = first_belief(step, self._origin.starts, initial)
        self._engine.start(current_data(model), self._origin.first)

    @property
    def time(self) -> int:
        """The number of steps since the first belief, which is also the number of the next."""
        return self._engine.time

    def update(self, data: Data) -> results.Belief:
        """Take one time step, given values for the model's `pm.Data` by name.

        An observation that is NaN, masked or left out is not observed. Any other `pm.Data` keeps its last
        value. After an error, the filter is as it was. A filter that becomes lost warns.
        """
        engine = self._engine

        def step() -> results.Belief:
            time, was_lost, history = engine.time, engine.lost, engine.new_history(1)
            engine.advance(inputs.read(engine.step, data, time, series=False), history)
            if history.lost[0] and not was_lost:
                warn([advice.lost(engine, f"at time {time}")])
            return results.belief(engine.step, history, time)

        return self._checked(step)

    def run(
        self, data: Data | Sequence[Data], *, progressbar: bool = True, learned_path: bool = True
    ) -> xr.DataTree:
        """Call `update` on each step of a series, in one compiled loop. Time is each array's first axis.

        A list of series are trials, with a `reset` before each. Their results lie end to end along time, with
        the coordinates `trial` and `step`.

        With ``learned_path=False``, "learned" and "learned_se" hold only the last values, and have no time.

        Ctrl-C returns the steps so far, and the filter can go on from there. After an error, the filter is as
        it was before the call.

        Returns
        -------
        The groups "filtered" (``<name>_mean``, ``<name>_sd`` and ``<name>_probability``), "posterior" (chain,
        draw, time, ...), "belief", "sample_stats", "learned", "learned_se", and the data that were given. The
        statistic "n_evals" gives all of a step's evaluations but the transitions to its first draw. In
        "belief", the last component pools any that have no place of their own. Each step's draws are of that
        step alone: along time they are not paths, which `smooth` gives.
        """
        return self._checked(
            lambda: batch.run(self._engine, self._origin, data, progressbar, False, learned_path)
        )

    def smooth(
        self, data: Data | Sequence[Data], *, progressbar: bool = True, learned_path: bool = True
    ) -> xr.DataTree:
        """As `run`, and then go back over each series.

        The group "smoothed" has each step's moments given the whole series, and "posterior" holds n whole
        paths. The filter is left where `run` would leave it. Ctrl-C undoes the call.
        """
        if not self._engine.options.propagate:
            raise ValueError("smooth needs the uncertainty that propagate=False drops.")
        return self._checked(
            lambda: batch.run(self._engine, self._origin, data, progressbar, True, learned_path)
        )

    def forecast(self, steps: int, inputs: Data | None = None, *, progressbar: bool = False) -> xr.DataTree:
        """As `run` for `steps` steps with nothing observed or learned. The filter stays as it is.

        `inputs` are series for any `pm.Data` but the observations. Those left out keep their last value. For
        whole paths into the future, `smooth` a series that is all NaN.
        """
        with self._engine.transaction() as before:
            count = whole("steps", steps)
            tree = self._checked(
                lambda: batch.forecast(self._engine, self._origin, count, inputs, progressbar)
            )
            self._engine.restore(before)
            return tree

    def fit(
        self, data: Data | Sequence[Data], *, max_passes: int = 200, progressbar: bool = True
    ) -> xr.Dataset:
        """Find the `learn` parameters that give a series, or a list of trials, the most evidence.

        The search begins at their present values, and every trial at the first belief. The filter keeps the
        estimates, and is left at time 0. Ctrl-C returns the best so far, with a warning, as `max_passes`
        does. The search ends when a pass gains under 0.001 nats for each parameter. Write a probability as
        its logit, since a parameter at the edge of its range stalls it.

        Returns
        -------
        ``<name>`` and its standard error ``<name>_se`` for each parameter, and the best "log_evidence" after
        each pass. The standard errors count the data once. They are vast for what the data cannot identify.
        """
        if not self._engine.step.learned.size:
            raise ValueError("fit has nothing to fit: name some pm.Data in Filter(learn=[...]).")
        if not self._engine.options.propagate:
            raise ValueError("fit needs the uncertainty that propagate=False drops.")
        most = whole("max_passes", max_passes)
        return self._checked(lambda: fitting.fit(self._engine, self._origin, data, most, progressbar))

    def score(self, data: Data | Sequence[Data], *, progressbar: bool = False) -> xr.DataArray:
        """The log evidence of each trial. Nothing is learned, and the filter stays as it is.

        Each trial begins at the first belief. One series counts as one trial. On trials that were not fitted,
        the sum compares models.
        """
        with self._engine.transaction() as before:
            scores = self._checked(lambda: fitting.score(self._engine, self._origin, data, progressbar))
            self._engine.restore(before)
            return scores

    def reset(self, *, initial: Mapping[str, object] | None = None) -> None:
        """Go back to time 0 and the first belief, keeping what was learned and the inputs' last values.

        `initial` replaces the first belief, for later resets too.
        """
        with self._engine.transaction():
            if initial is not None:
                self._origin.first = first_belief(self._engine.step, self._origin.starts, initial)
            self._engine.reset(self._origin.first_belief())

    def __getstate__(self) -> dict[str, Any]:
        return saved.pack(self._engine, self._origin)

    def __setstate__(self, state: dict[str, Any], model: pm.Model | None = None) -> None:
        self._engine, self._origin = saved.unpack(state, model)
        self._checked = FilterCheck(self._engine)

    def save(self, path: str | os.PathLike[str], *, include_model: bool = True) -> None:
        """Write the filter's state as arrays, which `load` reads under any supported version of PyMC.

        The file is a NumPy ``.npz`` archive, whatever its name. An earlier file is replaced only once the new
        one is whole. Unless `include_model` is False, the model is pickled beside the arrays, so that `load`
        can do without it for as long as PyMC and PyTensor can read that pickle.
        """
        files.write(path, saved.pack(self._engine, self._origin, include_model))

    @classmethod
    def load(cls, path: str | os.PathLike[str], model: pm.Model | None = None) -> "Filter":
        """A filter that goes on as the saved one would have.

        Give the one-step `model`, built again as it was, to load a file from another version of PyMC. The
        values of its `pm.Data` are taken from the file. Other variables or shapes are an error, and another
        density earns a warning.

        Without `model`, and for files of formats 1 and 2, this unpickles: load only files that you trust.
        Format 1 did not keep the first belief, so give that once, as ``reset(initial={...})``, before resets
        or trials.
        """
        loaded = cls.__new__(cls)
        loaded.__setstate__(files.read(path), model)
        return loaded


# Pickles name the public path. Those of format version 1 name this module, which must keep the class.
Filter.__module__ = "nsh_pymc"
