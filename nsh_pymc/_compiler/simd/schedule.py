"""Which loops compute which nodes, and in what order."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from nsh_pymc._compiler.simd.nodes import Node, in_order

_LAPACK = ("cholesky", "cholesky_pullback", "solve", "lu", "lu_solve", "eigh")
INPUTS = ("x", "varying", "data", "hole")
CALLS = ("concat", "matmul", "cumsum", "recurrence", "loop", "foreign", "take", "put", *_LAPACK)
"""These read whole arrays from memory, and write one."""
IN_MEMORY = (*INPUTS, *CALLS, "slice", "scatter")


@dataclass
class Loop:
    """`results` are sums, scatters, and vectors to store. `body` is one iteration's nodes, in order."""

    size: int
    results: list[Node]
    body: list[Node] = field(default_factory=list)


def _storing(node: Node) -> set[Node]:
    """The task, if any, after which a vector is in memory."""
    while node.op == "slice":
        node = node.args[0]
    return set() if node.op in INPUTS else {node}


def _tasks(roots: Sequence[Node]) -> dict[Node, set[Node]]:
    """The nodes that end a loop or are a call, each with those that must be complete before it."""
    needs: dict[Node, set[Node]] = {}
    tasks: dict[Node, set[Node]] = {}

    def in_memory(nodes: Iterable[Node]) -> set[Node]:
        result: set[Node] = set()
        for node in nodes:
            result |= needs[node] if node.size == 1 else _storing(node)
            for task in _storing(node) if node.size > 1 else ():
                tasks.setdefault(task, needs[task])
        return result

    for node in in_order(roots):
        reads_memory = node.op in (*CALLS, "slice", "gather")
        needs[node] = in_memory(node.args) if reads_memory else set().union(*(needs[a] for a in node.args))
        if node.op in (*CALLS, "sum", "scatter"):
            tasks[node], needs[node] = needs[node], {node}
    in_memory(roots)
    return tasks


def _iterations(task: Node) -> int:
    if task.op in CALLS:
        return 0
    return (
        task.extra.shape[0] if task.op == "scatter" else task.args[0].size if task.op == "sum" else task.size
    )


def schedule(nodes: Sequence[Node]) -> list[Loop | Node]:
    """Loops and calls, after which the vectors among `nodes` are in memory, and the scalars need no more.

    The shortest loop that can run goes first. So a long one waits until all that it can share is ready.
    """
    tasks = _tasks(nodes)
    steps: list[Loop | Node] = []
    homes: dict[Node, Loop] = {}
    while tasks:
        ready = [task for task, before in tasks.items() if before.isdisjoint(tasks)]
        size = min(map(_iterations, ready))
        chosen = [task for task in ready if _iterations(task) == size]
        tasks = {task: before for task, before in tasks.items() if task not in chosen}
        if not size:
            steps += chosen
            continue
        steps.append(loop := Loop(size, [task for task in chosen if task.op in ("sum", "scatter")]))
        stored = [task for task in chosen if task not in loop.results]
        roots = [task.args[0] for task in loop.results] + stored
        loop.body = in_order(roots, lambda n: n.size == 1 or n in homes or n.op in (*IN_MEMORY, "gather"))
        for node in loop.body:
            if node.size > 1 and node.op not in IN_MEMORY:
                home = homes.setdefault(node, loop)
                if (home is not loop or node in stored) and node not in home.results:
                    home.results.append(node)
    return steps
