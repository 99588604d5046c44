"""The belief about each step given a whole series, by forward filtering and backward simulation.

Read `replay` first, which runs the filter and keeps each step's hypotheses. `backward` then conditions each
of them on the step after it.
"""
