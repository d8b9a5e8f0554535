"""How well a map fits rows."""

from __future__ import annotations

from functools import reduce
from typing import NamedTuple

import numpy as np
import torch
from scipy.sparse import csr_array
from scipy.sparse.csgraph import dijkstra
from torch import Tensor

from somatlas import compilation
from somatlas.analysis.maps import adjacency, neighbor_distances
from somatlas.data.rows import Chunk, Rows
from somatlas.grid import Floats, Grid, Indices, snake
from somatlas.resources import ordered_map
from somatlas.search.contract import Matches, Search, error_sums, mean_errors
from somatlas.search.sweep import chunk_size

_PATH_CELLS, _PATH_TASKS = 2**22, 8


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
    if not len(pending := np.flatnonzero(np.isinf(lengths))):
        return lengths
    if compilation.PATHS.use_for(len(np.unique(sources[pending])) * n_neurons * 5e-8):
        lengths[pending] = _compiled_paths(search.grid, steps, sources[pending], targets[pending])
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


def _compiled_paths(grid: Grid, steps: Floats, sources: Indices, targets: Indices) -> Floats:
    from somatlas.analysis.paths_kernel import SOURCES, shortest_paths

    patches, n_neurons = snake(grid.shape, 4), grid.n_neurons
    starts, place = np.unique(patches.argsort()[sources], return_inverse=True)
    order, lengths = place.argsort(), np.empty(len(sources))
    blocks = np.split(order, place[order].searchsorted(range(SOURCES, len(starts), SOURCES)))

    def measure(first: int) -> None:
        scratch = np.full((n_neurons, SOURCES), np.inf), np.zeros(n_neurons, np.uint8)
        lists, vectors = np.empty((2, n_neurons), np.int64), np.empty((2, SOURCES))
        for number in range(first, len(blocks), _PATH_TASKS):
            pairs, own = blocks[number], patches[starts[number * SOURCES :][:SOURCES]]
            ends, found = (
                (place[pairs] % SOURCES, targets[pairs].astype(np.int64)),
                np.empty(len(pairs)),
            )
            shortest_paths(grid.adjacent, steps, own, *ends, *scratch, lists, vectors, found)
            lengths[pairs] = found

    for _ in ordered_map(measure, range(min(_PATH_TASKS, len(blocks)))):
        pass
    return lengths
