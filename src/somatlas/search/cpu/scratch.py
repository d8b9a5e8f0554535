"""Each thread's working memory for the compiled search, which the next epoch can use again."""

from __future__ import annotations

import threading
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from somatlas.data.devices import CPU
from somatlas.search.cpu.emitter import LANES
from somatlas.search.cpu.lanes_kernel import VECTORS
from somatlas.search.cpu.match_kernel import Scratch
from somatlas.search.cpu.simd import ROWS, TILES, WORD

_thread = threading.local()


def match_scratch(n_neurons: int, n_features: int) -> Scratch:
    """Return what `match_kernel` needs. The features fill whole vectors."""
    scratch: Scratch | None = getattr(_thread, "scratch", None)
    if not scratch or len(scratch.costs) < n_neurons or scratch.rows.shape[1] != n_features:
        scratch = _thread.scratch = _new_scratch(max(n_neurons, 1024), n_features)
    return scratch


def lanes_scratch(n_features: int) -> tuple[NDArray[Any], NDArray[Any]]:
    """Return what `lanes_kernel` needs."""
    shape = VECTORS, n_features + 1, LANES
    if (kept := getattr(_thread, "lanes", None)) is None or kept[0].shape != shape:
        kept = _thread.lanes = aligned(*shape), np.empty((2, VECTORS * LANES), np.int32)
    return kept


def _new_scratch(n_neurons: int, n_features: int) -> Scratch:
    slots = n_neurons // LANES + ROWS + 2 * TILES
    return Scratch(
        rows=aligned(ROWS, 2 * n_features).view(np.float64),
        group=aligned(4, ROWS, n_features),
        notes=np.empty((4, ROWS)),
        scores=aligned(ROWS, LANES + round_up(slots * LANES, WORD)),
        coarse=aligned(ROWS, LANES + round_up(slots, WORD)),
        every=np.arange(slots),
        tiles=np.empty(slots, np.int64),
        words=np.empty((2, slots), np.int64),
        candidates=np.empty(n_neurons + 1, np.int64),
        costs=np.empty(n_neurons),
    )


def aligned(*shape: int) -> NDArray[np.float32]:
    """Return empty memory that starts on a cache line, which NumPy does not promise."""
    return torch.empty(shape, dtype=torch.float32, device=CPU).numpy()


def round_up(count: int, multiple: int) -> int:
    """Return the least `multiple` that holds `count`."""
    return -(-count // multiple) * multiple
