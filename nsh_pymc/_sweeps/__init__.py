"""Sweeps: samplers × budgets × seeds on one model, from its moments to the figure and the advice.

A cell is one sampler at one budget and seed, and its score is the cost of n draws against the target's
moments. `model` says what is scored, `reference` finds the moments that the config does not give, `cells`
runs a batch, and `sweep` joins the batches into a Dataset. `ranking`, `tables` and `figure` read that.
"""
