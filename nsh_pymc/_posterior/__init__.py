"""A model's posterior as warm-up and the chains see it, with no PyMC left in it.

A point holds the coordinates that a kernel moves, then their context, then a mixture's label. `posterior`
defines the class that evaluates and counts, and says how the context moves: not at all, by our own sweep of
the discrete variables, or by PyMC's other steps. `discrete` is the subclass for the second case, with its
plan in `sweep_plan` and its check for elements that cannot move in `frozen`. `evaluation` has the compiled
loop over points, and `monitor` tells the progress line what the chains are doing.
"""
