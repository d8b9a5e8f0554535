"""Finding a query's like among past rows, through the map."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import torch

from somatlas.analysis.maps import group_order, hits
from somatlas.data.devices import CHUNK_CELLS, scratch_cells
from somatlas.data.parameters import Parameters
from somatlas.data.rows import Chunk
from somatlas.data.table import Table
from somatlas.data.targets import as_array
from somatlas.fitted_map import FittedMap
from somatlas.grid import Indices
from somatlas.resources import require_memory
from somatlas.search.contract import Search

MODES = ("bmu_only", "bmu_neighborhood", "bmu_neighborhood_knn")

_SHARED_FROM = 2**25  # row numbers, 256 MB
_BATCH = 2**20  # row numbers that are looked up at once
_FEWER_ROWS = (
    'Pass fewer queries at a time, or retrieve less: retrieval_mode="bmu_only", a lower '
    "min_samples, or labels= of a history without its repeated rows."
)


class RowIndex(NamedTuple):
    """The rows of each neuron. The last of `starts` and `counts` serves neuron -1, and is empty."""

    order: Indices
    starts: Indices
    counts: Indices

    @classmethod
    def of(cls, labels: Indices, n_neurons: int) -> RowIndex:
        """Index rows by their `labels`; those labelled -1 are never retrieved."""
        counts = np.append(hits(labels, n_neurons), 0)
        starts = counts.cumsum() - counts + (len(labels) - counts.sum())
        return cls(group_order(labels, n_neurons), starts, counts)

    def latest(self, most: int) -> RowIndex:
        """Return the index of each neuron's last `most` rows."""
        counts = np.minimum(self.counts, most)
        return RowIndex(self.order, self.starts + (self.counts - counts), counts)

    def rows_of(self, neurons: Indices) -> tuple[Indices, Indices]:
        """Return the rows of each line of `neurons`, end to end, and how many each line has."""
        counts = self.counts[neurons]
        sizes = counts.ravel()
        ends = sizes.cumsum()
        places = (self.starts[neurons].ravel() - (ends - sizes)).repeat(sizes)
        places += np.arange(len(places))
        return self.order[places], counts.sum(axis=1)


class LazyRowIndex:
    """Keeps the index of a map's training rows from its first use on. It is never pickled."""

    _kept: tuple[Indices, RowIndex] | None = None

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return LazyRowIndex, ()

    def of(self, fitted: FittedMap, labels: Any) -> RowIndex:
        """Return the index of the user's `labels`, or by default that of the training rows."""
        n_neurons = fitted.grid.n_neurons
        if labels is not None:
            labels = as_array(labels)
            whole = labels.ndim == 1 and labels.dtype.kind in "iu"
            if not whole or labels.min(initial=0) < -1 or labels.max(initial=0) >= n_neurons:
                raise ValueError(
                    "labels must be this map's neuron for each row: som.predict(history)."
                )
            return RowIndex.of(labels.astype(np.int64, copy=False), n_neurons)
        if not len(fitted.labels):
            raise ValueError("This map has seen no rows. Pass labels=som.predict(history).")
        labels = fitted.ordered_labels("row numbers", "Pass labels=som.predict(history)")
        if self._kept is None or self._kept[0] is not labels:
            self._kept = labels, RowIndex.of(labels, n_neurons)
        return self._kept[1]


def collect_samples(
    fitted: FittedMap,
    queries: Table,
    past: LazyRowIndex,
    labels: Any,
    mode: str,
    order: int,
    min_samples: int,
) -> list[Any]:
    """Return the numbers of the past rows that each query retrieves."""
    read = Parameters(retrieval_mode=mode, neighborhood_order=order, min_samples=min_samples)
    order, min_samples = read.whole("neighborhood_order", 0), read.whole("min_samples", 0)
    if read.choice("retrieval_mode", MODES) != "bmu_neighborhood_knn":
        order, min_samples = 0 if mode == "bmu_only" else order, 0
    index = past.of(fitted, labels)
    size = query_chunk_size(order, min_samples, fitted.grid.n_neurons)
    with fitted.searching(queries) as (search, rows):
        lines = rows.map(lambda c: retrieve_neurons(search, c, index, order, min_samples), size)
        return _collect_rows(index, lines, queries)


