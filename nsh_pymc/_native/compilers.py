"""Numba's compiler, changed to give the same code fresh as from its cache, and to take less time."""

import gc
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, ClassVar

import llvmlite.binding as llvm
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler, Flags

_FLAGS_HASH = hash(Flags())  # Numba hashes only the names of the flags.


@contextmanager
def _without_collection() -> Iterator[None]:
    """Compiling makes millions of objects, which Python's collector would search again and again."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


class _Library(JITCodeLibrary):
    """Numba's own optimises everything three times over. Here that is done once, when all is linked."""

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout
        passes = llvm.create_new_module_pass_manager()
        passes.add_sroa_pass()
        passes.add_simplify_cfg_pass()
        passes.run(module, self._codegen._pass_builder())


class _SealedLibrary(_Library):
    def add_ir_module(self, module: Any) -> None:
        for function in module.functions:
            if function.name.startswith("_ZN7cpython"):  # It only unpacks arguments, and is long.
                function.attributes.add("noinline")
                function.attributes.add("optnone")
        super().add_ir_module(module)

    def _optimize_final_module(self) -> None:
        for callee in self._final_module.functions:
            if callee.linkage == llvm.Linkage.linkonce_odr:
                callee.linkage = llvm.Linkage.private  # An internal one's symbol would leak to later callers.
        tuning = llvm.create_pipeline_tuning_options()
        tuning.loop_vectorization = tuning.loop_interleaving = True
        tuning.loop_unrolling = False  # It makes much more code, and none that is measurably faster.
        builder = llvm.create_pass_builder(self._codegen._tm, tuning)
        passes = builder.getModulePassManager()
        passes.add_refprune_pass()
        passes.run(self._final_module, builder)


class _Flags(Flags):
    """Type inference looks up every overload by its flags, which Numba's own class compares slowly."""

    def __hash__(self) -> int:
        return _FLAGS_HASH

    def __eq__(self, other: Any) -> bool:
        return self._values == getattr(other, "_values", None) or super().__eq__(other)


class Sealed(Compiler):
    """A compiler whose result always runs its own copy of the functions that it calls.

    Numba otherwise runs their originals when fresh, and re-optimised copies when loaded from the cache. The
    two round differently, so a seed would give other draws on the first run than on later ones.
    """

    library: ClassVar[type] = _SealedLibrary

    def compile_extra(self, func: Callable[..., Any]) -> Any:
        self.state.flags = _Flags(self.state.flags)
        self.state.library = self.library(self.state.targetctx.codegen(), func.__qualname__)
        self.state.library.enable_object_caching()
        with _without_collection():
            return super().compile_extra(func)


class _UnfinishedLibrary(_Library):
    def _optimize_final_module(self) -> None:
        self._shared_module = self._final_module.clone()
        for shared, own in zip(self._shared_module.functions, self._final_module.functions, strict=True):
            if not own.is_declaration and own.linkage in (llvm.Linkage.external, llvm.Linkage.linkonce_odr):
                shared.linkage, own.linkage = llvm.Linkage.linkonce_odr, llvm.Linkage.available_externally


class Unfinished(Sealed):
    """A compiler that leaves optimisation and machine code to the callers, which would redo both anyway."""

    library = _UnfinishedLibrary
