import ctypes

import numpy as np
import pytest

from nsh_pymc._native.guard import Guard

_C = ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int64, ctypes.c_void_p)


def _call(function, x, size):
    x, out = np.array(x, float), np.empty(size)
    return _C(function.code)(x.ctypes.data, out.ctypes.data, size, function.table), out


@pytest.fixture(scope="session")
def call():
    """The scalar and the vector of a bound function at x."""
    return _call


@pytest.fixture(scope="session")
def evaluate():
    """The same for a `Native`, raising what it raises."""

    def run(native, x, size, values=None):
        with Guard() as guard:
            return _call(native.bind(guard, values), x, size)

    return run
