"""Reverse-mode differentiation of nodes, so that a value and its gradient share every operation."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from heapq import heappop, heappush
from typing import NamedTuple

import numpy as np

from nsh_pymc._compiler.simd.dense import Product, cholesky_slope, matmul, solve_slopes
from nsh_pymc._compiler.simd.known import Unsupported
from nsh_pymc._compiler.simd.nodes import Node
from nsh_pymc._compiler.simd.recurrence import fill, paths, recurrence

_ERF_SLOPE = 2 / np.sqrt(np.pi)


def _power_slopes(out: Node, a: Node, b: Node) -> tuple[Node, Node]:
    return b * a.apply("pow", b - 1), a.apply("eq", 0).select(0, a.apply("log") * out)


def _times_log(factor: Node, x: Node) -> Node:
    return factor.apply("eq", 0).select(0, factor * x.apply("log"))


def _gamma_density(shape: Node, x: Node) -> Node:
    return (_times_log(shape - 1, x) - x - shape.apply("lgamma")).apply("exp")


def _beta_density(a: Node, b: Node, x: Node) -> Node:
    log_beta = a.apply("lgamma") + b.apply("lgamma") - (a + b).apply("lgamma")
    return (_times_log(a - 1, x) + _times_log(b - 1, 1 - x) - log_beta).apply("exp")


def _bessel_slope(out: Node, order: Node, x: Node) -> Node:
    return ((order - 1).apply("ive", x) + (order + 1).apply("ive", x)) / 2 - _sign(x) * out


def _sign(x: Node) -> Node:
    return (x > 0) - (x < 0)


# None stands for a slope that has no closed form.
_PARTIALS: dict[str, Callable[..., tuple[Node | float | None, ...]]] = {
    "add": lambda out, a, b: (1, 1),
    "sub": lambda out, a, b: (1, -1),
    "mul": lambda out, a, b: (2 * a, 0) if a is b else (b, a),
    "div": lambda out, a, b: (1 / b, -(out * (1 / b))),
    "exact_mul": lambda out, a, b: (b, a),
    "exact_div": lambda out, a, b: (1 / b, -(out * (1 / b))),
    "neg": lambda out, a: (-1,),
    "spread": lambda out, a: (1,),
    "abs": lambda out, a: (_sign(a),),
    "fmod": lambda out, a, b: (1, ((out - a) / b).apply("rint")),
    "pow": _power_slopes,
    "sqrt": lambda out, a: (0.5 / out,),
    "exp": lambda out, a: (out,),
    "expm1": lambda out, a: (a.apply("exp"),),
    "log": lambda out, a: (1 / a,),
    "log2": lambda out, a: (1 / np.log(2) / a,),
    "log10": lambda out, a: (1 / np.log(10) / a,),
    "log1p": lambda out, a: (1 / (1 + a),),
    "lgamma": lambda out, a: (a.apply("digamma"),),
    "erf": lambda out, a: (_ERF_SLOPE * (-(a * a)).apply("exp"),),
    "erfc": lambda out, a: (-_ERF_SLOPE * (-(a * a)).apply("exp"),),
    "erfcx": lambda out, a: (2 * a * out - _ERF_SLOPE,),
    "erfinv": lambda out, a: ((out * out).apply("exp") / _ERF_SLOPE,),
    "erfcinv": lambda out, a: ((out * out).apply("exp") / -_ERF_SLOPE,),
    "gammainc": lambda out, shape, x: (None, _gamma_density(shape, x)),
    "gammaincc": lambda out, shape, x: (None, -_gamma_density(shape, x)),
    "betainc": lambda out, a, b, x: (None, None, _beta_density(a, b, x)),
    "i0e": lambda out, a: (a.apply("i1e") - _sign(a) * out,),
    "i1e": lambda out, a: (_bessel_slope(out, a.graph.const(1), a),),
    "ive": lambda out, order, x: (None, _bessel_slope(out, order, x)),
    "sin": lambda out, a: (a.apply("cos"),),
    "cos": lambda out, a: (-a.apply("sin"),),
    "tan": lambda out, a: (1 + out * out,),
    "asin": lambda out, a: (1 / (1 - a * a).apply("sqrt"),),
    "acos": lambda out, a: (-1 / (1 - a * a).apply("sqrt"),),
    "atan": lambda out, a: (1 / (1 + a * a),),
    "atan2": lambda out, a, b: (b / (a * a + b * b), -a / (a * a + b * b)),
    "sinh": lambda out, a: (a.apply("cosh"),),
    "cosh": lambda out, a: (a.apply("sinh"),),
    "tanh": lambda out, a: (1 - out * out,),
    "asinh": lambda out, a: (1 / (a * a + 1).apply("sqrt"),),
    "acosh": lambda out, a: (1 / (a * a - 1).apply("sqrt"),),
    "atanh": lambda out, a: (1 / (1 - a * a),),
}


class _Adjoint(NamedTuple):
    """The result's slope with respect to a node, or to `size` of its elements from `offset` on.

    A `masked` one is zero wherever the node goes unused, as in the branch that a switch does not take. The
    node's own slopes may be NaN there, and must not spread.
    """

    slope: Node
    masked: bool
    offset: int = 0
    size: int | None = None

    def times(self, factor: Node | float) -> "_Adjoint":
        product = self.slope * factor
        if self.masked and isinstance(factor, Node) and not _is_finite(factor):
            product = self.slope.apply("eq", 0).select(0, product)
        return _Adjoint(product, self.masked)


def _is_finite(node: Node) -> bool:
    return node.is_known and node.graph.record.holds(lambda a: np.isfinite(a).all(), node.extra)


def _add_up(node: Node, adjoints: list[_Adjoint]) -> _Adjoint:
    """Adjoints of slices are laid end to end, in as few layers as their overlaps allow."""
    graph, zero = node.graph, node.graph.const(0)
    whole = [a for a in adjoints if a.size is None]
    layers: list[list[Node]] = []
    ends: list[int] = []
    for slope, _, offset, size in sorted((a for a in adjoints if a.size), key=lambda a: a.offset):
        layer = next((i for i, end in enumerate(ends) if end <= offset), len(ends))
        if layer == len(ends):
            layers.append([])
            ends.append(0)
        layers[layer] += [graph.spread(zero, offset - ends[layer])] if offset > ends[layer] else []
        layers[layer].append(graph.spread(slope, size or 0))
        ends[layer] = offset + (size or 0)
    slopes = sorted((a.slope for a in whole), key=lambda slope: slope.size)
    for parts, end in zip(layers, ends, strict=True):
        slopes.append(
            graph.concat(parts + ([graph.spread(zero, node.size - end)] if end < node.size else []))
        )
    return _Adjoint(sum(slopes, zero), all(a.masked for a in whole))


def _elementwise(node: Node, adjoint: _Adjoint) -> Iterator[tuple[Node, _Adjoint]]:
    if node.op == "select":
        condition, a, b = node.args
        # Where a term of the log density is -inf, so is the whole, and its gradient is not used. Ignoring
        # such a condition lets the gradient share the loop that finds it.
        is_term = adjoint.slope.op == "const" and adjoint.slope.extra > 0
        slope = adjoint.slope
        yield a, adjoint if is_term and b.equals(-np.inf) else _Adjoint(condition.select(slope, 0), True)
        yield b, adjoint if is_term and a.equals(-np.inf) else _Adjoint(condition.select(0, slope), True)
    elif node.op == "alias" or node.op in _PARTIALS:
        pairs = (
            node.extra
            if node.op == "alias"
            else zip(node.args, _PARTIALS[node.op](node, *node.args), strict=True)
        )
        for source, own in pairs:
            if source.smooth:
                if own is None:
                    raise Unsupported(f"the gradient of {node.op} in its shape")
                yield source, adjoint.times(own)
    else:
        raise Unsupported(f"the gradient of {node.op}")


def _through_time(node: Node, slope: Node) -> list[Node]:
    """The slopes with respect to a recurrence's arguments. Those of its state follow another, backwards."""
    graph, step = node.graph, node.extra
    width, count = len(step.state), step.turns
    later, direct = ([graph.hole(True) for _ in step.state] for _ in range(2))
    seeds = [(update, _Adjoint(hole, True)) for update, hole in zip(step.updates, later, strict=True)]
    slopes = _slopes(seeds, [*step.state, *step.inputs])
    columns = dict(zip(step.inputs, node.args[width:], strict=True))
    for holes, whole in (step.state, node), (direct, slope):
        columns |= {h: graph.slice(path, 0, count) for h, path in zip(holes, paths(whole, step), strict=True)}
    last = {h: graph.slice(path, count, 1) for h, path in zip(later, paths(slope, step), strict=True)}
    totals = recurrence(last, list(map(Node.__add__, direct, slopes)), columns, count, backwards=True)
    columns |= {hole: graph.slice(total, 1, count) for hole, total in zip(later, totals, strict=True)}
    return [graph.slice(total, 0, 1) for total in totals] + [
        graph.sum(own, count) if source.size == 1 else own
        for source, own in zip(node.args[width:], fill(slopes[width:], columns), strict=True)
    ]


