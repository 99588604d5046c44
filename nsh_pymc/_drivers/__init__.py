"""The step methods, the compiled chains and the filter. None imports another."""
