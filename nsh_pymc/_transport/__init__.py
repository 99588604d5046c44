"""Changes of variables under which a posterior is nearly a standard Gaussian, and their fits to pilot draws.

A transport is a stack of layers, each a smooth bijection from white coordinates z toward the model's x. The
target in white coordinates is ``log p(x(z)) + log |dx/dz|``, and that is all that a kernel sees. Read `layer`
for the protocol and `transport` for the stack. The last layer is always `affine` (fitted in `affine_fit`) or
a `mixture`. Before it may come the standardisation of a hierarchy's `effects` (`conditional` and
`tridiagonal`, fitted in `message`), a `sparse` factor, a traced `ridge`, a fitted `dependence` and a `warp`
of single coordinates, which may be `scanned`. A `comparison` weighs the `forms` of the first two by their
cost. Each of the rest makes a `proposal`, and
`selection` keeps those that help.
"""
