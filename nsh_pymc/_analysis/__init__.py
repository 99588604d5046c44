"""What surrounds a fit: comparing models, cross-validation, and checking the sampler on the user's own model.

`comparison` tabulates the evidence of several results. The other two each make a copy of the model in which
one `pm.Data` says what differs between fits (`copies`), compile it once, and fit it many times, as
`Sampler.sample_many` does. In `cross_validation` that is the fold to hold out, and in `calibration` a data
set that was simulated from the prior.
"""
