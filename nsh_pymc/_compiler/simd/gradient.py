"""Reverse-mode differentiation of nodes, so that a value and its gradient share every operation.

The adjoint of a node v (n,) is v̄ = ∂f/∂v (n,). Nodes are visited from last to first, and each y = g(v) adds
(∂g/∂v)ᵀ ȳ to v̄, which is its pullback (Griewank and Walther 2008, chapter 3).
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import reduce
from heapq import heappop, heappush
from typing import NamedTuple

import numpy as np

from nsh_pymc._compiler.simd import dense
from nsh_pymc._compiler.simd.dense import Product, matmul
from nsh_pymc._compiler.simd.derivatives import PARTIALS
from nsh_pymc._compiler.simd.known import Unsupported
from nsh_pymc._compiler.simd.nodes import Node
from nsh_pymc._compiler.simd.recurrence import fill, loop, paths, recurrence


class _Adjoint(NamedTuple):
    """The result's gradient with respect to a node, or to `size` of its elements from `offset` on.

    A `masked` one is zero wherever the node goes unused, as in the branch that a switch does not take. The
    node's own derivatives may be NaN there, and must not spread.
    """

    gradient: Node
    masked: bool
    offset: int = 0
    size: int | None = None

    def times(self, factor: Node | float) -> "_Adjoint":
        product = self.gradient * factor
        if self.masked and isinstance(factor, Node) and not _is_finite(factor):
            product = self.gradient.apply("eq", 0).select(0, product)
        return _Adjoint(product, self.masked)


def _is_finite(node: Node) -> bool:
    return node.is_known and node.graph.tape.holds(lambda a: np.isfinite(a).all(), node.extra)


def _add_up(node: Node, adjoints: list[_Adjoint]) -> _Adjoint:
    """Adjoints of slices are laid end to end, in as few layers as their overlaps allow."""
    graph, zero = node.graph, node.graph.const(0)
    whole = [a for a in adjoints if a.size is None]
    layers: list[list[Node]] = []
    ends: list[int] = []
    for gradient, _, offset, size in sorted((a for a in adjoints if a.size), key=lambda a: a.offset):
        layer = next((i for i, end in enumerate(ends) if end <= offset), len(ends))
        if layer == len(ends):
            layers.append([])
            ends.append(0)
        layers[layer] += [graph.spread(zero, offset - ends[layer])] if offset > ends[layer] else []
        layers[layer].append(graph.spread(gradient, size or 0))
        ends[layer] = offset + (size or 0)
    gradients = sorted((a.gradient for a in whole), key=lambda gradient: gradient.size)
    for parts, end in zip(layers, ends, strict=True):
        gradients.append(
            graph.concat(parts + ([graph.spread(zero, node.size - end)] if end < node.size else []))
        )
    return _Adjoint(sum(gradients, zero), all(a.masked for a in whole))


def _elementwise(node: Node, adjoint: _Adjoint) -> Iterator[tuple[Node, _Adjoint]]:
    if node.op == "select":
        condition, a, b = node.args
        # Where a term of the log density is -inf, so is the whole, and its gradient is not used. Ignoring
        # such a condition lets the gradient share the loop that finds it.
        is_term = adjoint.gradient.op == "const" and adjoint.gradient.extra > 0
        gradient = adjoint.gradient
        yield a, adjoint if is_term and b.equals(-np.inf) else _Adjoint(condition.select(gradient, 0), True)
        yield b, adjoint if is_term and a.equals(-np.inf) else _Adjoint(condition.select(0, gradient), True)
    elif node.op == "alias" or node.op in PARTIALS:
        pairs = (
            node.extra
            if node.op == "alias"
            else zip(node.args, PARTIALS[node.op](node, *node.args), strict=True)
        )
        for source, own in pairs:
            if source.differentiable:
                if own is None:
                    raise Unsupported(f"the gradient of {node.op} in its shape")
                yield source, reduce(_Adjoint.times, own if isinstance(own, tuple) else [own], adjoint)
    else:
        raise Unsupported(f"the gradient of {node.op}")


def _through_recurrence(node: Node, gradient: Node) -> list[Node]:
    """The adjoints of a recurrence's arguments. Those of its state follow another recurrence, backwards."""
    graph, step = node.graph, node.extra
    width, count = len(step.state), step.length
    later, direct = ([graph.hole(True) for _ in step.state] for _ in range(2))
    seeds = [(update, _Adjoint(hole, True)) for update, hole in zip(step.updates, later, strict=True)]
    gradients = _backward(seeds, [*step.state, *step.inputs])
    columns = dict(zip(step.inputs, node.args[width:], strict=True))
    for holes, whole in (step.state, node), (direct, gradient):
        columns |= {h: graph.slice(path, 0, count) for h, path in zip(holes, paths(whole, step), strict=True)}
    last = {h: graph.slice(path, count, 1) for h, path in zip(later, paths(gradient, step), strict=True)}
    totals = recurrence(last, list(map(Node.__add__, direct, gradients)), columns, count, backwards=True)
    columns |= {hole: graph.slice(total, 1, count) for hole, total in zip(later, totals, strict=True)}
    return [graph.slice(total, 0, 1) for total in totals] + [
        graph.sum(own, count) if source.size == 1 else own
        for source, own in zip(node.args[width:], fill(gradients[width:], columns), strict=True)
    ]


