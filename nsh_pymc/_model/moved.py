"""Which of a result's variables a step method moves."""

import json
from collections.abc import Sequence

import pymc as pm
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors


def moved_by(model: pm.Model, moving: Sequence[Variable]) -> str:
    """The `moved` statistic of a step that owns the value variables `moving`.

    It is JSON that lists every free variable and deterministic under "wholly", "partly" or "not", by how many
    of the free variables that it is computed from are the step's.
    """
    free, own = set(model.free_RVs), {model.values_to_rvs[value] for value in moving}
    sources = {value.name: {rv} for value, rv in model.values_to_rvs.items() if rv in free}
    for variable in model.free_RVs + model.deterministics:
        sources[variable.name] = free.intersection(ancestors([variable], blockers=model.basic_RVs))
    lists: dict[str, list[str]] = {"wholly": [], "partly": [], "not": []}
    for name, parents in sources.items():
        lists["not" if not parents & own else "wholly" if parents <= own else "partly"].append(name)
    return json.dumps(lists, separators=(",", ":"))
