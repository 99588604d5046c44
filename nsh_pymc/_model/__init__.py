"""What the samplers need to know of a PyMC model, read from its graphs.

Samplers see no model, only functions of one flat vector, which holds the transformed free variables end to
end. This package rewrites a model's graphs as such functions, hands them to `_compiler`, and turns arrays of
draws back into labelled results.

Read `density` first, with `starts` for initial points. `outputs` computes the variables that a result
reports, `pointwise` its log likelihood, and `trees` labels them; `moved` tells which of them a step method
moves. `structure` reads a model's hierarchy, and `mixed` extends the density to discrete variables. The
filter's model is `one_step`, which draws on `step_graphs`, `layout`, `linear_dynamics`, `missing` and
`discrete`.
"""
