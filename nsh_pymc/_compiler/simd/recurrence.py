"""Recurrences of any length, on a state of a few scalars.

One step is written in scalar nodes, with a hole for each number that differs between steps. Only what depends
on the state runs step by step. For the rest, the holes are filled with vectors that have an element a step.
"""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from nsh_pymc._compiler.simd.known import Unsupported
from nsh_pymc._compiler.simd.nodes import ELEMENTWISE, Node, in_order


class Step(NamedTuple):
    """`updates` are the next `state`, from that and the `inputs` alone. Both of those are holes.

    The arguments of a recurrence node are the first state and the inputs. It holds each part of the state in
    turn, `length` + 1 times. If it runs `backwards`, the first state is at the end.
    """

    state: tuple[Node, ...]
    inputs: tuple[Node, ...]
    updates: tuple[Node, ...]
    length: int
    backwards: bool


def _reads(node: Node) -> list[Node]:
    return (
        [*node.args, *(part for pair in node.extra for part in pair)] if node.op == "alias" else [*node.args]
    )


def _dependants(roots: Sequence[Node], holes: Collection[Node]) -> list[Node]:
    """Those of the nodes that `roots` need which are computed from `holes`, in order."""
    first = min((hole.number for hole in holes), default=0)
    reached, found = set(holes), []
    for node in in_order(roots, lambda node: node.number < first or node in holes, _reads):
        if node not in holes and not reached.isdisjoint(_reads(node)):
            if node.size > 1 or node.op not in (*ELEMENTWISE, "alias"):
                raise Unsupported("a long scan whose step has long arrays")
            reached.add(node)
            found.append(node)
    return found


def fill(roots: Sequence[Node], values: Mapping[Node, Node]) -> list[Node]:
    """The nodes, with `values` in place of some that they are computed from."""
    new = dict(values)
    for node in _dependants(roots, values):
        reads = [new.get(source, source) for source in _reads(node)]
        if node.op == "alias":
            new[node] = node.graph.alias(reads[0], *zip(reads[1::2], reads[2::2], strict=True))
        else:
            new[node] = node.graph.apply(node.op, *reads)
    return [new.get(root, root) for root in roots]


def recurrence(
    initial: Mapping[Node, Node],
    updates: Sequence[Node],
    columns: Mapping[Node, Node],
    count: int,
    backwards: bool = False,
) -> list[Node]:
    """The path of each part of the state. `initial` and `columns` have the holes as their keys."""
    graph, serial = updates[0].graph, _dependants(updates, initial)
    needed = dict.fromkeys([*(source for node in serial for source in _reads(node)), *updates])
    inside = {*serial, *initial}
    outside = [node for node in needed if node not in inside and node.op != "const"]
    inputs = fill(outside, columns)
    holes = [graph.hole(node.differentiable) for node in inputs]
    closed = fill(updates, dict(zip(outside, holes, strict=True)))
    step = Step(tuple(initial), tuple(holes), tuple(closed), count, backwards)
    return paths(
        graph.make("recurrence", [*initial.values(), *inputs], len(initial) * (count + 1), step), step
    )


def paths(node: Node, step: Step) -> list[Node]:
    """A recurrence, or a vector that is laid out as one is, cut into the parts of the state."""
    length = step.length + 1
    return [node.graph.slice(node, part * length, length) for part in range(len(step.state))]
