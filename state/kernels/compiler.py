"""numba's compiler, less the work that it would repeat.

Left alone, it optimises each step and makes machine code of it, and does both again inside every
caller on the way up to the kernel. Here a kernel and all its steps go through LLVM once.
"""

from collections.abc import Callable
from copy import copy
from functools import cache, cached_property
from graphlib import TopologicalSorter
from types import SimpleNamespace
from typing import Any

from llvmlite.binding import create_new_module_pass_manager
from numba.core import codegen, compiler, typed_passes, types, untyped_passes

# Steps have no inner functions, array expressions, `with` blocks or references to release.
_NEEDLESS_FOR_STEPS = (
    untyped_passes.WithLifting,
    untyped_passes.InlineClosureLikes,
    untyped_passes.MakeFunctionToJitFunction,
    untyped_passes.InlineInlinables,
    typed_passes.NopythonRewrites,
    typed_passes.IRLegalization,
    typed_passes.AnnotateTypes,
)


class _StepLibrary(codegen.JITCodeLibrary):  # type: ignore[misc]
    """A step's code with its variables in registers, and the libraries that it calls."""

    codegen = SimpleNamespace(set_env=lambda *_: None)  # With no machine code, it has no globals.

    def add_llvm_module(self, module: Any) -> None:
        passes = create_new_module_pass_manager()
        passes.add_sroa_pass()
        passes.add_simplify_cfg_pass()
        self._final_module.link_in(module)
        passes.run(self._final_module, self._codegen._pass_builder())

    def finalize(self) -> None:
        self._finalized = True

    def _get_module_for_linking(self) -> Any:
        """With each step that it leads to linked in once, however many ways lead there."""
        calls, waiting = {}, [self]
        for library in waiting:
            if library not in calls:
                is_step = isinstance(library, _StepLibrary)
                calls[library] = library._linking_libraries if is_step else []
                waiting += calls[library]
        # Callers go first, since the linker drops a function that nothing calls yet.
        order = reversed([*TopologicalSorter(calls).static_order()])
        own, *called = map(codegen.JITCodeLibrary._get_module_for_linking, order)
        linked = own.clone()
        for module in called:
            linked.link_in(module, preserve=True)
        return linked


class _Flags(compiler.Flags):  # type: ignore[misc]
    """numba compares the flags many times for each operator, and would list them each time."""

    @cached_property
    def values(self) -> Callable[[], Any]:
        return cache(super().values)


def _remembering(typing: Any) -> Any:
    """A typing context for one function, which resolves each kind of call only once."""
    resolve = typing.resolve_function_type
    known = cache(lambda function, *arguments: resolve(function, arguments, {}))

    def resolve_once(function: Any, arguments: Any, named: Any) -> Any:
        if named or not all(isinstance(argument, types.Type) for argument in arguments):
            return resolve(function, arguments, named)
        return known(function, *arguments)

    typing = copy(typing)
    typing.resolve_function_type = resolve_once
    return typing


class KernelCompiler(compiler.Compiler):  # type: ignore[misc]
    def compile_extra(self, function: Callable[..., Any]) -> Any:
        state = self.state
        state.flags, state.typingctx = _Flags(state.flags), _remembering(state.typingctx)
        return super().compile_extra(function)


class StepCompiler(KernelCompiler):
    def compile_extra(self, function: Callable[..., Any]) -> Any:
        self.state.library = _StepLibrary(self.state.targetctx.codegen(), function.__qualname__)
        return super().compile_extra(function)

    def define_pipelines(self) -> list[Any]:
        [pipeline] = super().define_pipelines()
        pipeline.passes = [each for each in pipeline.passes if each[0] not in _NEEDLESS_FOR_STEPS]
        return [pipeline]
