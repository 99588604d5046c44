"""A one-step model, unrolled into an ordinary PyMC model of a whole series.

The joint density of a series is the product of its steps' densities, in each of which the previous state is
the path shifted by one. So the step's graph is vectorised over time, and its size does not depend on the
length. Only a deterministic state that feeds on itself needs a loop.

Read the files in this order:

1. `template`: the step's graphs, as functions of plain inputs.
2. `paths`: the variables of the new model that stand for a state's path and its start.
3. `series`: `unroll`, which joins them.
"""
