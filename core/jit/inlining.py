"""A compiler for kernels that only other kernels call.

Numba optimises every function fully and makes machine code for it, even one that is only ever inlined. Learners nest
several deep, so that was over half of all the time spent compiling.
"""

from typing import Any

import llvmlite.binding as llvm
from numba.core import codegen, compiler


class _Library(codegen.JITCodeLibrary):  # type: ignore[misc]
    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        """Enough to keep its callers' modules small."""
        passes, builder = self._codegen._module_pass_manager(
            loop_vectorize=False, slp_vectorize=False, opt=1, cost="cheap"
        )
        passes.run(self._final_module, builder)

    def _finalize_final_module(self) -> None:
        """Only the variables that Numba goes on to set are given to the machine."""
        whole: Any = vars(self)["_final_module"]
        self._finalize_dynamic_globals()
        wanted = [str(one) for one in whole.global_variables if "NumbaEnv" in one.name]
        self._final_module = llvm.parse_assembly(
            "\n".join([str(self._codegen._create_empty_module(self.name)), *wanted])
        )
        super()._finalize_final_module()
        self._loaded, self._final_module = self._final_module, whole


class ForInlining(compiler.Compiler):  # type: ignore[misc]
    def compile_extra(self, function: Any) -> Any:
        self.state.library = _Library(self.state.targetctx.codegen(), function.__qualname__)
        return super().compile_extra(function)
