"""A one-step model's graphs, as functions of one placeholder for each free variable and each `pm.Data`."""

from collections.abc import Iterable, Mapping
from typing import cast

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph.basic import Variable
from pytensor.graph.replace import vectorize_graph
from pytensor.graph.rewriting.utils import rewrite_graph
from pytensor.graph.traversal import ancestors
from pytensor.tensor import TensorVariable
from pytensor.tensor.random.op import RandomVariable
from pytensor.tensor.type_other import NoneConst

from nsh_pymc._model.missing import log_terms, typical
from nsh_pymc._model.one_step import current_data
from nsh_pymc._model.step_graphs import evaluate, replace


def _untransformed(model: pm.Model) -> pm.Model:
    """A view of the model in which each free variable's value is in its own units."""
    twin, values = object.__new__(type(model)), {rv: rv.type(rv.name) for rv in model.free_RVs}
    vars(twin).update(vars(model), rvs_to_values=model.rvs_to_values | values)
    twin.rvs_to_transforms = dict.fromkeys(model.rvs_to_transforms)
    return twin


class Template:
    """One step, in the variables' own units. Each attribute is a dict by name.

    Attributes
    ----------
    inputs
        The placeholders, which have fixed shapes.
    laws
        Each free or observed variable's distribution.
    seen
        Each observed variable's value, and `deterministics` each deterministic's.
    terms
        Each variable's and potential's log density, a scalar. It leaves out observations that are NaN.
    starts
        A value of each free variable that has some density.
    """

    def __init__(self, model: pm.Model) -> None:
        model = _untransformed(model)
        data = current_data(model)
        shapes = evaluate({}, [rv.shape for rv in model.free_RVs])
        self.inputs = {name: pt.tensor(name, shape=v.shape, dtype="float64") for name, v in data.items()}
        floats = {model[name]: self.inputs[name] for name in data}
        known = {source: placeholder.astype(source.dtype) for source, placeholder in floats.items()}
        for rv, shape in zip(model.free_RVs, shapes, strict=True):
            self.inputs[rv.name] = pt.tensor(rv.name, shape=tuple(map(int, shape)), dtype=rv.dtype)
            known[model.rvs_to_values[rv]] = self.inputs[rv.name]
        for length in model.dim_lengths.values():
            if hasattr(length, "get_value"):
                known[length] = pt.constant(length.get_value(), dtype=length.dtype)

        def plain(graph: TensorVariable) -> TensorVariable:
            """With its shapes as constants, or they too would be vectorised."""
            [graph] = replace(model.replace_rvs_by_values([graph]), known)
            passes = "ShapeOpt", "canonicalize"
            return cast(TensorVariable, rewrite_graph(graph, passes, clone=True)) if graph.owner else graph

        self.terms = {name: plain(term) for name, term in log_terms(model, floats).items()}
        self.deterministics = {v.name: plain(v) for v in model.deterministics}
        self.seen = {rv.name: plain(model.rvs_to_values[rv]) for rv in model.observed_RVs}
        self.laws: dict[str, TensorVariable] = {}
        for rv in model.basic_RVs:
            op, parts = rv.owner.op, list[Variable](map(plain, rv.owner.inputs))
            if isinstance(op, RandomVariable) and rv.ndim == op.ndim_supp:
                parts[1] = NoneConst  # PyTensor cannot vectorise an empty size.
            self.laws[rv.name] = op.make_node(*parts).outputs[rv.index]
        self.starts: dict[str, np.ndarray] = {}
        for rv in model.free_RVs:
            guess, own = typical(model, rv), self.inputs[rv.name]
            given = {self.inputs[name]: value for name, value in (data | self.starts).items()}
            [start] = (
                [0]
                if guess is None
                else evaluate(given | {own: np.zeros(own.type.shape, own.dtype)}, [plain(guess)])
            )
            self.starts[rv.name] = np.broadcast_to(start, own.type.shape).astype(rv.dtype)

    def reads(self, graphs: Iterable[Variable]) -> set[str]:
        """The names of the inputs that the graphs depend on."""
        found = set(ancestors(list(graphs)))
        return {name for name, placeholder in self.inputs.items() if placeholder in found}

    def at(self, graph: Variable, values: Mapping[str, TensorVariable]) -> TensorVariable:
        """`graph` with these inputs. If any that it reads has time first, so has the result."""
        given = {self.inputs[name]: values[name] for name in self.reads([graph])}
        # PyTensor cannot vectorise an index that is one of several outputs, as a random variable is.
        given = {k: v.copy() if v.owner and len(v.owner.outputs) > 1 else v for k, v in given.items()}
        typed: dict[Variable, Variable] = {
            placeholder: value.astype(placeholder.dtype) for placeholder, value in given.items()
        }
        return pt.as_tensor(vectorize_graph(graph, typed))
