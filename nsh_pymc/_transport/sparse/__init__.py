"""Standardising latent effects jointly, by a sparse factor of their precision given the global parameters.

Effects that share data, or that are neighbours in time or space, are correlated. But each enters few terms of
the log density, so the Hessian is sparse, and so is its Cholesky factor in a good order. Nothing here knows a
kind of prior. `sparsity` finds the pattern from the gradient, and measures the entries; `pattern` orders the
effects, and `cholesky` factors and solves.

Two layers use the factor. `joint` (fitted in `joint_fit`) makes it afresh at each evaluation, and so follows
the parameters into the neck of a funnel. That pays for bands and small blocks. `linearised` (fitted in
`linearised_fit`) makes it once, with its slopes in the parameters, which pays for maps and lattices. It also
serves effects that are all coupled, for which `dense` finds a factor with few entries that matter.
"""
