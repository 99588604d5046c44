"""The one way in which this package compiles a function."""

import hashlib
import inspect
import logging
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import cache, wraps
from pathlib import Path
from threading import Event
from typing import Any

import numba
from filelock import FileLock
from numba.core.caching import FunctionCache
from numba.core.compiler_lock import global_compiler_lock
from numba.core.types import unliteral
from numba.extending import overload_method

from nsh_pymc._native.compilers import Sealed, Unfinished

_PACKAGE = Path(__file__).parents[1]
_LOG = logging.getLogger("nsh_pymc")

COMPILING = Event()
"""Set while a kernel that was not in the cache is being compiled."""

OPTIONS: dict[str, Any] = {"cache": True, "error_model": "numpy", "pipeline_class": Sealed}
"""For whatever Python or a C pointer calls."""


_INNER_OPTIONS: dict[str, Any] = {
    "error_model": "numpy",
    "fastmath": {"reassoc", "contract"},
    "no_cpython_wrapper": True,
    "no_cfunc_wrapper": True,
    "_nrt": False,
    "pipeline_class": Unfinished,
}


def _is_compiled(path: Path) -> bool:
    return path.is_file() and b"_native.jit" in path.read_bytes()


@cache
def _digest(folder: Path) -> str:
    """Of all the code that a compiled function in `folder` may embed: the kernels, the compiled modules in
    that folder, and those that they import.
    """
    paths = [
        Path(__file__),
        Path(inspect.getfile(Sealed)),
        *(_PACKAGE / "_kernels").rglob("*.py"),
        *filter(_is_compiled, folder.rglob("*.py")),
    ]
    for path in paths:  # The list grows as it is read.
        for module in re.findall(r"^from nsh_pymc\.([\w.]+) import", path.read_text("utf-8"), re.MULTILINE):
            imported = _PACKAGE / f"{module.replace('.', '/')}.py"
            if imported not in paths and _is_compiled(imported):
                paths.append(imported)
    return hashlib.sha256(b"".join(path.read_bytes() for path in sorted(set(paths)))).hexdigest()[:8]


class _Announced(Sealed):
    """A compiler that says when it is at work, since a user may wait many seconds for it."""

    def compile_extra(self, func: Callable[..., Any]) -> Any:
        _report_compiling()
        COMPILING.set()
        try:
            return super().compile_extra(func)
        finally:
            COMPILING.clear()


def _cache_folder(function: Callable[..., Any]) -> str | None:
    """None if Numba finds nowhere to write."""
    try:
        return str(FunctionCache(function).cache_path)
    except RuntimeError:
        _report_no_cache()
        return None


def _options(folder: str | None) -> dict[str, Any]:
    return OPTIONS | {"cache": folder is not None, "pipeline_class": _Announced}


@contextmanager
def _in_turn(function: Callable[..., Any], folder: str | None) -> Iterator[None]:
    """Of processes that start together, one compiles, and the rest wait to load its result.

    Two that wrote at once would give different signatures the same file in Numba's cache.
    """
    lock = FileLock(Path(folder, f"{function.__name__}.lock")) if folder else nullcontext()
    with global_compiler_lock, lock:
        yield


@cache
def _report_compiling() -> None:
    _LOG.info("Compiling kernels. They are kept on disk, so later runs start sooner.")


@cache
def _report_no_cache() -> None:
    _LOG.warning(
        "No folder for compiled code is writable, so each process compiles afresh. Set NUMBA_CACHE_DIR."
    )


def _stamp(function: Callable[..., Any]) -> None:
    """Numba checks only a function's own file before it trusts its cache. The name is part of the cache key,
    so a digest there stops a function from keeping an outdated copy of one that it calls.
    """
    function.__qualname__ = f"{function.__name__}_{_digest(Path(inspect.getfile(function)).parent)}"


def jit(function: Callable[..., Any]) -> Any:
    """For a function that Python calls: compile on first use, cache on disk and release the GIL."""
    _stamp(function)
    folder = _cache_folder(function)
    options: dict[str, Any] = _options(folder) | {"nogil": True, "no_cfunc_wrapper": True}
    dispatcher: Any = numba.njit(function, **options)
    if not numba.config.DISABLE_JIT:  # type: ignore[attr-defined]
        dispatcher.compile = _in_turn(function, folder)(dispatcher.compile)
    return dispatcher


@cache
def callback(function: Callable[..., Any], signature: Any) -> Any:
    """Compile a function that is called by its `address`."""
    _stamp(function)
    with _in_turn(function, folder := _cache_folder(function)):
        return numba.cfunc(signature, **_options(folder))(function)


def kernel(function: Callable[..., Any]) -> Any:
    """For a function that only compiled code calls and that allocates no array.

    Without reference counts, passing a tuple of arrays is free. Sums may be reordered, so that they
    vectorise; NaN and infinity keep their meaning.
    """
    dispatcher: Any = numba.njit(function, **_INNER_OPTIONS)
    if not numba.config.DISABLE_JIT:  # type: ignore[attr-defined]
        resolve = dispatcher.get_call_template  # It would compile afresh for each constant argument.
        dispatcher.get_call_template = lambda args, kwargs: resolve(tuple(map(unliteral, args)), kwargs)
    return dispatcher


def interface[Protocol: type](protocol: Protocol) -> Protocol:
    """Let compiled code call a protocol's `compiled` methods on any NamedTuple that has them.

    Each is compiled as a `kernel` is, and its caller once for each class.
    """
    for name, declared in vars(protocol).items():
        if getattr(declared, "is_compiled", False):

            @wraps(declared)
            def implementation(self: Any, *_: Any, _name: str = name) -> Any:
                return getattr(self.instance_class, _name, None)

            overload: Any = overload_method
            register = overload(numba.types.BaseNamedTuple, name, strict=False, jit_options=_INNER_OPTIONS)
            register(implementation)
    return protocol


def compiled[Method: Callable[..., Any]](method: Method) -> Method:
    """Mark a method of an `interface`."""
    method.is_compiled = True  # type: ignore[attr-defined]
    return method
