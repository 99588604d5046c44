"""One time step, in two compiled loops that hand a series to and fro.

While one Gaussian will do, a Langevin chain runs in the coordinates of its fit, and control variates turn the
draws into the next mean and covariance. A second mode or a poor fit starts the other loop. That fits every
mode of every component, splits the fits that are not Gaussian, and takes its moments from the fits.

Read the files in this order:

1. `workspace`: the arrays that the loops share. `allocate` makes them.
2. `one_gaussian`: the first loop, with `sampling` for its draws and `decode` for their moments. In one or two
   dimensions, `cubature` gives its evidence and its next belief.
3. `modes`: the search for a second mode.
4. `gaussian_sum`: the second loop. `expand` makes its hypotheses, and `refine` has them `split`.
5. `lost`: the test of whether another state explains the observations far better.
"""
