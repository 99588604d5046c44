"""Scans: written out if the steps are few, or else a recurrence if the state is small, or else a loop."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from math import prod
from typing import Any

import numpy as np

from nsh_pymc._compiler.simd.known import Unsupported
from nsh_pymc._compiler.simd.nodes import MAX_NODES, Node
from nsh_pymc._compiler.simd.recurrence import fill, loop, recurrence
from nsh_pymc._compiler.simd.tensors import SHORT, Array, Tensor, Tensors, shape_of

_GRADIENT_FACTOR = 4  # A step and its gradient take about this many times the step's nodes.
_MAX_WIDTH = 16  # Scalars in a recurrence's state and sequences. More compile slowly, and gain from vectors.

type _Advance = Callable[[list[Array], list[list[Array]]], list[Array]]
"""One step's outputs, from its part of each sequence and the history of each output."""


def scan(tensors: Tensors, run: Callable[..., list[Array]], op: Any, inputs: Sequence[Array]) -> list[Array]:
    """The outputs of a `Scan`. `run` evaluates its inner graph."""
    info = op.info
    if info.as_while or info.n_mit_mot or info.n_untraced_sit_sot or op.truncate_gradient != -1:
        raise Unsupported("this form of scan")
    if any(isinstance(length, Tensor) for length in (inputs[0], *op.outer_nitsot(inputs))):
        raise Unsupported("a scan whose length depends on parameters")
    steps = int(tensors.tape.fix(inputs[0]))
    buffers = [*op.outer_mitsot(inputs), *op.outer_sitsot(inputs)]
    histories = [
        [tensors.at(buffer, i) for i in range(-min(taps))]
        for buffer, taps in zip(buffers, info.tap_array, strict=True)
    ] + [[] for _ in range(info.n_nit_sot)]
    lengths = [shape_of(buffer)[0] for buffer in buffers] + [
        tensors.tape.fix(n) for n in op.outer_nitsot(inputs)
    ]
    if not steps or any(len(history) + steps != n for history, n in zip(histories, lengths, strict=True)):
        raise Unsupported("a scan that does not keep every step")

    def advance(items: list[Array], histories: list[list[Array]]) -> list[Array]:
        past = [
            history[tap] for history, taps in zip(histories, info.tap_array, strict=False) for tap in taps
        ]
        given = [*items, *past, *op.outer_non_seqs(inputs)]
        return run(op.inner_outputs, dict(zip(op.inner_inputs, given, strict=True)))

    sequences = op.outer_seqs(inputs)
    if any(shape_of(sequence)[0] < steps for sequence in sequences):
        raise ValueError(
            f"A scan of {steps} steps has a shorter sequence: do its data have matching lengths?"
        )
    widths = [prod(shape_of(sequence)[1:]) for sequence in sequences]
    widths += [prod(shape_of(past)) for history in histories for past in history]
    is_real = all(output.dtype == "float64" for output in op.inner_outputs)
    if steps > SHORT and is_real and all(widths) and sum(widths) <= _MAX_WIDTH:
        with suppress(Unsupported):  # It may index with a sequence, which a scalar cannot do.
            return _recurrent(tensors, advance, sequences, histories, steps)
    if steps > SHORT and all(widths):
        with suppress(Unsupported):  # It may index with a state that is a counter.
            return looped(tensors, advance, sequences, histories, steps)
    for step in range(steps):
        before = len(tensors.graph)
        results = advance([tensors.at(sequence, step) for sequence in sequences], histories)
        for history, result in zip(histories, results, strict=True):
            history.append(result)
        if step and _GRADIENT_FACTOR * (len(tensors.graph) - before) * steps > MAX_NODES:
            raise Unsupported("a long scan")
    return [tensors.stack(history) for history in histories]


def _elements(tensors: Tensors, array: Array, *leading: slice) -> list[Node]:
    keys = np.ndindex(shape_of(array)[len(leading) :])
    return [tensors.flat(tensors.at(array, (*leading, *key))) for key in keys]


