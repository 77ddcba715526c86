"""A compiler for kernels that only other kernels call.

Numba optimises every function fully and makes machine code for it, even one that is only ever inlined. Learners nest
several deep, so that was over half of all the time spent compiling.
"""

from types import FunctionType

import llvmlite.binding as llvm
from numba.core import codegen, compiler

from bellmesh.core.jit.failures import RecordingCompiler


class _Library(codegen.JITCodeLibrary):  # type: ignore[misc]
    """A library that keeps its functions as LLVM code, for its callers to optimise."""

    def _optimize_functions(self, module: llvm.ModuleRef) -> None:
        module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        """Run only the cheap passes, which are enough to keep its callers' modules small."""
        passes, builder = self._codegen._module_pass_manager(
            loop_vectorize=False, slp_vectorize=False, opt=1, cost="cheap"
        )
        passes.run(self._final_module, builder)

    def _finalize_final_module(self) -> None:
        """Make machine code for no function, but only for the global variables that Numba goes on to set."""
        whole: llvm.ModuleRef = vars(self)["_final_module"]
        self._finalize_dynamic_globals()
        wanted = [str(one) for one in whole.global_variables if "NumbaEnv" in one.name]
        self._final_module = llvm.parse_assembly(
            "\n".join([str(self._codegen._create_empty_module(self.name)), *wanted])
        )
        super()._finalize_final_module()
        self._loaded, self._final_module = self._final_module, whole


class ForInlining(RecordingCompiler):
    """The compiler for the form of a kernel that other kernels call."""

    def compile_extra(self, function: FunctionType) -> compiler.CompileResult:
        self.state.library = _Library(self.state.targetctx.codegen(), function.__qualname__)
        return super().compile_extra(function)
