"""This processor, and machine code for it."""

import re
from functools import cache, lru_cache
from importlib import import_module
from typing import Any, NamedTuple

import llvmlite.binding as llvm
import numba
from numba.core.codegen import get_host_cpu_features
from numba.core.compiler_lock import global_compiler_lock
from numba.extending import get_cython_function_address

from nsh_pymc._compiler.simd.nodes import SPECIAL

_FROM_SCIPY = {
    **dict.fromkeys(["dgemm", "dgemv", "dtrsm"], "scipy.linalg.cython_blas"),
    **dict.fromkeys(["dpotrf", "dgetrf", "dgetrs", "dsyevr"], "scipy.linalg.cython_lapack"),
    **dict.fromkeys(SPECIAL, "scipy.special.cython_special"),
}


def symbol(name: str) -> str:
    """What compiled code calls a function of SciPy or of the C library."""
    return f"nsh_{name}" if name in _FROM_SCIPY else name


def _address(name: str) -> int:
    """SciPy numbers a function's versions in no fixed order, so find the one for doubles by its signature."""
    module, pattern = import_module(_FROM_SCIPY[name]), rf"(__pyx_fuse_\d)?{name.replace('digamma', 'psi')}"
    [version] = [
        key
        for key, capsule in module.__pyx_capi__.items()
        if re.fullmatch(pattern, key) and re.search(r'"(void|double) \(', repr(capsule))
    ]
    return get_cython_function_address(module.__name__, version)


class Processor(NamedTuple):
    name: str
    features: str

    @property
    def lanes(self) -> int:
        """The doubles in a vector register. LLVM splits a vector on a processor that has none."""
        features = self.features.split(",")
        return 8 if "+avx512f" in features else 4 if "+avx" in features else 2

    @property
    def has_fma(self) -> bool:
        return not {"+fma", "+neon"}.isdisjoint(self.features.split(","))


@cache
def processor() -> Processor:
    """The one that Numba compiles for, which NUMBA_CPU_NAME and NUMBA_CPU_FEATURES can choose."""
    config: Any = numba.config
    features = get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
    return Processor(config.CPU_NAME or llvm.get_host_cpu_name(), features)


class Compiled(NamedTuple):
    """The code at `address` lasts as long as `engine`."""

    address: int
    engine: Any


@lru_cache(maxsize=64)
@global_compiler_lock
def compile_text(text: str, target: Processor) -> Compiled:
    """Compile a module's function `native`. It is written as it should run, so few passes are needed."""
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    for name in _FROM_SCIPY:
        if f"@{symbol(name)}(" in text:
            llvm.add_symbol(symbol(name), _address(name))
    machine = llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(
        target.name, target.features, opt=2, jit=True
    )
    module = llvm.parse_assembly(text, llvm.create_context())
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    module.verify()
    passes = llvm.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.add_instruction_combine_pass()
    passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))
    engine = llvm.create_mcjit_compiler(module, machine)
    engine.finalize_object()
    return Compiled(engine.get_function_address("native"), engine)
