"""PyTensor graphs as C functions, by our own compiler where it can, and checked.

A graph from one flat vector to a scalar and a vector goes first to `simd`, which is quick to compile and to
run. Its code is compared with PyTensor's own evaluation of the graph, and its gradient with finite
differences. If it refuses the graph or fails that check, PyTensor's Numba backend compiles it instead. Either
function reads the model's data through a table, so new data need no compilation.

Read `native` first, which makes that choice, and then `simd`. The check is `check`, with its two witnesses in
`reference` and `differences`. The fallback is `general`, after `hoist` has taken out work on data alone and
`indices` has added range checks. `data` notices changes to the data, and `evaluate` runs graphs with NumPy.
"""
