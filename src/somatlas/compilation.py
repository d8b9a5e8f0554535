"""When to run compiled code. It gives the same results as the torch code that it replaces."""

from __future__ import annotations

import gc
import signal
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from types import FrameType

# Seconds that the plain torch code would take.
_WORTH_LOADING = 0.03  # spent so far: the process is evidently going to do more
_SMALL_JOB = 0.25  # such a job never waits for the compiler
_WORTH_COMPILING = 0.5  # this job and those before it


class CompiledCode:
    """Modules of compiled code, loaded once the work at hand justifies the wait."""

    _warned = False  # one warning serves all the kernels of a process

    def __init__(self, *modules: str) -> None:
        self._modules = modules
        self._ready = False
        self._failed = False
        self._cache_missed = False
        self._spent = 0.0

    def use_for(self, seconds: float) -> bool:
        """Return whether to use the kernels for a job that would otherwise take `seconds`."""
        if self._ready:
            return True
        large = seconds >= _SMALL_JOB
        if large and self._spent + seconds >= _WORTH_COMPILING:
            self.load(may_compile=True)
        elif (large or self._spent >= _WORTH_LOADING) and not self._cache_missed:
            self._cache_missed = True
            self.load(may_compile=False)
        self._spent += seconds
        return self._ready

    def load(self, may_compile: bool) -> None:
        """Load the kernels from the disk cache, or compile them if that is allowed.

        If Numba fails, the torch code serves for the rest of the process.
        """
        if self._failed:
            return
        with _ctrl_c_postponed() as pressed, _no_garbage_collection():
            try:
                signatures: dict[object, object] = {}
                for module in self._modules:
                    signatures |= import_module(module).SIGNATURES
                jit = import_module("somatlas.jit")
                self._ready |= jit.load(signatures, lambda: may_compile and not pressed)
            except Exception as error:
                self._failed = True
                self._warn_once(error)

    @staticmethod
    def _warn_once(error: Exception) -> None:
        if not CompiledCode._warned:
            CompiledCode._warned = True
            warnings.warn(
                "Numba could not provide somatlas's fast CPU code, so slower torch code runs in "
                f"its place. Try another version of numba. {type(error).__name__}: {error}",
                RuntimeWarning,
                stacklevel=2,
            )


@contextmanager
def _ctrl_c_postponed() -> Iterator[list[FrameType | None]]:
    """Yield a list that records each Ctrl-C, and act on the first when the block ends.

    Raised at any moment, `KeyboardInterrupt` could leave Numba half imported, or be lost in a
    callback from LLVM, after which the compiler fails with another error.
    """
    pressed: list[FrameType | None] = []
    handler = signal.getsignal(signal.SIGINT)
    if threading.current_thread() is not threading.main_thread() or not callable(handler):
        yield pressed  # no Python code handles the signal on this thread
        return
    signal.signal(signal.SIGINT, lambda _, frame: pressed.append(frame))
    try:
        yield pressed
    finally:
        signal.signal(signal.SIGINT, handler)
        if pressed:
            handler(signal.SIGINT, pressed[0])


@contextmanager
def _no_garbage_collection() -> Iterator[None]:
    """Numba makes so many objects that collecting among torch's would double the wait."""
    collecting = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if collecting:
            gc.enable()


SEARCH = CompiledCode(
    "somatlas.search.cpu.layout_kernels",
    "somatlas.search.cpu.lanes_kernel",
    "somatlas.search.cpu.match_kernel",
    "somatlas.search.cpu.repeats_kernel",
    "somatlas.search.cpu.sums_kernel",
)
VARIANTS = CompiledCode(
    "somatlas.search.cpu.layout_kernels",
    "somatlas.search.cpu.sums_kernel",
    "somatlas.search.cpu.precision_kernel",
    "somatlas.search.cpu.repeats_kernel",
    "somatlas.search.cpu.variants",
)
SPARSE = CompiledCode("somatlas.search.cpu.sparse_kernel")
WARPING = CompiledCode("somatlas.search.cpu.warping_kernel")
PATHS = CompiledCode("somatlas.analysis.paths_kernel")
ONLINE = CompiledCode("somatlas.training.online_kernel")


def compile_kernels() -> None:
    """Compile the fast CPU code now, or load it from the disk cache.

    The first large job does this by itself. Small jobs never wait for the compiler, so call this
    once, say after installing, if you run only small jobs and very many of them. If Numba fails,
    this warns, and jobs run on slower torch code.
    """
    for code in (SEARCH, VARIANTS, SPARSE, WARPING, PATHS, ONLINE):
        code.load(may_compile=True)
