"""The values that a one-step model's discrete variables can take together."""

from collections.abc import Mapping
from itertools import product
from math import prod
from typing import Any

import numpy as np
import pymc as pm
from pytensor.graph.basic import Variable

from nsh_pymc._model.layout import Layout
from nsh_pymc._model.step_graphs import evaluate, is_constant

MAX_CASES = 1024
"""A step tries each case after each previous value, so its work grows as the square of this."""


def discrete_variables(model: pm.Model) -> list[Any]:
    return [rv for rv in model.free_RVs if np.dtype(rv.dtype).kind in "biu"]


def _support(rv: Variable) -> range:
    op = rv.owner.op
    parameters: Any = op.dist_params(rv.owner) if hasattr(op, "dist_params") else ()
    if isinstance(op, pm.Bernoulli):
        return range(2)
    if isinstance(op, pm.Categorical):
        return range(int(evaluate({}, [parameters[0].shape[-1]])[0]))
    bounds: Any = ()
    if isinstance(op, pm.DiscreteUniform):
        bounds = parameters
    elif isinstance(op, pm.Binomial | pm.BetaBinomial):
        bounds = 0 * parameters[0], parameters[0]
    if not bounds or not all(map(is_constant, bounds)):
        raise ValueError(
            f"{rv.name} is discrete, and the filter needs a finite support that is fixed. Use Bernoulli, "
            "Categorical, or DiscreteUniform, Binomial or BetaBinomial with constant bounds."
        )
    low, high = evaluate({}, bounds)
    return range(int(low.min()), int(high.max()) + 1)


class Cases:
    """Every joint value, or case, of the discrete free variables. A model with none has one, empty, case.

    Attributes
    ----------
    variables, states
        The layouts of the variables, and of those that are states.
    support
        The values of each variable's elements.
    values
        (case, element).
    regimes, regime
        The joint values of the states (regime, element), and which of them each case has.
    probabilities, slots
        The layout of each element's probabilities, with the value last, and those that each case adds to.
    """

    def __init__(self, model: pm.Model, shapes: Mapping[str, tuple[int, ...]], states: list[str]) -> None:
        supports = {rv.name: _support(rv) for rv in discrete_variables(model)}
        self.variables = Layout({name: shapes[name] for name in supports})
        self.states = self.variables.only(states)
        if prod(len(values) ** prod(shapes[name]) for name, values in supports.items()) > MAX_CASES:
            raise ValueError(
                f"{', '.join(supports)} can take more than {MAX_CASES:,} values together, and the filter "
                "tries them all. Marginalise what is not a state, for example with pm.Mixture."
            )
        self.support = {name: np.array(values) for name, values in supports.items()}
        elements = [values for name, values in supports.items() for _ in range(prod(shapes[name]))]
        self.values = np.array(list(product(*elements)), np.int64)
        self.regimes, self.regime = np.unique(
            self.values[:, self.variables.columns(states)], axis=0, return_inverse=True
        )
        self.probabilities = Layout({k: (*shapes[k], len(values)) for k, values in supports.items()})
        starts = np.cumsum([0, *map(len, elements)])[:-1]
        self.slots = self.values - self.values[0] + starts
