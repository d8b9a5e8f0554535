"""The search of sparse rows on the CPU. Its work follows the stored values."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from torch import Tensor

from somatlas.data.rows import Chunk, spans
from somatlas.data.sparse_chunk import SparseChunk
from somatlas.distances import Distance
from somatlas.grid import Floats, Grid
from somatlas.resources import ordered_map
from somatlas.search.contract import Matches
from somatlas.search.cpu import sparse_kernel
from somatlas.search.shortlist import ShortlistSearch

_FEATURES_A_ROW = 500  # with fewer rows than this allows, transposing costs more than it saves
_BLOCK_CELLS = 2**18


class SparseSearch(ShortlistSearch):
    """Serves the `SPARSE_FORMS`. Dense chunks go to the torch search."""

    takes_sparse = True

    def __init__(self, grid: Grid, distance: Distance, prototypes: Tensor, n_rows: int) -> None:
        super().__init__(grid, distance, prototypes, n_rows)
        points, gain = np.ascontiguousarray(prototypes.numpy()), distance.gain.numpy()
        n_neurons, n_features = points.shape
        screens = n_rows * _FEATURES_A_ROW >= n_features
        self._table = np.empty((n_features if screens else 0, n_neurons), np.float32)

        def lay_out(span: slice) -> Floats:
            norms = np.zeros(n_neurons)
            sparse_kernel.add_norms(points, gain, span.start, span.stop, norms)
            if screens:
                sparse_kernel.transpose(points, gain, span.start, span.stop, self._table)
            return norms

        norms = sum(ordered_map(lay_out, spans(n_features, max(_BLOCK_CELLS // n_neurons, 64))))
        self._codebook = points, norms, gain

    def match(self, chunk: Chunk, second: bool = False) -> Matches:
        """Return the best neuron of each row, and the `second` best if asked."""
        if not isinstance(chunk, SparseChunk):
            return super().match(chunk, second)
        count = len(self.prototypes)
        neurons, least = np.full((2, chunk.length), -1), np.empty(chunk.length)
        scratch = np.empty(count, np.float32), np.empty((2, count)), np.empty(count, np.int64)
        sparse_kernel.match(
            *self._job(chunk), self._table, *scratch, neurons[: min(1 + second, count)], least
        )
        neurons[:, chunk.lost] = -1
        distances = self.distance.finish(
            torch.from_numpy(least), chunk.coverage(self.distance.scaling)
        )
        return Matches(torch.from_numpy(neurons[0]), torch.from_numpy(neurons[1]), distances)

    def costs_of(self, chunk: Chunk, neurons: Tensor | None = None) -> Tensor:
        """Return each row's exact cost for its `neurons` (default: all)."""
        if not isinstance(chunk, SparseChunk):
            return super().costs_of(chunk, neurons)
        count = len(self.prototypes)
        chosen = (
            np.tile(np.arange(count), (chunk.length, 1))
            if neurons is None
            else neurons.numpy() % count
        )
        costs = np.empty(chosen.shape)
        sparse_kernel.exact_costs(*self._job(chunk), np.ascontiguousarray(chosen), costs)
        return torch.from_numpy(costs)

    def _job(self, chunk: SparseChunk) -> tuple[Any, ...]:
        matrix = chunk.matrix
        places = (part.astype(np.int64, copy=False) for part in (matrix.indptr, matrix.indices))
        return int(self.distance.form or 0), *places, matrix.data, *self._codebook
