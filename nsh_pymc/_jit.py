"""The one way in which this package compiles a function."""

import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, ClassVar

import numba
from filelock import FileLock
from llvmlite.binding import Linkage
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.core.compiler_lock import global_compiler_lock

_KERNELS = sorted((Path(__file__).parent / "_kernels").rglob("*.py"))
_DIGEST = hashlib.sha256(b"".join(path.read_bytes() for path in _KERNELS)).hexdigest()[:8]


class _SealedLibrary(JITCodeLibrary):
    def _optimize_final_module(self) -> None:
        for callee in self._final_module.functions:
            if callee.linkage == Linkage.linkonce_odr:
                callee.linkage = Linkage.private  # An internal one's symbol would leak to later callers.
        super()._optimize_final_module()


class _Sealed(Compiler):
    """A compiler whose result always runs its own copy of the functions that it calls.

    Numba otherwise runs their originals when fresh, and re-optimised copies when loaded from the cache. The
    two round differently, so a seed would give other draws on the first run than on later ones.
    """

    library: ClassVar[type] = _SealedLibrary

    def compile_extra(self, func: Callable[..., Any]) -> Any:
        self.state.library = self.library(self.state.targetctx.codegen(), func.__qualname__)
        self.state.library.enable_object_caching()
        return super().compile_extra(func)


class _UnfinishedLibrary(JITCodeLibrary):
    def _optimize_final_module(self) -> None:
        self._shared_module = self._final_module.clone()
        for shared, own in zip(self._shared_module.functions, self._final_module.functions, strict=True):
            if not own.is_declaration and own.linkage in (Linkage.external, Linkage.linkonce_odr):
                shared.linkage, own.linkage = Linkage.linkonce_odr, Linkage.available_externally


class _Unfinished(_Sealed):
    """A compiler that leaves optimisation and machine code to the callers, which would redo both anyway."""

    library = _UnfinishedLibrary


OPTIONS: dict[str, Any] = {"cache": True, "error_model": "numpy", "pipeline_class": _Sealed}
"""For whatever Python or a C pointer calls."""


def jit(function: Callable[..., Any]) -> Any:
    """Compile on first use, cache on disk and release the GIL."""
    # Numba checks only a function's own file before it trusts its cache. The name is part of the cache key,
    # so this stops a loop from keeping an outdated copy of a kernel that it calls.
    function.__qualname__ += f"_{_DIGEST}"
    dispatcher: Any = numba.njit(function, nogil=True, **OPTIONS)
    load_or_compile = dispatcher.compile

    def in_turn(signature: Any) -> Any:
        """Of processes that start together, one compiles, and the rest wait to load its result."""
        with global_compiler_lock, FileLock(Path(dispatcher.stats.cache_path, f"{function.__name__}.lock")):
            return load_or_compile(signature)

    dispatcher.compile = in_turn
    return dispatcher


def kernel(function: Callable[..., Any]) -> Any:
    """Like `jit`, for a function that only compiled code calls and that allocates no array.

    Without reference counts, passing a tuple of arrays is free. Sums may be reordered, so that they
    vectorise; NaN and infinity keep their meaning.
    """
    return numba.njit(  # type: ignore[call-overload]
        function,
        error_model="numpy",
        fastmath={"reassoc", "contract"},
        no_cpython_wrapper=True,
        no_cfunc_wrapper=True,
        _nrt=False,
        pipeline_class=_Unfinished,
    )
