"""The log density of each element of some variables at each draw, as LOO and prior checks need."""

from collections.abc import Sequence

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import xarray as xr
from arviz_base import dict_to_dataset
from pymc.backends.arviz import coords_and_dims_for_inferencedata
from pymc.logprob.basic import transformed_conditional_logp
from pytensor.graph.basic import Variable
from pytensor.graph.replace import graph_replace

from nsh_pymc._compiler.check import call
from nsh_pymc._compiler.evaluate import Program, lowered, shapes_of, without_c
from nsh_pymc._compiler.native import Native
from nsh_pymc._model.layout import Layout
from nsh_pymc._native.guard import Guard
from nsh_pymc._native.threads import workers

_NOTE = "This arose in computing the log likelihood or the log prior of a draw."
_CHECKED = 3  # The draws at which the compiled code is checked, spread over the run.


@without_c()
def _graphs(model: pm.Model, names: Sequence[str], parts: dict[str, Variable]) -> list[Variable]:
    """The log densities, given each free variable's untransformed value."""
    free = {rv: rv.type(name=rv.name) for rv in model.free_RVs}
    logps = transformed_conditional_logp(
        [model[name] for name in names], rvs_to_values=model.rvs_to_values | free, rvs_to_transforms={}
    )
    given = {v: v.type.filter_variable(pt.cast(parts[v.name], v.dtype)) for v in free.values()}
    tensors = [pt.as_tensor(logp, allow_xtensor_conversion=True) for logp in logps]
    return lowered(graph_replace(tensors, given, strict=False))


def log_densities(model: pm.Model, draws: xr.Dataset, names: Sequence[str], rewrites: bool) -> xr.Dataset:
    """The group that `pm.compute_log_likelihood` or `compute_log_prior` makes from a posterior's `draws`."""
    arrays = {rv.name: draws[rv.name].values for rv in model.free_RVs}
    count = draws.sizes["chain"], draws.sizes["draw"]
    inputs = Layout({name: array.shape[2:] for name, array in arrays.items()})
    points = np.hstack([array.reshape(count[0] * count[1], -1) for array in arrays.values()], dtype=float)
    x = pt.tensor("x", shape=(inputs.size,), dtype="float64")
    graphs = _graphs(
        model, names, {k: x[part].reshape(inputs.shapes[k]) for k, part in inputs.slices.items()}
    )
    shapes = [tuple(map(int, Program(shape)({x: points[0]}))) for shape in shapes_of(graphs)]
    outputs = Layout(dict(zip(names, shapes, strict=True)))
    checked = points[np.linspace(0, len(points) - 1, _CHECKED).astype(int)]
    with model:
        vector = pt.concatenate([pt.flatten(graph) for graph in graphs])
        native = Native(x, 0.0, vector, rewrites=rewrites, note=_NOTE, points=checked)
    values = np.empty((len(points), outputs.size))
    with Guard() as guard, workers(0, False, guard):  # Which keeps BLAS to one thread.
        function = native.bind(guard)
        for point, row in zip(points, values, strict=True):
            row[:] = call(function, point, outputs.size)[1]
    coords, dims = coords_and_dims_for_inferencedata(model)
    return dict_to_dataset(
        outputs.split(values.reshape(*count, -1)),
        inference_library=pm,
        dims=dims,
        coords={**coords, "chain": draws["chain"], "draw": draws["draw"]},
        sample_dims=["chain", "draw"],
        skip_event_dims=True,
    )
