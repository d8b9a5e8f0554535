"""When to run compiled code. It gives the same results as the torch code that it replaces."""

from __future__ import annotations

import gc
from importlib import import_module

# Seconds that the plain torch code would take.
_WORTH_LOADING = 0.03  # spent so far: the process is evidently going to do more
_SMALL_JOB = 0.25  # such a job never waits for the compiler
_WORTH_COMPILING = 0.5  # this job and those before it


class Kernels:
    """Modules of compiled code, loaded once the work at hand justifies the wait."""

    def __init__(self, *modules: str) -> None:
        self._modules = modules
        self._ready = False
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
        """Load the kernels from the disk cache, or compile them if that is allowed."""
        # Numba makes so many objects that collecting among torch's would double the wait.
        collecting = gc.isenabled()
        gc.disable()
        try:
            signatures: dict[object, object] = {}
            for module in self._modules:
                signatures |= import_module(f"somatlas.{module}").SIGNATURES
            self._ready |= import_module("somatlas.jit").load(signatures, may_compile)
        finally:
            if collecting:
                gc.enable()


SEARCH = Kernels("search.layout_kernels", "search.match_kernel", "search.tally_kernel")
ONLINE = Kernels("training.online_kernel")


def compile_kernels() -> None:
    """Compile the fast CPU code now, or load it from the disk cache.

    The first large job does this by itself. Small jobs never wait for the compiler, so call this
    once, say after installing, if you run only small jobs and very many of them.
    """
    SEARCH.load(may_compile=True)
    ONLINE.load(may_compile=True)
