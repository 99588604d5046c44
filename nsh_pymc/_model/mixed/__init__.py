"""Models with discrete variables.

The log density is a sum of terms. Elements that share no term are independent given all the rest, so a sweep
can update them together, from one evaluation of the terms for each value that it tries.

Read `density` first, which puts the rest together, and `example`, which runs graphs at one point for it.
`supports` finds the values that each element can take, and `lookups` turns indexing by those into arithmetic.
`terms` splits the log density into a sum, `dependence` finds which elements each term reads, and `blocks`
groups the elements that share no term. `gates` finds the indicators that switch an effect off.
"""
