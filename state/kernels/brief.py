"""Kernels that end sooner than a thread could win the GIL back."""

from typing import Any, cast

from toprecs.state.kernels.jit import Function, kernel


def brief_kernel(function: Function) -> Function:
    """A kernel that keeps the GIL."""
    dispatcher = kernel(function)
    cast(Any, dispatcher).targetoptions["nogil"] = False
    return dispatcher
