"""Operations on flat vectors of doubles, simplified as they are made. Equal operations are one node.

A node of size 1 is a scalar, and stands for any number of copies of itself. Truth values are 0 and 1.
"""

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from nsh_pymc._compiler.simd.known import Data, Known, Tape, Unsupported, value_of

MAX_NODES = 8000
"""Short scans and small factorisations are written out in full. Beyond this, that compiles too slowly."""

_NAMED = "abs sqrt exp log log2 log10 log1p expm1 tanh floor ceil trunc rint fmod"
_TRIGONOMETRIC = "sin cos tan asin acos atan atan2 sinh cosh asinh acosh atanh"
SPECIAL = ["erfcx", "digamma", "erfinv", "erfcinv", "gammainc", "gammaincc", "betainc", "i0e", "i1e", "ive"]
"""What SciPy has and the C library lacks."""
TESTS: dict[str, Callable[..., Any]] = {
    "lt": np.less,
    "le": np.less_equal,
    "eq": np.equal,
    "ne": np.not_equal,
    "and": np.logical_and,
    "or": np.logical_or,
    "not": np.logical_not,
}
ELEMENTWISE: dict[str, Callable[..., Any]] = {
    **TESTS,
    **{name: getattr(np, name) for name in f"{_NAMED} {_TRIGONOMETRIC}".split()},
    **{name: getattr(special, name) for name in ("erf", "erfc", *SPECIAL)},
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "exact_mul": np.multiply,  # These two are never simplified, nor fused with an addition.
    "exact_div": np.divide,
    "neg": np.negative,
    "pow": np.power,
    "lgamma": special.gammaln,
    "log1p_unit": np.log1p,  # For arguments in [0, 1].
    "select": np.where,
}
"""What each elementwise operation means."""
_WITHOUT_DERIVATIVE = {*TESTS, "floor", "ceil", "trunc", "rint", "lu"}


@dataclass(eq=False, slots=True, repr=False)
class Node:
    """An `op` is elementwise, or one of these, with `extra` as given.

    const (the number), data (the array), x, varying (the shared variable), spread (copies of a scalar),
    alias (pairs of a node and the derivative with respect to it), slice (the offset), gather and scatter (the
    index), concat, sum, cumsum (whether it runs backwards), matmul (the `Product`), cholesky, its pullback
    and lu (the order), solve and lu_solve (the `System`), eigh (the order, and whether it reads the lower
    triangle), take and put (a gather and a scatter whose positions are a node), recurrence and loop (the
    `Step`), hole (a serial number), foreign (the `Foreign`).

    It is `differentiable` if it has a derivative with respect to x. `number` sorts a node after its
    arguments. Its elements are NaN or lie within `limits`.
    """

    graph: "Graph"
    op: str
    args: tuple["Node", ...]
    size: int
    extra: Any
    number: int
    differentiable: bool
    limits: tuple[float, float] = (-np.inf, np.inf)

    @property
    def is_known(self) -> bool:
        return self.op in ("const", "data")

    def equals(self, number: float) -> bool:
        return self.op == "const" and self.extra == number

    def apply(self, op: str, *others: "Node | float") -> "Node":
        return self.graph.apply(op, self, *others)

    def __add__(self, other: "Node | float") -> "Node":
        return self.apply("add", other)

    def __sub__(self, other: "Node | float") -> "Node":
        return self.apply("sub", other)

    def __mul__(self, other: "Node | float") -> "Node":
        return self.apply("mul", other)

    def __truediv__(self, other: "Node | float") -> "Node":
        return self.apply("div", other)

    def __rsub__(self, other: float) -> "Node":
        return self.graph.apply("sub", other, self)

    def __rtruediv__(self, other: float) -> "Node":
        return self.graph.apply("div", other, self)

    def __neg__(self) -> "Node":
        return self.apply("neg")

    def __lt__(self, other: "Node | float") -> "Node":
        return self.apply("lt", other)

    def __gt__(self, other: "Node | float") -> "Node":
        return self.graph.apply("lt", other, self)

    def __le__(self, other: "Node | float") -> "Node":
        return self.apply("le", other)

    def __ge__(self, other: "Node | float") -> "Node":
        return self.graph.apply("le", other, self)

    def select(self, if_true: "Node | float", if_false: "Node | float") -> "Node":
        return self.apply("select", if_true, if_false)

    __radd__, __rmul__ = __add__, __mul__


def in_order(
    roots: Iterable[Node],
    stop: Callable[[Node], bool] = lambda node: False,
    reads: Callable[[Node], Iterable[Node]] = lambda node: node.args,
) -> list[Node]:
    """The nodes that `roots` need, each after its arguments. The search ends where `stop` holds."""
    found, waiting = set(), list(roots)
    while waiting:
        if (node := waiting.pop()) not in found:
            found.add(node)
            waiting += () if stop(node) else reads(node)
    return sorted(found, key=lambda node: node.number)


def _flat(value: ArrayLike) -> np.ndarray:
    return np.asarray(value, float).reshape(-1)


