"""Sweeps: samplers × budgets × seeds on one model, from its moments to the figure and the advice."""
