"""Compiling with Numba. Importing this module loads Numba, so it is imported only when needed."""

from __future__ import annotations

import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numba
from numba.core import event
from numba.core.compiler_lock import global_compiler_lock
from numba.extending import intrinsic
from numpy.typing import NDArray

from somatlas.kernel_cache import KernelCache

Array = NDArray[Any]

# Sums may be reordered, but NaN and infinity keep their meaning.
REORDER = {"reassoc", "contract", "nsz"}


def compiled(*, entry: bool = False, **options: Any) -> Callable[[Any], Any]:
    """Return a decorator for a kernel that takes all its memory from its caller.

    An `entry` is called from Python: it releases the GIL and is cached on disk, until its module
    or one that it imports from somatlas changes.
    """
    options |= {"error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}

    def decorate(function: Any) -> Any:
        if not entry:
            return numba.njit(function, no_cpython_wrapper=True, **options)
        kernel = numba.njit(function, nogil=True, **options)
        with suppress(RuntimeError, OSError):  # no folder is writable, or no source is readable
            kernel._cache = KernelCache(function)  # noqa: SLF001  Numba has no public way
        return kernel

    return decorate


def load(kernels: dict[Any, Any], may_compile: Callable[[], bool]) -> bool:
    """Make `kernels` ready for their signatures, and return whether that succeeded.

    What the disk cache lacks is compiled, for as long as `may_compile` returns True. It is asked
    before each pass of the compiler.
    """
    if numba.config.DISABLE_JIT:
        return False
    with global_compiler_lock, event.install_listener("numba:run_pass", _Veto(may_compile)):
        for kernel, signature in kernels.items():
            if not kernel.signatures:
                try:
                    kernel.compile(signature)
                except _Vetoed:
                    return False
                kernel.disable_compile()  # writable arrays then convert, not compile a twin
    return True


@intrinsic
def keep_compact(_: Any) -> Any:
    """Promise that the calling kernel's arrays do not overlap, and ask for no unrolling.

    Each loop then compiles to one masked vector loop rather than to a family of variants, which
    halves the compile time and suits loops over a few features.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.function.attributes.add("optsize")
        for argument in builder.function.args:
            if argument.type.is_pointer:
                argument.add_attribute("noalias")

    return numba.types.void(), generate


def array(dtype: Any, ndim: int, writable: bool = False) -> Any:
    """Return the type of a C-contiguous array, for a signature."""
    return numba.types.Array(dtype, ndim, "C", readonly=not writable)


class _Vetoed(BaseException):
    """Not an `Exception`, which Numba would take for a fault of the kernel, and remember."""


class _Veto(event.Listener):  # type: ignore[misc]
    """Stops this thread's compiler before its next pass, unless it `may_compile`."""

    def __init__(self, may_compile: Callable[[], bool]) -> None:
        self._may_compile, self._thread = may_compile, threading.get_ident()

    def on_start(self, _: Any) -> None:
        if threading.get_ident() == self._thread and not self._may_compile():
            raise _Vetoed

    def on_end(self, _: Any) -> None:
        pass
