"""What the filter believes, and the Gaussian approximations from which a belief is made.

A belief is Σk w[k] N(mean[k], factor[k] factor[k]'). One component and one observation define a target.
Laplace's method turns each mode of a target into a weighted Gaussian, a hypothesis, and merging brings the
hypotheses back to a few components.

Read the files in this order:

1. `mixture`: the belief, and the prediction from one component.
2. `joint`: the target, over the new and the previous state together.
3. `laplace`: the Gaussian at one of its modes.
4. `hypotheses`: that Gaussian's weight and moments, corrected for skew.
5. `merge`: from hypotheses to the next belief.
6. `tiles`: a vague belief as many narrow components.
"""
