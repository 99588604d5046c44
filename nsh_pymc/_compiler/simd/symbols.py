"""The functions that compiled code calls, and where each is found.

LLVM would search the process for any name that it is not given. That finds whichever library came first, and
a name that it does not find crashes the first call. So every function gets its address here.
"""

import ctypes
import re
import sys
from functools import cache
from importlib import import_module

from numba.extending import get_cython_function_address

from nsh_pymc._compiler.simd.known import Unsupported
from nsh_pymc._compiler.simd.nodes import SPECIAL

PREFIX = "nsh_"
"""Of the names that code declares. LLVM would swap a C function that it knew for others, such as `exp10`."""
FROM_SCIPY = {
    **dict.fromkeys(["dgemm", "dgemv", "dsymv", "dtrsm"], "scipy.linalg.cython_blas"),
    **dict.fromkeys(["dpotrf", "dgetrf", "dgetrs", "dsyevr"], "scipy.linalg.cython_lapack"),
    **dict.fromkeys(SPECIAL, "scipy.special.cython_special"),
}
# The two kinds of signature that our code calls correctly. A BLAS with 64-bit integers has neither.
_SIGNATURES = re.compile(r'"(void \(((char|int|\w+_d) \*(, )?)+|double \((double, )+int \w+)\)"')

_EVERYWHERE = "memcpy", "memset", "floor", "ceil", "trunc", "rint"
_IMPLIED = {
    r"(x86_64|aarch64)-.*linux.*": _EVERYWHERE,
    r"(arm64|aarch64)-apple-(darwin|macos).*": (*_EVERYWHERE, "bzero"),
    r"x86_64-apple-(darwin|macos).*": (*_EVERYWHERE, "__bzero"),
    r"x86_64-pc-windows-msvc.*": (*_EVERYWHERE, "__chkstk"),
}


def implied(triple: str) -> tuple[str, ...]:
    """What LLVM calls of its own accord, on each platform for which tests/platforms has listed that."""
    for pattern, names in _IMPLIED.items():
        if re.fullmatch(pattern, triple):
            return names
    raise Unsupported(f"the platform {triple}")


def needed(text: str, triple: str) -> set[str]:
    """Every name that a module's machine code may refer to."""
    return {*re.findall(rf"^declare \w+ @({PREFIX}\w+)", text, re.MULTILINE), *implied(triple)}


@cache
def address(symbol: str) -> int:
    name = symbol.removeprefix(PREFIX)
    return _in_scipy(name) if name in FROM_SCIPY else _in_c_library(name)


def _in_scipy(name: str) -> int:
    """SciPy numbers a function's versions in no fixed order, so find the one for doubles by its signature."""
    module, pattern = import_module(FROM_SCIPY[name]), rf"(__pyx_fuse_\d)?{name.replace('digamma', 'psi')}"
    for key, capsule in module.__pyx_capi__.items():
        if re.fullmatch(pattern, key) and _SIGNATURES.search(repr(capsule)):
            return get_cython_function_address(module.__name__, key)
    raise Unsupported(f"SciPy's {name}, whose C signature is not the one expected")


def _in_c_library(name: str) -> int:
    for library in ("ucrtbase", "ntdll") if sys.platform == "win32" else (None,):  # None is Python's own.
        if function := getattr(ctypes.CDLL(library), name, None):
            return ctypes.cast(function, ctypes.c_void_p).value or 0
    raise Unsupported(f"{name}, which this system's C library lacks")
