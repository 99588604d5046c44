"""What lets compiled code be shared between models, cached, watched and stopped.

Every density is a C function of one signature, called by its address (`target`), so a kernel compiles once
for all models. `jit` holds the decorators that compile and cache, with the changes to Numba in `compilers`.
A `guard` carries exceptions and Ctrl-C across C calls. `threads` runs compiled loops in the background, while
`progress` shows them. `linalg` has the small linear algebra that kernels use.
"""
