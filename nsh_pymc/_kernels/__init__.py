"""Markov transitions in Numba: the only place with sampler formulas. Kernels never tune."""
