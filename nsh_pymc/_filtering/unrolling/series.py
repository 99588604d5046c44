"""`unroll`: from a one-step model and a series to a model of the whole."""

from collections.abc import Mapping, Sequence

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from numpy.typing import ArrayLike
from pymc.distributions.shape_utils import change_dist_size
from pytensor.tensor import TensorVariable

from nsh_pymc._filtering import inputs
from nsh_pymc._filtering.initial import resized
from nsh_pymc._filtering.unrolling import paths
from nsh_pymc._filtering.unrolling.template import Template
from nsh_pymc._model.one_step import StepData, current_data
from nsh_pymc._model.step_graphs import evaluate


class _Unrolling:
    """Fills the model in context. `values` holds what stands for each of the template's inputs."""

    def __init__(self, step: pm.Model, previous: dict[str, str], lengths: list[int]) -> None:
        self.step, self.previous, self.lengths, self.template = step, previous, lengths, Template(step)
        self.values: dict[str, TensorVariable] = {}
        self.first: dict[str, TensorVariable] = {}
        self.total, self.trial = sum(lengths), np.repeat(np.arange(len(lengths)), lengths)
        self.is_first = np.diff(self.trial, prepend=-1) > 0

    def dims(self, name: str) -> paths.Dims:
        """Time, and then the variable's own. Those that have no name get one."""
        [shape], whole = evaluate({}, [self.step[name].shape]), pm.modelcontext(None)
        own = list(self.step.named_vars_to_dims.get(name) or [None] * len(shape))
        for axis, length in enumerate(shape):
            if own[axis] in (None, "time"):
                own[axis] = f"{name}_dim_{axis}"
                whole.add_coord(own[axis], np.arange(length))
        return "time", *own

    def over_time(self, graph: TensorVariable) -> TensorVariable:
        found = self.template.at(graph, self.values)
        return found if found.ndim > graph.ndim else pt.broadcast_to(found, (self.total, *found.shape))

    def shift(self, name: str, path: TensorVariable) -> None:
        """Make a state's previous value of its path, and of its start in each trial."""
        trials, source = len(self.lengths), self.previous[name]
        before = pt.concatenate([self.first[name].astype(path.dtype), path[:-1]])
        if trials > 1:
            before = before[np.where(self.is_first, self.trial, trials - 1 + np.arange(self.total))]
        self.values[source] = pt.specify_shape(before, (self.total, *self.template.inputs[source].type.shape))

    def add_free_variables(self, parameters: Mapping[str, TensorVariable]) -> dict[str, float]:
        """Return the log density so far, at each step, of those that still lack their own."""
        template, lacking = self.template, {}
        for name, start in template.starts.items():
            path, dims = None, self.dims(name)
            is_free = self.step.rvs_to_transforms[self.step[name]] is None
            if name in self.previous and is_free and min(self.lengths) == max(self.lengths) > 1:
                source, first = self.previous[name], self.first[name]
                path = paths.autoregression(template, name, source, parameters, first, self.lengths[0], dims)
            if path is None:
                tiled = np.repeat(start[None], self.total, axis=0)
                path, lacking[name] = paths.free_path(self.step, name, tiled, dims)
            self.values[name] = path
            if name in self.previous:
                self.shift(name, path)
        return lacking

    def add_deterministic_states(self) -> None:
        """Those that follow from what is known need no loop. The rest share one."""
        template = self.template
        left = {name: template.deterministics[name] for name in self.previous if name not in self.values}
        while ready := [name for name, graph in left.items() if template.reads([graph]) <= set(self.values)]:
            for name in ready:
                self.shift(name, self.over_time(left.pop(name)))
        if not left:
            return
        read = {k: self.values[k] for k in sorted(template.reads(left.values()) & set(self.values))}
        series = {name: value for name, value in read.items() if value.ndim > template.inputs[name].ndim}
        fixed = {name: value for name, value in read.items() if name not in series}
        starts = [self.first[name].astype("float64") for name in left]

        def advance(is_first: TensorVariable, *rest: TensorVariable) -> list[TensorVariable]:
            parts = iter(rest)
            fresh, now, last, same = (
                {k: next(parts) for k in names} for names in (left, series, left, fixed)
            )
            now |= {self.previous[name]: pt.switch(is_first, fresh[name], last[name]) for name in left}
            return [template.at(graph, now | same).astype("float64") for graph in left.values()]

        found = pytensor.scan(
            advance,
            sequences=[pt.as_tensor(self.is_first), *(v[self.trial] for v in starts), *series.values()],
            outputs_info=[start[0] for start in starts],
            non_sequences=list(fixed.values()),
            return_updates=False,
        )
        for name, path in zip(left, found if len(left) > 1 else [found], strict=True):
            self.shift(name, path)

    def add_observation(self, name: str, arrays: Mapping[str, np.ndarray]) -> bool:
        """As an observed variable, if none of it is missing and its law can be vectorised."""
        template, law = self.template, self.template.laws[name]
        sources = template.reads([template.seen[name]])
        if not sources or any(np.isnan(arrays[source]).any() for source in sources):
            return False
        rv = template.at(law, self.values)
        if type(rv.owner.op) is not type(law.owner.op):
            return False
        rv = rv if rv.ndim > law.ndim else change_dist_size(rv, self.total, expand=True)
        observed = self.over_time(template.seen[name])
        pm.modelcontext(None).register_rv(rv, name, observed=observed, dims=self.dims(name))
        return True