class Graph:
    """Makes nodes. `simplify` returns a node equal to an elementwise operation, or None to keep that."""

    def __init__(self, simplify: Callable[..., Node | None]) -> None:
        self.tape = Tape()
        self._simplify = simplify
        self._nodes: dict[Hashable, Node] = {}
        self._arrays: dict[Hashable, Data] = {}

    def __len__(self) -> int:
        return len(self._nodes)

    def make(self, op: str, args: Sequence[Node], size: int, extra: Any = None) -> Node:
        label = id(extra) if isinstance(extra, np.ndarray) else extra.hex() if op == "const" else extra
        key = op, tuple(args), size, label
        if key not in self._nodes:
            if len(self) > MAX_NODES:
                raise Unsupported("too many operations")
            sources = [source for source, _ in extra] if op == "alias" else args
            differentiable = op == "x" or (
                op not in _WITHOUT_DERIVATIVE and any(source.differentiable for source in sources)
            )
            self._nodes[key] = Node(self, op, tuple(args), size, extra, len(self), differentiable)
        return self._nodes[key]

    def const(self, number: float) -> Node:
        return self.make("const", (), 1, float(number))

    def hole(self, differentiable: bool, size: int = 1) -> Node:
        """A new placeholder, for a value that will be given later."""
        node = self.make("hole", (), size, len(self))
        node.differentiable = differentiable
        return node

    def data(self, data: Data) -> Node:
        if np.iscomplexobj(value_of(data)):
            raise Unsupported("complex numbers")
        flat = self.tape.compute(_flat, data)
        if isinstance(flat, Known):
            return self.make("data", (), flat.shape[0], flat)
        if flat.size == 1 or (flat == flat[0]).all():
            return self.const(flat[0])
        return self.make("data", (), flat.size, self._unique(flat))

    def _unique(self, data: Data) -> Data:
        """The first array that was equal to this one, so that nodes can be compared by identity."""
        value = value_of(data)
        first = self._arrays.setdefault((value.dtype, value.shape, hash(value.tobytes())), data)
        return first if first is data or self.tape.holds(np.array_equal, first, data) else data

    def apply(self, op: str, *operands: "Node | float") -> Node:
        args = [a if isinstance(a, Node) else self.const(a) for a in operands]
        if all(a.is_known for a in args):
            return self.data(self.tape.compute(ELEMENTWISE[op], *(a.extra for a in args)))
        if op in ("add", "mul"):
            args.sort(key=lambda a: (not a.is_known, a.size > 1, a.number))
        return self._simplify(op, *args) or self.make(op, args, max(a.size for a in args))

    def alias(self, value: Node, *partials: tuple[Node, Node]) -> Node:
        """`value`, with these partial derivatives in place of its own."""
        matters = value.differentiable or any(source.differentiable for source, _ in partials)
        return self.make("alias", [value], value.size, partials) if matters else value

    def spread(self, node: Node, size: int) -> Node:
        return node if node.size == size else self.make("spread", [node], size)

    def slice(self, node: Node, offset: int, size: int) -> Node:
        if node.size in (1, size):
            return node
        if node.op == "spread":
            return node.args[0]
        if node.op == "data":
            return self.data(self.tape.compute(lambda a: a[offset : offset + size], node.extra))
        if node.op == "concat":
            parts, start = [], -offset
            for part in node.args:
                first, last = max(-start, 0), min(size - start, part.size)
                if first < last:
                    parts.append(self.spread(self.slice(part, first, last - first), last - first))
                start += part.size
            return self.concat(parts)
        return self.make("slice", [node], size, offset)

    def concat(self, parts: Sequence[Node]) -> Node:
        return parts[0] if len(parts) == 1 else self.make("concat", parts, sum(part.size for part in parts))

    def index(self, positions: Data) -> Data:
        """Positions in the form that `gather` and `scatter` take."""
        return self._unique(self.tape.compute(lambda a: np.asarray(a, np.int32).reshape(-1), positions))

    def gather(self, node: Node, index: Data) -> Node:
        if node.size == 1:
            return node
        if node.op == "data":
            return self.data(self.tape.compute(np.take, node.extra, index))
        return self.make("gather", [node], index.shape[0], index)

    def scatter(self, node: Node, index: Data, size: int) -> Node:
        """The sums of the elements that share each index."""
        count, copies = index.shape[0], 4
        if size == 1:
            return self.sum(node, count)
        if count < 2 * copies * size:
            return self.make("scatter", [node], size, index)
        # An addition to memory waits for the last one to the same place, so neighbours get separate sums.
        apart = self.tape.compute(lambda index: index + np.arange(count) % copies * size, index)
        sums = self.make("scatter", [node], copies * size, self.index(apart))
        return sum((self.slice(sums, copy * size, size) for copy in range(copies)), self.const(0))

    def sum(self, node: Node, count: int) -> Node:
        """The sum of a node of size `count`, or of that many copies of a scalar."""
        if node.size == 1:
            return node * count
        if node.op == "data":
            return self.data(self.tape.compute(np.sum, node.extra))
        if node.op == "neg":
            return -self.sum(node.args[0], count)
        if node.op == "mul" and (scalars := [a for a in node.args if a.size == 1]):
            return scalars[0] * self.sum(node.args[node.args[0] is scalars[0]], count)
        if node.op == "select" and node.args[0].size == 1:
            return node.args[0].select(*(self.sum(branch, count) for branch in node.args[1:]))
        return self.make("sum", [node], 1)
