"""What users call: compiled chains, PyMC step methods and the filter. Each owns its random generators.

`sample` and `replace` lead to the `Sampler` in `compiled`, which checks a request and builds the result. One
`call` tunes or reuses what was `kept`, and holds the `compiled_run` that is returned. `step` has the step
methods, each of whose chains is a `step_chain`. Both paths run the frozen chains of `runs` on a model that
`binding` has made into a posterior, and judge them in `attempts`. A `stored_run` goes to disk, and
`evidence` reads a finished one. `many` repeats a call on many data sets, in `batches`, and they are
`stacked`. `filter` is the online filter.
"""