def retrieve_neurons(
    search: Search, chunk: Chunk, index: RowIndex, order: int, min_samples: int | Indices
) -> Indices:
    """Return a line of neurons for each query, padded with -1.

    A line holds the BMU, its neighbourhood of that `order`, and then further neurons, nearest
    prototype first, until their rows number `min_samples`.
    """
    grid, best = search.grid, search.match(chunk).best.cpu().numpy()
    around = grid.adjacent[best] if order == 1 else grid.neighbors(order, of=best)
    neurons = np.concatenate([best[:, None], around], axis=1)
    neurons[best < 0] = -1
    lacking = min_samples - index.counts[neurons].sum(axis=1)
    short = np.flatnonzero((lacking > 0) & (best >= 0))
    if not len(short):
        return neurons
    occupied = np.flatnonzero(index.counts)
    width = min(int(lacking.max()), len(occupied))  # an occupied neuron brings a row at least
    further = np.full((len(best), width), -1)
    step = max(scratch_cells(chunk.values.device) // grid.n_neurons, 1)
    for part in np.split(short, range(step, len(short), step)):
        costs = search.costs(chunk.values[torch.from_numpy(part)], chunk.gaps).cpu().numpy()
        taken = np.where(neurons[part] < 0, best[part, None], neurons[part])
        np.put_along_axis(costs, taken, np.inf, axis=1)
        nearest = occupied[costs[:, occupied].argsort(axis=1, kind="stable")[:, :width]]
        sizes = index.counts[nearest]
        needed = sizes.cumsum(axis=1) - sizes < lacking[part, None]
        new = np.take_along_axis(costs, nearest, axis=1) < np.inf
        further[part] = np.where(needed & new, nearest, -1)
    return np.concatenate([neurons, further], axis=1)


def _collect_rows(index: RowIndex, blocks: Iterable[Indices], queries: Table) -> list[Any]:
    """Return the row numbers of each line of neurons in `blocks`, in the kind of the `queries`."""
    kept, n_bytes = [], 0
    for neurons in blocks:
        kept.append((neurons, index.counts[neurons].sum(axis=1)))
        n_bytes += neurons.nbytes
        require_memory(n_bytes, "Listing the neurons of these queries", _FEWER_ROWS)
    total = sum(int(sizes.sum()) for _, sizes in kept)
    # Only what cannot be changed is safe to share, and a tensor cannot be made read-only.
    if total > _SHARED_FROM and not isinstance(queries.source, torch.Tensor):
        return _shared_rows(index, (line for neurons, _ in kept for line in neurons))
    _require_room(total)
    found: list[Any] = []
    for neurons, sizes in kept:
        cuts = np.flatnonzero(np.diff(sizes.cumsum() // _BATCH)) + 1
        for batch in np.split(neurons, cuts):
            rows, counts = index.rows_of(batch)
            flat = queries.result(torch.from_numpy(rows))
            found += (flat[start:stop] for start, stop in pairwise([0, *counts.cumsum().tolist()]))
    return found


def _shared_rows(index: RowIndex, lines: Iterable[Indices]) -> list[Indices]:
    """Return the rows of each line of neurons, as one read-only array for all equal lines."""
    places: dict[bytes, int] = {}
    keys = (line[index.counts[line] > 0].astype(np.int64).tobytes() for line in lines)
    chosen = [places.setdefault(key, len(places)) for key in keys]
    distinct = [np.frombuffer(key, np.int64) for key in places]
    _require_room(sum(int(index.counts[line].sum()) for line in distinct))
    found = [index.rows_of(line[None])[0] for line in distinct]
    for rows in found:
        rows.flags.writeable = False
    return [found[place].view() for place in chosen]  # NumPy will not make such a view writeable


def _require_room(n_rows: int) -> None:
    require_memory(8 * (n_rows + 3 * _BATCH), f"Retrieving {n_rows:,} row numbers", _FEWER_ROWS)


def query_chunk_size(order: int, min_samples: int, n_neurons: int) -> int:
    """Return how many queries keep `retrieve_neurons` within a bounded block."""
    return max(CHUNK_CELLS // min((2 * order + 1) ** 2 + min_samples, 2 * n_neurons), 1)