def _through_loop(node: Node, gradient: Node) -> Iterator[tuple[Node, Node]]:
    """A loop's arguments, and their adjoints, from another loop that runs backwards.

    With sₜ₊₁ = g(sₜ, uₜ), the state's adjoint is λₜ = s̄ₜ + (∂g/∂s)ᵀ λₜ₊₁, and ūₜ = (∂g/∂u)ᵀ λₜ₊₁. An input
    that is the same at each step gets the total of those.
    """
    graph, step, steps = node.graph, node.extra, node.extra.length
    later, direct = ([graph.hole(True, hole.size) for hole in step.state] for _ in range(2))
    inputs = dict(zip(step.inputs, node.args[len(later) :], strict=True))
    seeds = [(update, _Adjoint(hole, True)) for update, hole in zip(step.updates, later, strict=True)]
    leaves = [*step.state, *inputs]
    found = dict(zip(leaves, _backward(seeds, leaves), strict=True))
    rows = [h for h, given in inputs.items() if given.differentiable and given.size > h.size]
    fixed = [h for h, given in inputs.items() if given.differentiable and given.size == h.size]
    sums = [graph.hole(True, hole.size) for hole in rows + fixed]
    updates = [own + found[hole] for own, hole in zip(direct, step.state, strict=True)]
    updates += [
        found[h] if h in rows else total + found[h] for h, total in zip(rows + fixed, sums, strict=True)
    ]
    last = {
        h: graph.slice(p, steps * h.size, h.size) for h, p in zip(later, paths(gradient, step), strict=True)
    }
    for holes, whole in (step.state, node), (direct, gradient):
        for h, path in zip(holes, paths(whole, step), strict=True):
            inputs[h] = graph.spread(graph.slice(path, 0, steps * h.size), steps * h.size)
    results = loop(last | dict.fromkeys(sums, graph.const(0)), updates, inputs, steps, True, len(fixed))
    for given, result in zip(
        [*node.args[: len(later)], *(inputs[h] for h in rows + fixed)], results, strict=True
    ):
        yield given, graph.slice(result, 0, given.size)


def _pull_back(node: Node, adjoint: _Adjoint) -> Iterator[tuple[Node, _Adjoint]]:
    graph, (gradient, masked, *_), source = node.graph, adjoint, node.args[0]
    match node.op:
        case "sum":
            yield source, adjoint
        case "slice":
            yield source, _Adjoint(gradient, True, node.extra, node.size)
        case "gather":
            yield source, _Adjoint(graph.scatter(gradient, node.extra, source.size), True)
        case "scatter":
            terms = graph.gather(gradient, node.extra)
            yield (
                source,
                _Adjoint(graph.sum(terms, node.extra.shape[0]) if source.size == 1 else terms, masked),
            )
        case "cumsum":
            yield (
                source,
                _Adjoint(
                    graph.make("cumsum", [graph.spread(gradient, node.size)], node.size, not node.extra),
                    masked,
                ),
            )
        case "concat":
            offset = 0
            for part in node.args:
                yield part, _Adjoint(graph.slice(gradient, offset, part.size), masked)
                offset += part.size
        case "matmul":
            (a, b), (rows, inner, columns, _) = node.args, node.extra
            if masked and any(
                factor.op in ("data", "varying") and not _is_finite(factor) for factor in node.args
            ):
                raise Unsupported("a product with missing data")
            yield a, _Adjoint(matmul(gradient, b, Product(rows, columns, inner, (False, True))), masked)
            yield b, _Adjoint(matmul(a, gradient, Product(inner, rows, columns, (True, False))), masked)
        case "cholesky":
            yield source, _Adjoint(dense.cholesky_pullback(node, gradient), masked)
        case "solve":
            yield from zip(
                node.args, (_Adjoint(s, masked) for s in dense.solve_pullback(node, gradient)), strict=True
            )
        case "lu_solve":
            found = dense.lu_solve_pullback(node, gradient)
            yield from zip(node.args, (_Adjoint(s, masked) for s in found), strict=False)
        case "eigh":
            yield source, _Adjoint(dense.eigh_pullback(node, gradient), masked)
        case "take":
            given = graph.spread(gradient, node.size), node.args[1]
            yield source, _Adjoint(graph.make("put", given, source.size), True)
        case "foreign":
            yield source, _Adjoint(node.extra.pullback(node, gradient), True)
        case "loop":
            yield from ((given, _Adjoint(s, True)) for given, s in _through_loop(node, gradient))
        case "recurrence":
            yield from zip(
                node.args, (_Adjoint(s, True) for s in _through_recurrence(node, gradient)), strict=True
            )
        case _:
            for source, own in _elementwise(node, adjoint):
                is_spread = source.differentiable and source.size < node.size
                yield source, own._replace(gradient=graph.sum(own.gradient, node.size)) if is_spread else own


def _backward(seeds: Iterable[tuple[Node, _Adjoint]], leaves: list[Node]) -> list[Node]:
    adjoints: dict[Node, list[_Adjoint]] = defaultdict(list)
    waiting: list[tuple[int, Node]] = []

    def note(found: Iterable[tuple[Node, _Adjoint]]) -> None:
        for source, adjoint in found:
            if source.differentiable and not adjoint.gradient.equals(0):
                if source.args and source not in adjoints:
                    heappush(waiting, (-source.number, source))
                adjoints[source].append(adjoint)

    note(seeds)
    while waiting:
        node = heappop(waiting)[1]
        note(_pull_back(node, _add_up(node, adjoints[node])))
    return [_add_up(leaf, adjoints[leaf]).gradient for leaf in leaves]


def gradient_of(log_density: Node, x: Node) -> Node:
    """The gradient with respect to `x`. It is arbitrary where the log density is not finite."""
    return _backward([(log_density, _Adjoint(x.graph.const(1), False))], [x])[0]
