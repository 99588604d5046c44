"""A compiler from PyTensor graphs to fused SIMD loops, for the operations that most models are made of.

It is a tracing compiler: it runs the graph on symbolic arrays of the shapes that the data have now. What
depends on data alone is computed at once, and noted on a tape that can be replayed for new data. The rest
becomes nodes, which are operations on flat vectors of doubles. Those are differentiated in reverse mode,
grouped into loops, and written out as LLVM vector code. Read the files in this order:

1. `program` runs the stages. `known` is the tape, and `nodes` the language that all the stages share.
2. `tensors` builds arrays of any shape from nodes. `trace` maps PyTensor's operations to them, with `scalars`
   and `exact` for elementwise ones, `matrices`, `linalg` and `dense` for linear algebra, `scan` and
   `recurrence` for scans, and `lookup` for interpolation. `foreign` calls PyTensor's code for any other.
3. `algebra` and `sums` simplify nodes as they are made.
4. `gradient` differentiates them, by the table in `derivatives`.
5. `schedule` groups them into loops. `emit` writes those, with `elementwise`, `vector_math` and
   `vector_special`, while `calls` and `lapack` write the nodes that are not elementwise. They use `ir` for
   LLVM's syntax and `memory` for addresses. `machine` compiles the text, and `symbols` links it.
"""
