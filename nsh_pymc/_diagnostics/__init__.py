"""Measurements that read results only, so that they serve any sampler's.

The central one is the `cost` of n draws: the mean squared error of their averages of z, z², ..., with z in
units of the target's mean and sd. It is measured over windows of the chain, or else from the `correlation`.
Read `draws`, which flattens a result, then `cost`, and then `summary`, which adds ArviZ's columns, any
recorded `bias` and the `reasons` for a NaN, and prints as a `table`. `checks` holds every warning, and judges
mixing by the means of `batches`. `estimate` reads each window, by weights or as `decoded`. `decisions` adds
probabilities, and `bridge` finds the evidence. `plots` and `track_plot` draw.
"""
