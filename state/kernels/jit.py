"""The decorators that compile kernels, and where compiled code is kept."""

import gc
import hashlib
import os
import re
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.core import caching, event
from numpy.typing import NDArray
from platformdirs import user_cache_path

from toprecs.state.kernels.compiler import KernelCompiler, StepCompiler
from toprecs.stream.progress import progress

Array = NDArray[Any]
Record = Any  # One element of a structured array; kernels read and write its fields in place.
Function = TypeVar("Function", bound=Callable[..., Any])

_CACHE = Path(os.environ.get("NUMBA_CACHE_DIR") or user_cache_path("toprecs"))
_REORDER = {"reassoc", "contract", "nsz", "arcp"}
_KERNEL = {"nogil": True, "forceinline": False, "no_cfunc_wrapper": True, "error_model": "numpy"}
_STEP = {
    "_nrt": False,
    "no_cpython_wrapper": True,
    "no_cfunc_wrapper": True,
    "error_model": "numpy",
}


def _is_ours(compilation: Any) -> bool:
    return str(compilation.data["dispatcher"].py_func.__module__).startswith("toprecs.")


class _Compiling(event.Listener):  # type: ignore[misc]
    """Shows that a first run is compiling, and not stuck.

    It also rests the garbage collector, which would go through numba's objects again and again.
    """

    def __init__(self) -> None:
        self._depth = 0

    def on_start(self, started: Any) -> None:
        if _is_ours(started):
            if not self._depth:
                self._bar = progress("compiling, on the first run only", unit="kernels")
                self._was_collecting = gc.isenabled()
                gc.disable()
            self._depth += 1
            self._bar.update()

    def on_end(self, ended: Any) -> None:
        if _is_ours(ended):
            self._depth -= 1
            if not self._depth:
                self._bar.close()
                if self._was_collecting:
                    gc.enable()


event.register("numba:compile", _Compiling())


@cache
def _fingerprint(module: str) -> str:
    """A hash of the module's source and of every module of ours that it imports from.

    numba looks only at a kernel's own file, and would run stale code after a callee changed.
    """
    spec = find_spec(module)
    source = Path(spec.origin).read_bytes() if spec and spec.origin else b""
    imported = re.findall(rb"^from (toprecs\.(?!stream)[\w.]+) import", source, re.MULTILINE)
    parts = [_fingerprint(name.decode()).encode() for name in imported]
    return hashlib.sha256(b"".join([source, *parts])).hexdigest()[:16]


class _Locator(caching.UserWideCacheLocator):  # type: ignore[misc]
    """One folder for each version of the source, wherever that is installed."""

    def __init__(self, function: Callable[..., Any], file: str) -> None:
        super().__init__(function, file)
        checked = "-boundscheck" if numba.config.BOUNDSCHECK else ""
        self._cache_path = str(_CACHE / f"{_fingerprint(function.__module__)}{checked}")


class _Files(caching.CompileResultCacheImpl):  # type: ignore[misc]
    _locator_classes = (_Locator,)


class _Cache(caching.FunctionCache):  # type: ignore[misc]
    """numba's own lets a damaged file, or a full disk, fail the call that it was to speed up."""

    _impl_class = _Files

    def load_overload(self, *arguments: Any) -> Any:
        try:
            return super().load_overload(*arguments)
        except Exception:
            with suppress(OSError):
                self.flush()
            return None

    def save_overload(self, *arguments: Any) -> None:
        with suppress(Exception):
            super().save_overload(*arguments)


def _compiler(**options: Any) -> Callable[[Function], Function]:
    def decorate(function: Function) -> Function:
        dispatcher = numba.njit(pipeline_class=KernelCompiler, **_KERNEL, **options)(function)
        with suppress(RuntimeError):  # Nowhere to write: compile at every start.
            dispatcher._cache = _Cache(function)
        return cast(Function, dispatcher)

    return decorate


def kernel(function: Function) -> Function:
    """Compile on first call, keep the result on disk, and run without the GIL."""
    return _compiler(fastmath=False)(function)


def fast_kernel(function: Function) -> Function:
    """A kernel whose float sums may be reordered, so that they vectorise."""
    return _compiler(fastmath=_REORDER)(function)


def _step(function: Function, *, fastmath: Any = False, forceinline: bool = False) -> Function:
    # An option that is left out is inherited from whichever caller comes first.
    dispatcher = numba.njit(
        pipeline_class=StepCompiler, fastmath=fastmath, forceinline=forceinline, **_STEP
    )(function)
    # Left alone, numba compiles a step again for every constant that it is called with.
    template = dispatcher.get_call_template
    dispatcher.get_call_template = lambda types, named: template(
        tuple(map(numba.types.unliteral, types)), named
    )
    return cast(Function, dispatcher)


def step(function: Function) -> Function:
    """A part of kernels. It cannot allocate or define functions, and Python never calls it."""
    return _step(function)


def fast_step(function: Function) -> Function:
    """A step whose float sums may be reordered."""
    return _step(function, fastmath=_REORDER)


def inline_step(function: Function) -> Function:
    """A step for inner loops, where passing arrays to a call would cost more than the work."""
    return _step(function, forceinline=True)
