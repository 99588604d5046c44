"""Effects, sorted into levels, each with a compiled function for its prior."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pytensor
import pytensor.tensor as pt
from pytensor.gradient import NullTypeGradError
from pytensor.graph.basic import Variable
from pytensor.graph.replace import graph_replace
from pytensor.graph.traversal import ancestors

from nsh_pymc._compiler.evaluate import lowered
from nsh_pymc._compiler.native import Native
from nsh_pymc._model.density import Density
from nsh_pymc._model.structure.non_centred import clients_of
from nsh_pymc._model.structure.priors import Effects, read_effects
from nsh_pymc._model.structure.slots import Reader, Slots
from nsh_pymc._native.guard import Guard
from nsh_pymc._native.target import Function
from nsh_pymc._transport.effects import ONE, ZERO, Group, Level, Prior

_CONSTANTS = np.array([0.0, 1.0])
# Of a factor that multiplies standard noise. A layer's work grows as its cube, so beyond this a linearised
# one is quicker, and such effects have no neck for that to fail in. Release 0.1.0 read larger ones.
_MOST_ORDER, _RELEASED_ORDER = 32, 128


def _coordinates(density: Density, variable: Variable) -> np.ndarray:
    sizes = [np.prod(shape, dtype=int) for shape in density.shapes.values()]
    place = density.variables.index(variable)
    return sum(sizes[:place]) + np.arange(sizes[place])


def _compile(density: Density, graphs: list[Any], count: int) -> tuple[Native, np.ndarray]:
    """The function that `Prior` describes, and the coordinates of its parents."""
    flat = density.model.replace_rvs_by_values([pt.concatenate([_CONSTANTS, *(g.ravel() for g in graphs)])])
    read = set(ancestors(flat))
    parents = [v for v in density.variables if v in read]
    places = [_coordinates(density, v) for v in parents]
    ends = np.cumsum([0, *map(len, places)]).tolist()
    x = pt.tensor("x", shape=(ends[-1] + count,), dtype="float64")
    values = [
        x[a:b].reshape(density.shapes[v.name]) for v, a, b in zip(parents, ends, ends[1:], strict=False)
    ]
    plain = [value.type() for value in values]  # Lowering copies every node but the inputs.
    typed = {v: v.type.filter_variable(own.astype(v.dtype)) for v, own in zip(parents, plain, strict=True)}
    flat = lowered(graph_replace(flat, typed))
    [slots] = graph_replace(flat, dict(zip(plain, values, strict=True)), strict=False)
    gradients: Any = values and pytensor.grad(
        None, values, known_grads={slots: x[ends[-1] :]}, disconnected_inputs="ignore"
    )
    with density.model:
        native = Native(
            x, 0.0, pt.concatenate([*(g.ravel() for g in gradients), slots]), rewrites=density.rewrites
        )
    density.natives.append(native)
    return native, np.concatenate([np.zeros(0, int), *places])


def _level(density: Density, members: dict[Any, tuple[Effects, Slots]]) -> tuple[Native, Level]:
    width = max(effects.whitening.shape[1] for effects, _ in members.values())
    parts, groups, graphs, row, count = [], [], list[Any](), 0, len(_CONSTANTS)
    for rv, (effects, slots) in members.items():
        offset, shape, *bands = (  # Each variable's slots were numbered as if it came first.
            np.where(numbers > ONE, numbers + count - len(_CONSTANTS), numbers)
            for numbers in (effects.offset, effects.shape, effects.whitening, effects.innovation)
        )
        bands = [np.pad(band, [(0, 0), (0, width - band.shape[1])], constant_values=ZERO) for band in bands]
        coordinates = _coordinates(density, density.model.rvs_to_values[rv])[effects.order]
        parts.append((coordinates, effects.lags, *bands, offset))
        groups.append(Group(slice(row, row + len(offset)), effects.block, effects.score, shape))
        graphs, row, count = graphs + slots.graphs, row + len(offset), count + slots.end - len(_CONSTANTS)
    native, parents = _compile(density, graphs, count)
    arrays = (np.ascontiguousarray(np.concatenate(part)) for part in zip(*parts, strict=True))
    return native, Level(Prior(Function(), count, parents, *arrays), tuple(groups))


class Hierarchy:
    """The levels of a density's effects, read and compiled at first use.

    They include those that the layers of an earlier `transport` read, whatever their order.
    """

    def __init__(self, density: Density, transport: Sequence[Any] = ()) -> None:
        priors = (layer.prior for layer in transport if hasattr(layer, "prior"))
        read = (prior.innovation.shape[1] for prior in priors if (prior.innovation[:, -1] != ZERO).any())
        self._density, self._most_order = density, max([_MOST_ORDER, *read])

    def __getstate__(self) -> dict[str, Any]:
        return {"_density": self._density, "_most_order": self._most_order}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update({"_most_order": _RELEASED_ORDER} | state)

    @cached_property
    def _levels(self) -> list[tuple[Native, Level]]:
        density, model = self._density, self._density.model
        reader, clients, found = Reader(density, self._most_order), clients_of(model), {}
        for value in density.moving:
            rv, slots = model.values_to_rvs[value], Slots(reader, len(_CONSTANTS))
            if np.prod(density.shapes[value.name]) and (effects := read_effects(reader, clients, slots, rv)):
                found[rv] = effects, slots
        levels = []
        while found:
            parents = reader.parents(*(graph for _, slots in found.values() for graph in slots.graphs))
            if not (lowest := {rv: found.pop(rv) for rv in list(found) if rv not in parents}):
                break  # Those left scale one another.
            try:
                levels.append(_level(density, lowest))
            except (NotImplementedError, NullTypeGradError):  # A prior that reads a black box.
                continue
        return levels

    def bind(self, guard: Guard) -> list[Level]:
        """On the data as they are now. They are valid while `guard` lives."""
        return [
            level._replace(prior=level.prior._replace(function=native.bind(guard)))
            for native, level in self._levels
        ]
