"""The online filter: a Gaussian sum filter whose update is a Laplace fit, corrected by a few MCMC draws.

The belief about the state is a mixture of Gaussians, and often just one. A step's target is the model's
density of the new state and the observation, times one of those Gaussians for the previous state. The filter
fits a Gaussian at each mode of each target, draws from it, and merges the fits into the next belief. All of
that runs in compiled loops, on arrays that are allocated once.

Read the packages and files in this order:

1. `belief`: the mixture, a step's target, its fits and their merging.
2. `update`: the loops over time, the search for modes, the draws, and the detection of a lost state.
3. `rules`: the choices made in both, each of which can be switched off.
4. `engine`: the Python side of those loops. `inputs` checks what it is given, and `batch` runs whole series.
5. `learning`, `smoothing` and `storage`, in any order.
6. `unrolling`, which needs no filter: it makes the same step a PyMC model of a whole series.

`initial` reads the first belief, and `advice` words the warnings. `matrices` and `pinned` are tools for
compiled code. `_model/one_step.py` compiles the user's model, and `_drivers/filter.py` is the public class.
"""
