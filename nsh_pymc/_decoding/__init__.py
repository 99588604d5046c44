"""The gradient decoder: control variates from Stein's identity, fitted once and then frozen.

To estimate the mean of an output f(z), the decoder averages f(z) - c·T(z, g) in its place. Here g is the
gradient of the log density, and each term of T has mean zero under the posterior, so the estimate is unbiased
for any coefficients c. Regression of f on T, over pilot draws, finds those of least variance. On a Gaussian
they remove all the variance of a linear or quadratic f, and on a near-Gaussian posterior nearly all of it.

Read the files in this order:

1. `terms`: the functions T.
2. `decoder`: the coordinates in which they are taken, and the frozen decoder.
3. `fit`: the regression, and its check on new draws.
4. `walls`: the search for jumps in the density, where the terms' means are not zero.
5. `refit`: the correction of the coefficients when the data change.

`_adaptation/decoding.py` makes the pilot draws and calls these, and `_diagnostics/estimate.py` reads results.
"""
