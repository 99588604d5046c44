"""Machine code for each platform is emitted here, and every name that it refers to must have an address."""

import ctypes
import re
from unittest import mock

import llvmlite.binding as llvm
import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from scipy.linalg import cython_lapack

from nsh_pymc._compiler.check import call
from nsh_pymc._compiler.native import Native
from nsh_pymc._compiler.simd import machine, program, symbols
from nsh_pymc._compiler.simd.machine import Compiled, Processor
from nsh_pymc._model.density import Density
from nsh_pymc._native.guard import Guard

WINDOWS = "x86_64-pc-windows-msvc-elf"  # As llvmlite's JIT has it.
PLATFORMS = {
    "Windows": Processor("haswell", "+avx,+avx2,+fma", WINDOWS),
    "Windows, no extensions": Processor("generic", "", WINDOWS),
    "Apple Silicon": Processor("apple-m1", "", "arm64-apple-darwin24.0.0"),
    "Intel Mac": Processor("haswell", "+avx,+avx2,+fma", "x86_64-apple-darwin24.0.0"),
    "Linux aarch64": Processor("neoverse-n1", "+neon", "aarch64-unknown-linux-gnu"),
    "Linux x86-64": Processor("skylake-avx512", "+avx,+avx512f,+fma", "x86_64-unknown-linux-gnu"),
}
UNARY = (
    "exp log log1p expm1 tanh sqrt sin cos tan arcsin arccos arctan sinh cosh arcsinh arccosh arctanh exp2 "
    "erf erfc erfcx erfinv erfcinv gammaln psi i0 i1 floor ceil trunc round_half_to_even log2 log10"
)


def everything(x):
    """Each function as a scalar and as a vector, and each call of LAPACK."""
    a, b, matrix = x[0], x[1:5], x[np.arange(1600).reshape(40, 40) % 37]
    terms = [getattr(pt, name)(v) for name in UNARY.split() for v in (a, b)]
    terms += [a**b, a ** x[5], 10**a, 2**a, a % b, pt.arctan2(a, b), pt.ive(a, b), pt.betainc(a, a, b)]
    terms += [pt.gammainc(a, b), pt.gammaincc(a, b), pt.floor(pt.log2(a) + pt.log10(a))]
    lower = pt.linalg.cholesky(matrix @ matrix.T)
    terms += [pt.linalg.solve_triangular(lower, matrix @ matrix[0], lower=True)]
    terms += [pt.linalg.solve(matrix, x[:40]), pt.linalg.eigh(matrix)[0]]
    return sum(term.sum() for term in terms)


def large_frame(x):
    return pt.cumsum(pt.sin(x[np.arange(700) % 40]))[::7].sum()


def factored(x):
    """Its gradient calls a routine that no value does."""
    return pt.linalg.cholesky(x[np.arange(400).reshape(20, 20) % 37]).sum()


def texts(target, functions):
    """The module for each function and the size of its gradient."""
    x, found = pt.tensor(shape=(40,)), []
    with (
        mock.patch.object(program, "processor", lambda: target),
        mock.patch.object(program, "compile_text", lambda text, _: found.append(text) or Compiled(0, None)),
    ):
        for function, size in functions:
            program.Vectorised(x, [function(x), pt.zeros(0)], size, True).update({}, {})
    return found


def lowered(text, target):
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    try:
        llvm.Target.from_triple(target.triple)
    except RuntimeError:
        pytest.skip("This build of LLVM cannot emit code for that processor.")
    return machine.lowered(text, target)


def undefined(code):
    """The names that an ELF or Mach-O object file leaves to the linker."""
    words = lambda start, count, kind: np.frombuffer(code, kind, count, start).tolist()  # noqa: E731
    if code.startswith(b"\x7fELF"):
        sections = {s.name(): s.data() for s in llvm.ObjectFileRef.from_data(code).sections()}
        table = np.frombuffer(sections[b".symtab"], "<u4,u1,u1,<u2,<u8,<u8")
        starts, names = table["f0"][(table["f3"] == 0) & (table["f0"] > 0)], sections[b".strtab"]
    else:
        place = 32
        while (command := words(place, 6, "<u4"))[0] != 2:  # LC_SYMTAB
            place += command[1]
        table = np.frombuffer(code, "<u4,u1,u1,<u2,<u8", command[3], command[2])
        starts, names = table["f0"][table["f1"] == 1] + 1, code[command[4] :]  # Less the leading underscore.
    return {names[start : names.index(0, start)].decode() for start in starts}


