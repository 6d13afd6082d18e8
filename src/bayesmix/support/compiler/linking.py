"""Compiling each function only as far as it needs to be.

An internal function is taken only to LLVM's code, which its callers link in. Numba would optimise it and
make machine code of it, with all that it calls, and then do so again for each caller. An entry point is
optimised once, as a whole: Numba's two earlier rounds prune reference counts, which kernels do not have.
"""

from typing import Any

from llvmlite import binding
from numba.core import codegen, compiler


class _EntryLibrary(codegen.JITCodeLibrary):
    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        passes, builder = self._codegen._module_pass_manager()
        passes.run(self._final_module, builder)


class _LargeLibrary(_EntryLibrary):
    def _optimize_final_module(self) -> None:
        options = binding.create_pipeline_tuning_options(speed_level=3)
        options.loop_vectorization = options.loop_interleaving = options.loop_unrolling = False
        builder = binding.create_pass_builder(self._codegen._tm, options)
        builder.getModulePassManager().run(self._final_module, builder)


class _LinkedLibrary(_EntryLibrary):
    @property
    def codegen(self) -> Any:
        """Numba asks for it to call `set_env`, which would write to machine code that does not exist."""
        return self if self._finalized else self._codegen

    def set_env(self, name: str, environment: Any) -> None:
        pass

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


class ForRunning(compiler.Compiler):
    library_class = _EntryLibrary

    def __init__(self, typing: Any, target: Any, library: Any, *arguments: Any, **options: Any) -> None:
        library = self.library_class(target.codegen(), "kernel")
        library.enable_object_caching()
        super().__init__(typing, target, library, *arguments, **options)


class WithPlainLoops(ForRunning):
    library_class = _LargeLibrary


class ForLinking(ForRunning):
    library_class = _LinkedLibrary
