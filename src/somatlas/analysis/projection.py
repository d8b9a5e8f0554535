"""Rows as the map sees them: their positions, prototypes and distances."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor

from somatlas.analysis.maps import neighbor_distances
from somatlas.data.devices import as_tensor, scratch_cells
from somatlas.data.rows import Chunk, Rows
from somatlas.data.sparse_chunk import SparseChunk
from somatlas.resources import require_memory
from somatlas.search.contract import Matches, Search
from somatlas.search.sweep import chunk_size, dense_chunk_size, per_row

_CELL_MARGIN = 0.49  # of the step to a neighbour: just inside the cell, never on its border


def look_up(table: Tensor, labels: Tensor) -> Tensor:
    """Return the row of a per-neuron `table` for each label, and NaN for -1."""
    return table[labels].masked_fill_((labels < 0)[:, None], torch.nan)


def bmu_distances(search: Search, rows: Rows) -> Tensor:
    """Return each row's distance to its BMU."""
    return per_row(search, rows, lambda chunk, matches: _distances(search, chunk, matches.best))


def distances_to(search: Search, rows: Rows, labels: Tensor) -> Tensor:
    """Return each row's distance to its neuron in `labels`, without a search."""
    return rows.gather(
        lambda chunk: _distances(search, chunk, labels[chunk.span]), size=chunk_size(search, rows)
    )


def _distances(search: Search, chunk: Chunk, neurons: Tensor) -> Tensor:
    """Measure afresh, to be the same to the last bit whichever search found the `neurons`."""
    distance, costs = (
        search.distance,
        search.costs_of(chunk, neurons[:, None])[:, 0],
    )
    return distance.finish(costs, chunk.coverage(distance.scaling))


def all_distances(search: Search, rows: Rows) -> Tensor:
    """Return the distance from every row to every neuron."""
    distance, prototypes = search.distance, search.prototypes
    n_neurons = len(prototypes)
    require_memory(
        8 * len(rows) * n_neurons,
        f"A table of distances from {len(rows):,} rows to {n_neurons:,} neurons",
        "Pass fewer rows at a time, or use bmu_distances.",
    )

    def measure(chunk: Chunk) -> Tensor:
        return distance.finish(search.costs_of(chunk), _coverage(search, chunk))

    size = min(max(scratch_cells(rows.device) // n_neurons, 1), chunk_size(search, rows))
    return rows.gather(measure, (n_neurons,), size=size)


def _coverage(search: Search, chunk: Chunk) -> Tensor | None:
    coverage = chunk.coverage(search.distance.scaling)
    return None if coverage is None else coverage[:, None]


def rebuild(search: Search, values: Tensor, best: Tensor) -> Tensor:
    """Return the prototypes `best` in the user's units, as stand-ins for the rows `values`."""
    return search.distance.restore_codebook(look_up(search.prototypes, best), values)


def reconstruct(search: Search, rows: Rows, gaps_only: bool) -> Tensor:
    """Return each row's prototype in the user's units, for all its features or its gaps."""

    def task(chunk: Chunk) -> Tensor:
        values = chunk.values
        if gaps_only and not chunk.gaps:
            return values.to(torch.float64, copy=True)
        prototypes = rebuild(search, values, search.match(chunk.prepared(rows.prepare)).best)
        return torch.where(values.isnan(), prototypes, values) if gaps_only else prototypes

    what = f"A dense table of {len(rows):,} x {rows.n_features:,}"
    require_memory(8 * len(rows) * rows.n_features, what, "Pass fewer rows at a time.")
    return rows.raw().gather(task, (rows.n_features,), size=dense_chunk_size(search, rows))


def embed(search: Search, rows: Rows) -> Tensor:
    """Return a position for each row inside its BMU's cell.

    The row is projected onto the line from its prototype to each neighbour's, which noise at
    right angles to the map does not affect. The position is the planar offset that best agrees
    with those projections, shortened where it would leave the cell.
    """
    grid, distance, prototypes = search.grid, search.distance, search.prototypes
    directions, around = grid.compass()
    # An offset o goes the share o @ normals[j] of the way to neighbour j.
    normals = directions / np.square(directions).sum(axis=1, keepdims=True)
    patterns, pattern = np.unique((around >= 0) @ 2 ** np.arange(len(normals)), return_inverse=True)
    present = patterns[:, None] >> np.arange(len(normals)) & 1
    solvers = np.linalg.pinv(present[..., None] * normals)
    sides, solver, kind, neighbors, positions = (
        as_tensor(table, rows.device)
        for table in (normals, solvers, pattern, around, grid.positions)
    )
    whole_spans = neighbor_distances(distance, prototypes, around)

    def place(chunk: Chunk, matches: Matches) -> Tensor:
        best, coverage = matches.best, _coverage(search, chunk)
        far = distance.finish(search.costs_of(chunk, neighbors[best]), coverage)
        spans = whole_spans[best]
        if chunk.gaps and not isinstance(chunk, SparseChunk):
            own = distance.normalize(prototypes[best].masked_fill_(chunk.values.isnan(), torch.nan))
            partial = distance.finish(search.costs(own, True, neighbors[best]), coverage)
            spans = partial.masked_fill_(spans.isnan(), torch.nan)
        near, far, spans = (distance.as_length(d) ** 2 for d in (matches.distances, far, spans))
        shares = 0.5 + (near[:, None] - far) / (2 * spans)
        shares = shares.nan_to_num_(0.0, 0.0, 0.0).clamp_(-0.5, 0.5)
        offsets = (solver[kind[best]] * shares[:, None]).sum(dim=2)
        overshoot = (offsets @ sides.T).amax(dim=1, keepdim=True) / _CELL_MARGIN
        return look_up(positions, best) + offsets / overshoot.clamp_(min=1)

    return per_row(search, rows, place, (2,))
