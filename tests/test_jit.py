from pathlib import Path

import numba
import numpy as np
import pytest
from filelock import FileLock, Timeout
from numba.core.caching import IndexDataCacheFile

from nsh_pymc._native.jit import OPTIONS, callback


def test_our_copy_of_a_function_is_hidden_from_code_compiled_later():
    """The optimiser may change our copy's arguments, so that any other caller of it would crash."""
    theirs = numba.njit(lambda size: np.ones(size))
    theirs(1)
    address = theirs.targetctx.codegen()._engine.get_function_address
    before = address("NRT_decref")  # Every function that makes an array holds a copy of this.
    ours = numba.njit(lambda size: theirs(size).sum(), **OPTIONS | {"cache": False})
    assert ours(3) == 3
    assert address("NRT_decref") == before != 0


def half(x):
    return x / 2


def test_a_callback_is_compiled_under_the_lock_of_its_cache(monkeypatch):
    """Two processes that wrote at once would give two signatures one file."""
    save, held = IndexDataCacheFile.save, []

    def watched(self, key, data):
        with pytest.raises(Timeout):
            FileLock(Path(self._cache_path, "half.lock"), timeout=0, is_singleton=False).acquire()
        held.append(key)
        save(self, key, data)

    monkeypatch.setattr(IndexDataCacheFile, "save", watched)
    monkeypatch.setattr(IndexDataCacheFile, "load", lambda self, key: None)
    assert callback(half, "float64(float64)").ctypes(5) == 2.5
    assert held
