import pytest

from nsh_pymc._compiler import check
from nsh_pymc._compiler.simd import foreign
from nsh_pymc._native.guard import Guard


@pytest.fixture
def no_calls(monkeypatch):
    """Our compiler must then take every operation itself."""
    monkeypatch.setattr(foreign, "_MAX_CALLS", 0)


@pytest.fixture(scope="session")
def call():
    """The scalar and the vector of a bound function at x."""
    return check.call


@pytest.fixture(scope="session")
def evaluate():
    """The same for a `Native`, raising what it raises."""

    def run(native, x, size, values=None):
        with Guard() as guard:
            return check.call(native.bind(guard, values), x, size)

    return run
