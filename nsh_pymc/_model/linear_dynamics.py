"""Dynamics that are linear and Gaussian, through which a Gaussian belief passes in closed form."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pymc as pm
import pytensor.scalar as ps
import pytensor.tensor as pt
from pytensor.compile.ops import ViewOp
from pytensor.tensor.basic import Alloc, Join, MakeVector
from pytensor.tensor.elemwise import DimShuffle
from pytensor.tensor.math import Dot, Sum
from pytensor.tensor.random.basic import MvNormalRV, NormalRV
from pytensor.tensor.shape import Reshape, SpecifyShape
from pytensor.tensor.subtensor import AdvancedSubtensor, Subtensor
from scipy.linalg import block_diag

from nsh_pymc._model.layout import Layout
from nsh_pymc._model.step_graphs import evaluate, interpreted, is_constant, reads, replace

_SUMS = ps.Add | ps.Sub | ps.Neg | ps.Identity | DimShuffle | Sum | Join | MakeVector | ViewOp
_SCALINGS = ps.TrueDiv | Subtensor | AdvancedSubtensor | Reshape | SpecifyShape | Alloc
_FAR = 2.0**30  # Slopes are read this far out, where no intercept rounds them.
_SINGULAR = 1e-12  # The least eigenvalue that a matrix of correlations may have.


class LinearDynamics(NamedTuple):
    """The free variables are ``matrix @ previous + intercept + N(0, noise)``. Data may set the intercept."""

    matrix: np.ndarray
    noise: np.ndarray


def _is_affine(graph: Any, inputs: Sequence[Any]) -> bool:
    """Whether `graph` is affine in `inputs`, with constant slopes."""
    if graph in inputs or not reads([graph], inputs):
        return True
    op, parts = graph.owner.op, graph.owner.inputs
    op = (
        getattr(op, "scalar_op", None) if isinstance(op, pt.elemwise.Elemwise) else getattr(op, "core_op", op)
    )
    varying = [part for part in parts if not is_constant(part)]
    linear = (
        isinstance(op, _SUMS)
        or (isinstance(op, ps.Cast) and graph.dtype.startswith("float"))
        or (isinstance(op, ps.Mul | Dot) and len(varying) == 1)
        or (isinstance(op, _SCALINGS) and varying == [parts[0]])
    )
    return linear and all(_is_affine(part, inputs) for part in varying)


def gaussian_means(
    model: pm.Model, known: Mapping[Any, Any], shapes: Mapping[str, tuple[int, ...]]
) -> tuple[list[Any], np.ndarray] | None:
    """The free variables' means and covariance, if they are independent Gaussians of constant, full rank."""
    means, blocks = [], []
    for rv in model.free_RVs:
        if not isinstance(rv.owner.op, NormalRV | MvNormalRV) or model.rvs_to_transforms[rv] is not None:
            return None
        mean, scale = replace(model.replace_rvs_by_values(rv.owner.op.dist_params(rv.owner)), known)
        if reads([mean], model.value_vars) or not is_constant(scale):
            return None
        shape, [scale] = shapes[rv.name], evaluate({}, [scale.astype("float64")])
        if isinstance(rv.owner.op, NormalRV):
            blocks.append(np.diag(np.broadcast_to(scale * abs(scale), shape).ravel()))
        else:
            blocks.extend(np.broadcast_to(scale, (*shape, shape[-1]))[i] for i in np.ndindex(shape[:-1]))
        means.append(pt.broadcast_to(mean, shape))
    noise = block_diag(*blocks)
    variances = np.diag(noise)
    if not (variances.size and np.isfinite(noise).all() and (variances > 0).all()):
        return None
    correlations = noise / np.sqrt(np.outer(variances, variances))
    return (means, noise) if np.linalg.eigvalsh(correlations)[0] > _SINGULAR else None


def slopes(means: Sequence[Any], inputs: Mapping[str, Any]) -> np.ndarray | None:
    """The matrix from the flattened `inputs` to the flattened `means`, if there is a constant one."""
    variables = list(inputs.values())
    if not all(_is_affine(mean, variables) for mean in means):
        return None
    layout = Layout({name: v.type.shape for name, v in inputs.items()})
    function = interpreted(variables, [pt.concatenate([mean.ravel() for mean in means])])
    points = _FAR * np.eye(layout.size + 1, layout.size)
    with np.errstate(all="ignore"):
        images = np.array([function(*layout.split(point).values())[0] for point in points], float)
        matrix = np.ascontiguousarray((images[:-1] - images[-1]).T / _FAR)
    return matrix if np.isfinite(matrix).all() else None
