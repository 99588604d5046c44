import numba
import numpy as np

from nsh_pymc._native.jit import OPTIONS


def test_our_copy_of_a_function_is_hidden_from_code_compiled_later():
    """The optimiser may change our copy's arguments, so that any other caller of it would crash."""
    theirs = numba.njit(lambda size: np.ones(size))
    theirs(1)
    address = theirs.targetctx.codegen()._engine.get_function_address
    before = address("NRT_decref")  # Every function that makes an array holds a copy of this.
    ours = numba.njit(lambda size: theirs(size).sum(), **OPTIONS | {"cache": False})
    assert ours(3) == 3
    assert address("NRT_decref") == before != 0
