"""PyTensor graphs as C functions."""
