"""One time step of the online filter: fit a Gaussian, continue the chain, decode the draws, and learn."""
