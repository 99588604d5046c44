"""Kernels with the affine fit inlined."""