def unroll(
    model: pm.Model,
    previous: Mapping[str, str],
    data: Mapping[str, ArrayLike] | Sequence[Mapping[str, ArrayLike]],
    *,
    priors: Mapping[str, TensorVariable] | None = None,
    initial: Mapping[str, object] | None = None,
) -> pm.Model:
    """An ordinary PyMC model of a whole series, or of many trials, from a model of one time step.

    Sampling it gives the joint posterior of the parameters and the paths. Each variable of the step keeps its
    name, and gains a first dim "time". Trials lie end to end along it, and the `pm.Data` "trial" numbers
    them.

    Parameters
    ----------
    model, previous
        As in `Filter`. The model is not changed.
    data
        A series or a list of trials, as in `Filter.run`. NaN means not observed.
    priors
        For any `pm.Data` parameter, a distribution such as ``pm.Uniform.dist(-1, 1)``. It becomes a free
        variable of the same name and shape, which all steps share. Other parameters keep their values.
    initial
        As in `Filter`. An uncertain start becomes the free variable ``<state>_initial``, with one for each
        trial. That of a constrained state must be given as a distribution.

    Notes
    -----
    A normal state whose mean is linear in its own previous value, with no inputs, becomes a `pm.AR` if the
    trials are equally long. Any other path is a flat variable with its density in a potential, so the model
    has no prior predictive. An observed variable with any NaN becomes a potential too, and has no posterior
    predictive. A deterministic state that feeds on itself becomes a `scan`, which is slower.
    """
    sources = inputs.states(previous)
    priors = inputs.by_name("priors", priors or {}, "{'slope': pm.Uniform.dist(-1, 1)}")
    initial = inputs.by_name("initial", initial or {}, "{'x': (mean, sd)}")
    inputs.check_roles(model, sources, list(priors), [], "priors")
    inputs.among("initial", initial, sources, "a state")
    layout, current = StepData(model, [*sources.values(), *priors]), current_data(model)
    trials = [trial for trial in inputs.read_series(layout, data, 0) if len(trial.table)]
    if not trials:
        raise ValueError("unroll needs a series of one time step or more.")
    job = _Unrolling(model, sources, [len(trial.table) for trial in trials])
    template, values = job.template, job.values
    arrays = {name: np.full((job.total, *current[name].shape), np.nan) for name in layout.observed}
    arrays |= {name: np.concatenate([trial.arrays[name] for trial in trials]) for name in trials[0].arrays}

    with pm.Model(model=None) as whole:
        for dim, length in model.dim_lengths.items():
            if dim != "time":
                whole.add_coord(dim, model.coords[dim], length=int(evaluate({}, [length])[0]))
        whole.add_coord("time", np.arange(job.total))
        for name, value in current.items():
            dims = job.dims(name)
            if name in priors:
                prior = resized(f"priors[{name!r}]", priors[name], value.shape)
                values[name] = whole.register_rv(prior, name, dims=dims[1:])
            elif np.isnan(array := arrays.get(name, value)).any():  # PyMC refuses NaN in a pm.Data.
                values[name] = pt.as_tensor(array)
            elif name not in sources.values():
                stored = pm.Data(name, array.astype(value.dtype), dims=dims[name not in arrays :])
                values[name] = pt.specify_shape(stored, array.shape)
        if len(trials) > 1 and "trial" not in (*model.named_vars, *model.coords):
            pm.Data("trial", job.trial, dims="time")
        parameters = {name: value for name, value in values.items() if name not in arrays}
        for name, source in sources.items():
            job.first[name] = paths.first_state(model, name, current[source], initial.get(name), len(trials))
        lacking = job.add_free_variables(parameters)
        job.add_deterministic_states()
        for name, graph in template.deterministics.items():
            pm.Deterministic(name, job.over_time(graph), dims=job.dims(name))
        lacking |= {name: 0.0 for name in template.seen if not job.add_observation(name, arrays)}
        lacking |= {potential.name: 0.0 for potential in model.potentials}
        for name, counted in lacking.items():
            pm.Potential(f"{name}_logp", job.over_time(template.terms[name]) - counted)
    return whole
