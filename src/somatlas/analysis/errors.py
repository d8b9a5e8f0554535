"""How well a map fits rows."""

from __future__ import annotations

from functools import reduce
from typing import NamedTuple

import numpy as np
import torch
from scipy.sparse import csr_array
from scipy.sparse.csgraph import dijkstra
from torch import Tensor

from somatlas.analysis.maps import adjacency, neighbor_distances
from somatlas.data.rows import Chunk, Rows
from somatlas.grid import Floats, Indices
from somatlas.search.contract import Matches, Search, error_sums, mean_errors
from somatlas.search.sweep import chunk_size

_PATH_CELLS = 2**22


def map_errors(search: Search, rows: Rows, topographic: bool = True) -> tuple[float, float]:
    """Return the quantization error and, if asked for, the topographic error."""

    def measure(chunk: Chunk) -> Tensor:
        return error_sums(search.grid, chunk, search.match(chunk, second=topographic))

    return mean_errors(reduce(Tensor.add_, rows.map(measure, chunk_size(search, rows))))


def kaski_lagus_error(search: Search, rows: Rows) -> float:
    """Return the mean distance to the BMU plus the path from there to the second-best neuron."""

    def measure(chunk: Chunk) -> Pairs:
        return Pairs.of(search, chunk, search.match(chunk, second=True))

    return reduce(Pairs.merged, rows.map(measure, chunk_size(search, rows))).kaski_lagus(search)


class Pairs(NamedTuple):
    """Rows' `error_sums`, and their weight on each pair of a best and a second-best neuron."""

    sums: Tensor
    weights: csr_array

    @classmethod
    def of(cls, search: Search, chunk: Chunk, matches: Matches) -> Pairs:
        """Count the rows of a chunk."""
        paired = matches.second >= 0
        weights = torch.ones_like(matches.distances) if chunk.weights is None else chunk.weights
        mass, best, second = (t[paired].cpu().numpy() for t in (weights, *matches[:2]))
        table = csr_array((mass, (best, second)), (search.grid.n_neurons,) * 2)
        return cls(error_sums(search.grid, chunk, matches), table)

    def merged(self, other: Pairs) -> Pairs:
        """Return the counts of both."""
        return Pairs(self.sums + other.sums, self.weights + other.weights)

    def kaski_lagus(self, search: Search) -> float:
        """Return the rows' Kaski-Lagus error."""
        weight, distance, _ = self.sums.tolist()
        pairs = self.weights.tocoo()
        paths = float(path_lengths(search, *pairs.coords) @ pairs.data)
        return (distance + paths) / weight if weight else np.nan


def path_lengths(search: Search, sources: Indices, targets: Indices) -> Floats:
    """Return the shortest paths between neurons, stepping between adjacent prototypes."""
    adjacent, n_neurons = search.grid.adjacent, search.grid.n_neurons
    steps = neighbor_distances(search.distance, search.prototypes, adjacent).cpu().numpy()
    lengths = np.full(len(sources), np.inf)
    if search.distance.obeys_triangle_inequality:  # then no detour beats a single step
        pair, side = np.nonzero(adjacent[sources] == targets[:, None])
        lengths[pair] = steps[sources[pair], side]
    if not np.isinf(lengths).any():
        return lengths
    graph = adjacency(search.grid, steps)
    # Most paths are short, so look nearby first and widen the horizon for the rest.
    for horizon in (*(np.nanmedian(steps) * np.array([3, 10, 30])), np.inf):
        pending = np.flatnonzero(np.isinf(lengths))
        starts, place = np.unique(sources[pending], return_inverse=True)
        block = max(_PATH_CELLS // n_neurons, 1)
        for first in range(0, len(starts), block):
            reached = dijkstra(graph, indices=starts[first : first + block], limit=horizon)
            here = (place >= first) & (place < first + block)
            lengths[pending[here]] = reached[place[here] - first, targets[pending[here]]]
    return lengths
