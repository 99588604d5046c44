"""Markov transitions, in Numba. A kernel sees a density in white coordinates, and never tunes itself.

Start with `state`, which defines a chain's memory and the `Kernel` protocol. `linear_gaussian` and `langevin`
are the papers' two chains. `integrator` holds the leapfrog step and `local_step` its self-halving form, on
which `hamiltonian` and the no-U-turn kernel in `walnuts` are built. `jump` moves between the components of a
mixture. `sweep` updates discrete variables, and `alternating` pairs it with any other kernel. `gibbs` and
`circuits` serve the neural circuits.
"""
