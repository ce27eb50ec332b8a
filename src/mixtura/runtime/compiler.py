"""A Numba pipeline that optimises each kernel once, as a whole program.

Numba's own pipeline optimises every function and generates its machine code, then does both again in each caller.
Here a device function stays LLVM IR until a kernel links it.
"""

from types import SimpleNamespace
from typing import Any

import llvmlite.binding as llvm
from llvmlite import ir
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler


def _disable_runtime_unrolling(module: ir.Module) -> None:
    """Mark every back edge, so that LLVM unrolls only loops with a constant trip count.

    Most other loops run over a few columns, where unrolling multiplies the code and gains no speed.
    """
    loop_id = module.add_metadata([module.add_metadata(["llvm.loop.unroll.runtime.disable"])])
    loop_id.operands = (loop_id, *loop_id.operands)  # LLVM requires a loop ID to refer to itself
    for function in module.functions:
        earlier_blocks = set()
        for block in function.blocks:
            earlier_blocks.add(block)
            if any(operand in earlier_blocks for operand in block.terminator.operands[-2:]):
                block.terminator.set_metadata("llvm.loop", loop_id)


class _Library(JITCodeLibrary):
    def add_ir_module(self, module: ir.Module) -> None:
        _disable_runtime_unrolling(module)
        super().add_ir_module(module)

    def _optimize_functions(self, module: Any) -> None:
        """Only shrink the IR that callers will copy."""
        passes = llvm.create_new_module_pass_manager()
        passes.add_sroa_pass()
        passes.add_instruction_combine_pass()
        passes.add_simplify_cfg_pass()
        passes.add_refprune_pass()
        passes.run(module, self._codegen._pass_builder())


class _DeviceLibrary(_Library):
    """IR without machine code, and so without the address of an environment for Numba to set."""

    codegen = SimpleNamespace(set_env=lambda name, environment: None)

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


class _KernelLibrary(_Library):
    def _optimize_final_module(self) -> None:
        for function in self._final_module.functions:
            # Reference counts are pruned by the names of the NRT functions, which must keep their signatures.
            if function.linkage == llvm.Linkage.linkonce_odr and not function.name.startswith("NRT_"):
                function.linkage = llvm.Linkage.internal
        passes = llvm.create_new_module_pass_manager()
        passes.add_always_inliner_pass()
        passes.add_refprune_pass()
        passes.run(self._final_module, self._codegen._pass_builder())
        passes, builder = self._codegen._module_pass_manager()
        passes.run(self._final_module, builder)

    def _get_module_for_linking(self) -> Any:
        """The exported names without their IR, which the cache would store and parse although no caller links it."""
        names = ir.Module()
        for function in self._final_module.functions:
            if function.linkage == llvm.Linkage.external and not function.is_declaration:
                ir.GlobalVariable(names, ir.IntType(8), function.name).initializer = ir.IntType(8)(0)
        return llvm.parse_assembly(str(names))


class WholeProgramCompiler(Compiler):
    """The `pipeline_class` of all kernels and device functions."""

    def compile_extra(self, function: Any) -> Any:
        library_class = _DeviceLibrary if self.state.flags.no_cpython_wrapper else _KernelLibrary
        self.state.library = library_class(self.state.targetctx.codegen(), function.__qualname__)
        self.state.library.enable_object_caching()
        return super().compile_extra(function)
