"""Small operations on the graphs of a one-step model."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pymc as pm
from pytensor.compile.mode import Mode
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph.replace import graph_replace
from pytensor.graph.traversal import ancestors

_PYTHON = Mode("py", "fast_compile")


def interpreted(inputs: Iterable[Any], outputs: Sequence[Any]) -> Any:
    """A function that takes no time to compile."""
    return pm.compile(list(inputs), list(outputs), mode=_PYTHON, on_unused_input="ignore", random_seed=False)


def evaluate(inputs: Mapping[Any, Any], outputs: Sequence[Any]) -> list[np.ndarray]:
    """Evaluate a graph once."""
    with np.errstate(all="ignore"):
        return interpreted(inputs, outputs)(*inputs.values())


def replace(graphs: Iterable[Any], replacements: Mapping[Any, Any]) -> list[Any]:
    return graph_replace(list(graphs), replacements, strict=False)  # type: ignore


def reads(graphs: Iterable[Any], variables: Iterable[Any]) -> bool:
    """Whether any of `graphs` depends on any of `variables`."""
    return not set(variables).isdisjoint(ancestors(list(graphs)))


def is_constant(graph: Any) -> bool:
    """Whether `graph` depends on no data, random variable or other input."""
    return all(
        v.owner or (hasattr(v, "data") and not isinstance(v, SharedVariable)) for v in ancestors([graph])
    )
