"""sₜ₊₁ = g(sₜ, uₜ) for any number of steps. One step is made of nodes, with holes for s and for u.

In a `recurrence` each hole is a scalar, and the state stays in registers. Only what depends on the state runs
step by step. For the rest, the holes are filled with vectors that have an element a step.

In a `loop` the holes are vectors, and a step may hold any node. Its code does not grow with their sizes.
"""

from collections.abc import Collection, Mapping, Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple

from nsh_pymc._compiler.simd.known import Stepwise, Unsupported
from nsh_pymc._compiler.simd.nodes import ELEMENTWISE, Node, in_order


class Step(NamedTuple):
    """`updates` are the next `state`, from that and the `inputs` alone. Both of those are holes.

    The arguments of a recurrence or a loop are the first state and the inputs. An input that is larger than
    its hole has a row for each step. The node holds the path (`length` + 1, size) of each part of the state,
    but only the final value of the last `totals` parts. If it runs `backwards`, the first state is at the
    end.
    """

    state: tuple[Node, ...]
    inputs: tuple[Node, ...]
    updates: tuple[Node, ...]
    length: int
    backwards: bool
    totals: int = 0

    @property
    def starts(self) -> list[int]:
        """Where each part of the state begins in the node, and where the last ends."""
        rows = [self.length + 1] * (len(self.state) - self.totals) + [1] * self.totals
        return [0, *accumulate(n * hole.size for n, hole in zip(rows, self.state, strict=True))]


def _reads(node: Node) -> list[Node]:
    return (
        [*node.args, *(part for pair in node.extra for part in pair)] if node.op == "alias" else [*node.args]
    )


def _dependants(roots: Sequence[Node], holes: Collection[Node], in_loop: bool = False) -> list[Node]:
    """The nodes that `roots` need which are computed from `holes`, or from a loop's data, in order."""
    first = 0 if in_loop else min((hole.number for hole in holes), default=0)
    seen, found = set(holes), []
    for node in in_order(roots, lambda node: node.number < first or node in holes, _reads):
        varies = not seen.isdisjoint(_reads(node)) or (in_loop and isinstance(node.extra, Stepwise))
        if varies and node not in holes:
            if not in_loop and (node.size > 1 or node.op not in (*ELEMENTWISE, "alias")):
                raise Unsupported("a long scan whose step has long arrays")
            seen.add(node)
            found.append(node)
    return found


def fill(roots: Sequence[Node], values: Mapping[Node, Node], in_loop: bool = False) -> list[Node]:
    """The nodes, with `values` in place of some that they are computed from. In a loop, sizes are kept."""
    new = dict(values)
    for node in _dependants(roots, values, in_loop):
        graph, reads = node.graph, [new.get(source, source) for source in _reads(node)]
        if node.op == "alias":
            new[node] = graph.alias(reads[0], *zip(reads[1::2], reads[2::2], strict=True))
        else:
            new[node] = (
                graph.make(node.op, reads, node.size, node.extra) if in_loop else graph.apply(node.op, *reads)
            )
    return [new.get(root, root) for root in roots]


def _outside(updates: Sequence[Node], holes: Collection[Node], in_loop: bool) -> list[Node]:
    """What the step reads that does not depend on `holes`, and so is computed before it."""
    serial = _dependants(updates, holes, in_loop)
    needed = dict.fromkeys([*(source for node in serial for source in _reads(node)), *updates])
    inside = {*serial, *holes}
    return [n for n in needed if n not in inside and not (n.is_known if in_loop else n.op == "const")]


def recurrence(
    initial: Mapping[Node, Node],
    updates: Sequence[Node],
    columns: Mapping[Node, Node],
    length: int,
    backwards: bool = False,
) -> list[Node]:
    """The path of each part of the state. `initial` and `columns` have the holes as their keys."""
    graph, outside = updates[0].graph, _outside(updates, initial, False)
    inputs = fill(outside, columns)
    holes = [graph.hole(node.differentiable) for node in inputs]
    closed = fill(updates, dict(zip(outside, holes, strict=True)))
    step = Step(tuple(initial), tuple(holes), tuple(closed), length, backwards)
    return paths(graph.make("recurrence", [*initial.values(), *inputs], step.starts[-1], step), step)


def loop(
    initial: Mapping[Node, Node],
    updates: Sequence[Node],
    inputs: Mapping[Node, Node],
    length: int,
    backwards: bool = False,
    totals: int = 0,
) -> list[Node]:
    """As `recurrence`, for holes of any size."""
    graph = updates[0].graph
    updates = [graph.spread(update, hole.size) for hole, update in zip(initial, updates, strict=True)]
    holes = {n: graph.hole(n.differentiable, n.size) for n in _outside(updates, {*initial, *inputs}, True)}
    given = {**inputs, **{hole: node for node, hole in holes.items()}}
    step = Step(tuple(initial), tuple(given), tuple(fill(updates, holes, True)), length, backwards, totals)
    first = [graph.spread(node, hole.size) for hole, node in initial.items()]
    return paths(graph.make("loop", [*first, *given.values()], step.starts[-1], step), step)


def paths(node: Node, step: Step) -> list[Node]:
    """A recurrence or a loop, or a vector that is laid out as one is, cut into the parts of the state."""
    return [node.graph.slice(node, start, end - start) for start, end in pairwise(step.starts)]
