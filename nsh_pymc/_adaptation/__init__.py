"""Warm-up, the choice of a kernel, and cures.

Warm-up runs four cautious chains, and fits a transport to their draws. `initialisation` brings them to the
mass, with a multistart search for `modes` (which uses `lbfgs`, `laplace`, `screening` and `slabs`). `warmup`
then makes `independent` draws if those will do. If not, it runs the `warmup_chains` in doubling windows,
refits after each (`fitting`), and looks for what they missed (`separation`, `tails`). The same loop serves
discrete variables, through `pairs`, and goes on beside PyMC's steps in `interleaved`.

`choose` asks each of the `families` to tune its kernel for n draws, by a `closed_form` or a `forecast`, and
`decoding` fits the gradient decoder. `cure` is the entry point: it does all this, and does it again when a
run fails. `recentre` follows new data. The compiled loops are in `chains`.
"""