def _assemble(tensors: Tensors, nodes: Sequence[Node], shape: tuple[int, ...], *leading: int) -> Array:
    """The reverse of `_elements`."""
    if not nodes:
        return np.zeros((*leading, *shape))
    return tensors.reshape(tensors.stack([Tensor(leading, node) for node in nodes], -1), (*leading, *shape))


def _after(tensors: Tensors, earlier: list[Array], path: Array) -> Array:
    return (
        tensors.rearrange(lambda *a: np.concatenate(a), [tensors.stack(earlier), path]) if earlier else path
    )


def _recurrent(
    tensors: Tensors, advance: _Advance, sequences: list[Array], histories: list[list[Array]], steps: int
) -> list[Array]:
    graph = tensors.graph
    columns: dict[Node, Node] = {}
    initial: dict[Node, Node] = {}

    def holes(table: dict[Node, Node], array: Array, *leading: slice) -> Array:
        new = {
            graph.hole(table is initial or node.differentiable): node
            for node in _elements(tensors, array, *leading)
        }
        table.update(new)
        return _assemble(tensors, list(new), shape_of(array)[len(leading) :])

    items = [holes(columns, sequence, slice(steps)) for sequence in sequences]
    state = [[holes(initial, past) for past in history] for history in histories]
    with tensors.in_scalars():
        results = advance(items, state)
    shifted = [[*past[1:], result] for past, result in zip(state, results, strict=True) if past]
    updates = [node for past in shifted for array in past for node in _elements(tensors, array)]
    if len(updates) != len(initial):
        raise Unsupported("a scan whose state changes shape")
    paths = dict(zip(initial, recurrence(initial, updates, columns, steps) if initial else [], strict=True))
    before = columns | {hole: graph.slice(path, 0, steps) for hole, path in paths.items()}
    outputs = []
    for history, past, result in zip(histories, state, results, strict=True):
        if past:  # The path of the latest value begins with the last of the initial ones.
            latest = [paths[hole] for hole in _elements(tensors, past[-1])]
            path = _assemble(tensors, latest, shape_of(result), steps + 1)
            outputs.append(_after(tensors, history[:-1], path))
        else:
            outputs.append(
                _assemble(tensors, fill(_elements(tensors, result), before), shape_of(result), steps)
            )
    return outputs


def looped(
    tensors: Tensors, advance: _Advance, sequences: Sequence[Array], histories: list[list[Array]], steps: int
) -> list[Array]:
    """Trace one step, on holes for what depends on parameters and on `Stepwise` data for the rest."""
    graph, inputs, initial = tensors.graph, dict[Node, Node](), dict[Node, Node]()

    def hole(table: dict[Node, Node], given: Node, shape: tuple[int, ...]) -> Tensor:
        table[new := graph.hole(table is initial or given.differentiable, prod(shape))] = given
        return Tensor(shape, new)

    def item(sequence: Array) -> Array:
        if not isinstance(sequence, Tensor):
            return tensors.tape.stepwise(lambda rows: rows[:steps], sequence)
        rows = tensors.at(sequence, slice(steps))
        return hole(inputs, graph.spread(tensors.flat(rows), prod(shape_of(rows))), sequence.shape[1:])

    with tensors.in_loop():
        state: list[list[Array]] = [
            [hole(initial, tensors.flat(a), shape_of(a)) for a in h] for h in histories
        ]
        results = advance(list(map(item, sequences)), state)
    shifted = [[*past[1:], result] for past, result in zip(state, results, strict=True)]
    for past, result in zip(state, results, strict=True):
        if not prod(shape := shape_of(result)) or (past and shape != shape_of(past[-1])):
            raise Unsupported("a scan whose output is empty, or changes shape")
        if not past:  # It is kept as a part of the state that no step reads.
            hole(initial, graph.const(0), shape)
    found = iter(loop(initial, [tensors.flat(a) for arrays in shifted for a in arrays], inputs, steps))
    outputs = []
    for history, arrays in zip(histories, shifted, strict=True):
        *_, path = (Tensor((steps + 1, *shape_of(array)), next(found)) for array in arrays)
        outputs.append(_after(tensors, history[:-1], path) if history else tensors.at(path, slice(1, None)))
    return outputs
