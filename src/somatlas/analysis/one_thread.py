"""Keeping scikit-learn's work over neurons on the calling thread."""

from __future__ import annotations

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

from threadpoolctl import ThreadpoolController

from somatlas.resources import own_threads


class _BlasLimit:
    """BLAS has one setting for the whole process, so the last thread to leave restores it."""

    def __init__(self) -> None:
        self._lock, self._users = threading.Lock(), 0

    def __enter__(self) -> None:
        with self._lock:
            if not self._users:
                self._limit = _libraries().select(user_api="blas").limit(limits=1)
            self._users += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                self._limit.restore_original_limits()


_LIMITS: dict[int, _BlasLimit] = {}  # by process: a forked child may inherit a held lock


@contextmanager
def on_this_thread() -> Iterator[None]:
    """Use no other thread. The products are small, and idle BLAS workers spin between them."""
    with own_threads(), _libraries().select(user_api="openmp").limit(limits=1), one_blas_thread():
        yield


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Keep NumPy's products on the calling thread, so that results never depend on threads."""
    with _LIMITS.setdefault(os.getpid(), _BlasLimit()):
        yield


@cache
def _libraries() -> ThreadpoolController:
    return ThreadpoolController()
