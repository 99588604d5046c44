"""Learning the `pm.Data` parameters of a one-step model.

By Fisher's identity, the gradient of the log evidence is the posterior mean of the score, which is the
gradient of the joint log density. The compiled model returns each step's score, and the belief carries the
regression of all earlier scores on the state, so that one forward pass gives that gradient step by step.

Read `em` first, which follows that gradient online, and `scores` for what the belief carries.
`passes` follows it over a whole recording, and `fitting`
makes `Filter.fit` and `Filter.score` of that.
"""
