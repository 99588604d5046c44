"""Warm-up, the Gaussian fit, and the choice of parameters by their n-draw cost."""
