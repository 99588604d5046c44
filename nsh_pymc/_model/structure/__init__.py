"""The hierarchy of location-scale effects in a model's graph.

An effect is a variable whose prior is standard noise, shifted and scaled by other variables, its parents. A
transport can take that dependence out, if it knows the location and the scale at each point. This package
finds their graphs, and compiles them. A transport is exact whatever is read here. A misreading can only make
it a poor one, which its fit rejects.

Read `priors` first, for each kind of prior, and `non_centred` for effects that the model builds from noise by
itself. `slots` gathers their numbers in one vector. `levels` sorts the effects, children before parents, and
compiles a function for each level.
"""
