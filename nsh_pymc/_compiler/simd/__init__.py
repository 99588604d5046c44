"""A compiler from PyTensor graphs to fused SIMD loops, for the operations that most models are made of.

`trace` runs the graph on the shapes that the data have now. What depends on data alone goes to NumPy
(`known`), and the rest becomes operations on flat vectors (`nodes`, `tensors`, `sums`), which `gradient`
differentiates. `schedule` groups those into loops, `emit` writes them for LLVM, and `machine` compiles that.
"""
