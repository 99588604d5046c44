"""What tells one model and its data from another, in any process."""

import numpy as np
from pytensor.graph.basic import Constant
from pytensor.graph.traversal import ancestors

from nsh_pymc._compiler.data import is_data, snapshot
from nsh_pymc._model.density import Density
from nsh_pymc._model.outputs import Outputs
from nsh_pymc._native.guard import Guard
from nsh_pymc._store import digest
from nsh_pymc._transport.transport import apply


def identity(density: Density, outputs: Outputs) -> tuple[str, list[float]]:
    """A digest of the graph and every number in it; and some values, which also see inside a user's own Op.

    The values are kept apart since they round differently on another processor.
    """
    model = density.model
    graphs = [*model.named_vars.values(), *model.rvs_to_values.values()]
    parts = [
        snapshot(v)
        if is_data(v)
        else v.data
        if isinstance(v, Constant)
        else v.owner and type(v.owner.op).__name__
        for v in ancestors(graphs)
    ]
    names = list(model.named_vars), density.shapes, dict(model.coords), density.rewrites
    x = density.any_point() + np.outer(
        [0, 1], density.trial_points()[0] * (np.arange(density.width) < density.size)
    )
    with (guard := Guard()), np.errstate(all="ignore"):
        logp = apply(density.bind(guard, value_only=False).value_only, np.pad(x, [(0, 0), (0, 1)]), 0)[1]
        sizes = np.abs(apply(outputs.native.bind(guard), x, outputs.width)[0]).sum(1)
    return digest([parts, names, density.any_point().round(6)]), [*logp.tolist(), *sizes.tolist()]