@pytest.mark.parametrize("platform", PLATFORMS)
def test_every_symbol_is_accounted_for(platform):
    target, used = PLATFORMS[platform], set()
    every, large, _ = modules = texts(target, [(everything, None), (large_frame, 40), (factored, 40)])
    assert "atomicrmw" in every and "atomicrmw" not in large  # Memory from the arenas, and from the stack.
    for text in modules:
        module, emitter = lowered(text, target)
        names = undefined(emitter.emit_object(module))
        assert names <= symbols.needed(text, target.triple)
        used |= names
    assert ("__chkstk" in used) == ("Windows" in platform)
    declared = {name.removeprefix(symbols.PREFIX) for name in used if name.startswith(symbols.PREFIX)}
    assert declared >= {*symbols.FROM_SCIPY, "lgamma", "pow", "log2"}
    assert all(symbols.address(symbols.PREFIX + name) for name in declared)
    assert target.has_fma == ("no extensions" not in platform)


def test_a_platform_that_was_never_checked_is_left_to_pytensor(monkeypatch):
    monkeypatch.setattr(program, "processor", lambda: Processor("generic", "", "aarch64-pc-windows-msvc"))
    with pm.Model() as model:
        pm.Normal("x", 1, 2)
    density = Density(model)
    value, gradient = call(density.bind(guard := Guard(), False).with_gradient, [3.0], 1)
    guard.check()
    assert (value, *gradient) == pytest.approx((-0.5 - np.log(8 * np.pi) / 2, -0.5))
    assert not density.is_vectorised


def refusal(function):
    x = pt.tensor(shape=(400,))
    value = function(x).sum()
    native = Native(x, value, lambda: pytensor.grad(value, x), gradient_size=400)
    assert not native.is_taken()
    return native.refusal


@pytest.fixture
def unlinked(monkeypatch):
    monkeypatch.setattr(symbols, "address", symbols.address.__wrapped__)
    monkeypatch.setattr(program, "compile_text", machine.compile_text.__wrapped__)


def test_a_missing_function_is_refused(monkeypatch, unlinked):
    monkeypatch.setattr(symbols, "implied", lambda triple: ("__absent",))
    assert refusal(pt.sin) == "__absent, which this system's C library lacks"


def test_a_lapack_with_64_bit_integers_is_refused(monkeypatch, unlinked):
    signature = b"void (char *, int64_t *, __pyx_t_5scipy_6linalg_13cython_lapack_d *, int64_t *, int64_t *)"
    new = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p)
    capsule = new(("PyCapsule_New", ctypes.pythonapi))(1, signature, None)
    monkeypatch.setitem(cython_lapack.__pyx_capi__, "dpotrf", capsule)
    assert "SciPy's dpotrf" in refusal(lambda x: pt.linalg.cholesky(x.reshape((20, 20)) + 20 * np.eye(20)))


@pytest.mark.parametrize("platform", ["Apple Silicon", "Linux aarch64", "Windows"])
@pytest.mark.parametrize("size", [1, 4])
def test_a_product_that_a_step_function_reads_is_not_fused(platform, size):
    """For Arm, LLVM fuses a product into any sum that allows it, whatever the product allows."""

    def is_fused(function):
        [text] = texts(PLATFORMS[platform], [(function, None)])
        module, emitter = lowered(text, PLATFORMS[platform])
        return bool(re.search(r"fn?m(add|sub|la|ls)", emitter.emit_assembly(module)))

    assert is_fused(lambda x: (x[:size] * x[-size:] - x[5]).max())
    assert not is_fused(lambda x: pt.floor(x[:size] * x[-size:] - x[5]).max())