def _pull_back(node: Node, adjoint: _Adjoint) -> Iterator[tuple[Node, _Adjoint]]:
    graph, (slope, masked, *_), source = node.graph, adjoint, node.args[0]
    match node.op:
        case "sum":
            yield source, adjoint
        case "slice":
            yield source, _Adjoint(slope, True, node.extra, node.size)
        case "gather":
            yield source, _Adjoint(graph.scatter(slope, node.extra, source.size), True)
        case "scatter":
            terms = graph.gather(slope, node.extra)
            yield (
                source,
                _Adjoint(graph.sum(terms, node.extra.shape[0]) if source.size == 1 else terms, masked),
            )
        case "cumsum":
            yield (
                source,
                _Adjoint(
                    graph.make("cumsum", [graph.spread(slope, node.size)], node.size, not node.extra), masked
                ),
            )
        case "concat":
            offset = 0
            for part in node.args:
                yield part, _Adjoint(graph.slice(slope, offset, part.size), masked)
                offset += part.size
        case "matmul":
            (a, b), (rows, inner, columns, _) = node.args, node.extra
            if masked and not all(factor.smooth or _is_finite(factor) for factor in node.args):
                raise Unsupported("a product with missing data")
            yield a, _Adjoint(matmul(slope, b, Product(rows, columns, inner, (False, True))), masked)
            yield b, _Adjoint(matmul(a, slope, Product(inner, rows, columns, (True, False))), masked)
        case "cholesky":
            yield source, _Adjoint(cholesky_slope(node, slope), masked)
        case "solve":
            yield from zip(node.args, (_Adjoint(s, masked) for s in solve_slopes(node, slope)), strict=True)
        case "recurrence":
            yield from zip(node.args, (_Adjoint(s, True) for s in _through_time(node, slope)), strict=True)
        case _:
            for source, own in _elementwise(node, adjoint):
                is_spread = source.smooth and source.size < node.size
                yield source, own._replace(slope=graph.sum(own.slope, node.size)) if is_spread else own


def _slopes(seeds: Iterable[tuple[Node, _Adjoint]], leaves: list[Node]) -> list[Node]:
    adjoints: dict[Node, list[_Adjoint]] = defaultdict(list)
    waiting: list[tuple[int, Node]] = []

    def note(found: Iterable[tuple[Node, _Adjoint]]) -> None:
        for source, adjoint in found:
            if source.smooth and not adjoint.slope.equals(0):
                if source.args and source not in adjoints:
                    heappush(waiting, (-source.number, source))
                adjoints[source].append(adjoint)

    note(seeds)
    while waiting:
        node = heappop(waiting)[1]
        note(_pull_back(node, _add_up(node, adjoints[node])))
    return [_add_up(leaf, adjoints[leaf]).slope for leaf in leaves]


def gradient(log_density: Node, x: Node) -> Node:
    """The gradient with respect to `x`. It is arbitrary where the log density is not finite."""
    return _slopes([(log_density, _Adjoint(x.graph.const(1), False))], [x])[0]
