"""This processor, and machine code for it."""

from functools import cache, lru_cache
from typing import Any, NamedTuple

import llvmlite.binding as llvm
import numba
from numba.core.codegen import get_host_cpu_features
from numba.core.compiler_lock import global_compiler_lock

from nsh_pymc._compiler.simd import symbols


class Processor(NamedTuple):
    name: str
    features: str
    triple: str = llvm.get_process_triple()

    @property
    def lanes(self) -> int:
        """The doubles in a vector register. LLVM splits a vector on a processor that has none."""
        features = self.features.split(",")
        return 8 if "+avx512f" in features else 4 if "+avx" in features else 2

    @property
    def has_fma(self) -> bool:
        """Every 64-bit Arm processor has it, but LLVM lists no features for Apple's."""
        return self.name.startswith("apple") or not {"+fma", "+neon"}.isdisjoint(self.features.split(","))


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


def lowered(text: str, target: Processor) -> tuple[llvm.ModuleRef, llvm.TargetMachine]:
    """A module ready to become machine code. It is written as it should run, so few passes are needed."""
    attributes = f'"min-legal-vector-width"="{64 * target.lanes}"'
    # A large frame must touch its pages in order. Windows does so itself, and would take this for a name.
    if "windows" not in target.triple:
        attributes += ' "probe-stack"="inline-asm"'
    machine = llvm.Target.from_triple(target.triple).create_target_machine(
        target.name, target.features, opt=2, jit=True
    )
    module = llvm.parse_assembly(f"{text}attributes #0 = {{{attributes}}}", llvm.create_context())
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    module.verify()
    passes = llvm.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.add_instruction_combine_pass()
    passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))
    return module, machine


@lru_cache(maxsize=64)
@global_compiler_lock
def compile_text(text: str, target: Processor) -> Compiled:
    """Compile a module's function `native`. Raises `Unsupported` if it could not be linked here."""
    for name in symbols.needed(text, target.triple):
        llvm.add_symbol(name, symbols.address(name))
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    engine = llvm.create_mcjit_compiler(*lowered(text, target))
    engine.finalize_object()
    return Compiled(engine.get_function_address("native"), engine)
