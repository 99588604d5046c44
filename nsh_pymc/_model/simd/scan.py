"""Short scans, written out step by step."""

from collections.abc import Callable, Sequence
from typing import Any

from nsh_pymc._model.simd.known import Unsupported
from nsh_pymc._model.simd.nodes import MAX_NODES
from nsh_pymc._model.simd.tensors import Array, Tensor, Tensors, shape_of

_GRADIENT_FACTOR = 4  # A step and its gradient take about this many times the step's nodes.


def unroll(
    tensors: Tensors, run: Callable[..., list[Array]], op: Any, inputs: Sequence[Array]
) -> list[Array]:
    """The outputs of a `Scan`. `run` evaluates its inner graph."""
    info = op.info
    if info.as_while or info.n_mit_mot or info.n_untraced_sit_sot or op.truncate_gradient != -1:
        raise Unsupported("this form of scan")
    if any(isinstance(length, Tensor) for length in (inputs[0], *op.outer_nitsot(inputs))):
        raise Unsupported("a scan whose length depends on parameters")
    steps = int(tensors.record.fix(inputs[0]))
    buffers = [*op.outer_mitsot(inputs), *op.outer_sitsot(inputs)]
    histories = [
        [tensors.at(buffer, i) for i in range(-min(taps))]
        for buffer, taps in zip(buffers, info.tap_array, strict=True)
    ] + [[] for _ in range(info.n_nit_sot)]
    lengths = [shape_of(buffer)[0] for buffer in buffers] + [
        tensors.record.fix(n) for n in op.outer_nitsot(inputs)
    ]
    if not steps or any(len(history) + steps != n for history, n in zip(histories, lengths, strict=True)):
        raise Unsupported("a scan that does not keep every step")
    for step in range(steps):
        before = len(tensors.graph)
        given = [tensors.at(sequence, step) for sequence in op.outer_seqs(inputs)]
        given += [
            history[tap] for history, taps in zip(histories, info.tap_array, strict=False) for tap in taps
        ]
        results = run(
            op.inner_outputs, dict(zip(op.inner_inputs, [*given, *op.outer_non_seqs(inputs)], strict=True))
        )
        for history, result in zip(histories, results, strict=True):
            history.append(result)
        if step and _GRADIENT_FACTOR * (len(tensors.graph) - before) * steps > MAX_NODES:
            raise Unsupported("a long scan")
    return [tensors.stack(history) for history in histories]
