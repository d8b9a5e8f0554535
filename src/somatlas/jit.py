"""Compiling with Numba. Importing this module loads Numba, so it is imported only when needed."""

from __future__ import annotations

import threading
import zlib
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

import numba
from numba.core import event
from numba.core.compiler_lock import global_compiler_lock
from numba.extending import intrinsic
from numpy.typing import NDArray

Array = NDArray[Any]

# Sums may be reordered, but NaN and infinity keep their meaning.
REORDER = {"reassoc", "contract", "nsz"}


def compiled(*sources: ModuleType, entry: bool = False, **options: Any) -> Callable[[Any], Any]:
    """Return a decorator for a kernel that takes all its memory from its caller.

    An `entry` is called from Python: it releases the GIL and is cached on disk. Numba renews the
    cache when the kernel's own file changes; `sources` are the other modules that it draws on.
    """
    stamp = zlib.crc32(b"".join(Path(str(module.__file__)).read_bytes() for module in sources))
    options |= {"error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}

    def decorate(function: Any) -> Any:
        if not entry:
            return numba.njit(function, no_cpython_wrapper=True, **options)
        function.__qualname__ += f"_{stamp:x}"
        try:
            return numba.njit(function, nogil=True, cache=True, **options)
        except RuntimeError:  # no folder to cache in is writable
            return numba.njit(function, nogil=True, **options)

    return decorate


def load(kernels: dict[Any, Any], may_compile: bool) -> bool:
    """Make `kernels` ready for their signatures; unless `may_compile`, from the disk cache only."""
    if numba.config.DISABLE_JIT:
        return False
    with global_compiler_lock, event.install_listener("numba:compile", _Veto(may_compile)):
        for kernel, signature in kernels.items():
            if not kernel.signatures:
                try:
                    kernel.compile(signature)
                except _NotCachedError:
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


class _NotCachedError(Exception):
    pass


class _Veto(event.Listener):  # type: ignore[misc]
    """Stops this thread from starting the compiler."""

    def __init__(self, may_compile: bool) -> None:
        self.thread = None if may_compile else threading.get_ident()

    def on_start(self, _: Any) -> None:
        if threading.get_ident() == self.thread:
            raise _NotCachedError

    def on_end(self, _: Any) -> None:
        pass
