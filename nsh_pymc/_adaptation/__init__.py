"""Warm-up, and the choice of a kernel and its parameters."""
