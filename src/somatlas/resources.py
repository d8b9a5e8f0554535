"""How the library shares the machine: threads and memory.

Work is cut into pieces whose size depends on the job alone, and their results are combined in
order, so the number of threads never changes a result.
"""

from __future__ import annotations

import ctypes
import os
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache, partial
from importlib import import_module
from typing import TypeVar

import torch
from threadpoolctl import ThreadpoolController

from somatlas.free_memory import available_bytes

T = TypeVar("T")
R = TypeVar("R")

_caller = threading.local()


@contextmanager
def own_threads() -> Iterator[None]:
    """Run torch on this thread alone, and lend its threads to `ordered_map`.

    Torch's idle workers spin for milliseconds, which starves the search of cores; they also hang
    in a forked child, and make sums depend on their number.
    """
    if getattr(_caller, "threads", None):
        yield
        return
    setters = _thread_setters()
    _caller.threads = torch.get_num_threads()
    before = [swap(1) for swap in setters]
    try:
        yield
    finally:
        for swap, threads in reversed(list(zip(setters, before, strict=True))):
            swap(threads)
        _caller.threads = None


@cache
def _thread_setters() -> list[Callable[[int], int]]:
    """Return functions that set a library's number of threads, and return the number before.

    They affect the calling thread alone, unlike `torch.set_num_threads`.
    """
    libraries = [ctypes.CDLL(import_module("torch._C").__file__)]
    if not hasattr(libraries[0], "omp_set_num_threads"):
        # On Windows a library does not show the symbols of those that it links to. Microsoft's
        # OpenMP, which scikit-learn brings, is left alone: its setting is for the whole process.
        loaded = ThreadpoolController().select(internal_api=["openmp", "mkl"]).lib_controllers
        libraries += [found.dynlib for found in loaded if found.prefix != "vcomp"]
    setters: list[Callable[[int], int]] = []
    for library in libraries:
        if hasattr(library, "MKL_Set_Num_Threads_Local"):
            setters.append(library.MKL_Set_Num_Threads_Local)
        if hasattr(library, "omp_set_num_threads"):
            setters.append(partial(_swap_openmp_threads, library))
    return setters


def _swap_openmp_threads(library: ctypes.CDLL, threads: int) -> int:
    before: int = library.omp_get_max_threads()
    library.omp_set_num_threads(threads)
    return before


def ordered_map(task: Callable[[T], R], items: Sequence[T]) -> Iterator[R]:
    """Yield ``task(item)`` in order, on the threads of `own_threads`, a few items ahead at most."""
    threads = getattr(_caller, "threads", None) or 1
    if threads == 1 or len(items) <= 1:
        yield from map(task, items)
        return
    inference = torch.is_inference_mode_enabled()  # a mode of each thread

    def lent(item: T) -> R:
        with torch.inference_mode(inference):
            return task(item)

    pool = _pool(threads - 1, os.getpid())
    pending: deque[tuple[T, Future[R]]] = deque()
    try:
        for item in items:
            pending.append((item, pool.submit(lent, item)))
            if len(pending) > 2 * threads:
                yield _next_result(task, pending)
        while pending:
            yield _next_result(task, pending)
    finally:
        for _, future in pending:
            future.cancel()


def _next_result(task: Callable[[T], R], pending: deque[tuple[T, Future[R]]]) -> R:
    """Return the oldest result. Rather than wait for it, take over items that have not begun."""
    for place, (item, future) in enumerate(list(pending)):
        if pending[0][1].done():
            break
        if future.cancel():
            pending[place] = item, (finished := Future[R]())
            finished.set_result(task(item))
    return pending.popleft()[1].result()


@cache
def _pool(threads: int, process: int) -> ThreadPoolExecutor:
    """Return the pool of this `process`: a forked child inherits no running threads."""
    return ThreadPoolExecutor(threads, f"somatlas-{process}", _start_worker)


def _start_worker() -> None:
    torch.get_num_threads()  # torch configures a thread on first use, which would undo the rest
    for swap in _thread_setters():
        swap(1)


def require_memory(n_bytes: int, what: str, remedy: str) -> None:
    """Refuse work that cannot fit in memory, before any of it is allocated."""
    if n_bytes > 2**28 and n_bytes > (available := available_bytes()):
        raise TooLargeError(
            f"{what} needs about {n_bytes / 1e9:,.1f} GB of memory, and "
            f"{available / 1e9:,.1f} GB is available. {remedy}"
        )


class TooLargeError(MemoryError, ValueError):
    """The arguments ask for more memory than the machine, or the container, has."""
