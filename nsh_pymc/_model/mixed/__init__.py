"""Models with discrete variables.

`supports` finds the values that each element can take, and `lookups` turns indexing by those into arithmetic.
`terms` splits the log density into a sum, `dependence` says which elements each term reads, and `blocks`
groups the elements that share no term. `density` puts these together.
"""
