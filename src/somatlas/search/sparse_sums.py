"""The per-neuron sums of sparse rows, added in order to one table."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor

from somatlas.data.sparse import row_numbers
from somatlas.data.sparse_chunk import SparseChunk
from somatlas.grid import Grid
from somatlas.search.contract import Matches, add_by_neuron, error_terms


def sparse_sums(
    grid: Grid, n_features: int, matched: Iterable[tuple[SparseChunk, Matches]], squares: bool
) -> list[Tensor]:
    """Return the fields of `NeuronSums`, and after them the `squares` about 0 if asked."""
    tables = np.zeros((1 + squares, grid.n_neurons * n_features))
    errors = torch.from_numpy(np.zeros((grid.n_neurons, 3)))
    for chunk, matches in matched:
        terms, weights = error_terms(grid, chunk, matches)
        best, matrix, rows = matches.best.clamp(min=0), chunk.matrix, row_numbers(chunk.matrix)
        errors += add_by_neuron(terms.mul_(weights[:, None]), best, grid.n_neurons)
        cells, powers = best.numpy()[rows] * n_features + matrix.indices, weights.numpy()[rows]
        for table in tables:
            powers = powers * matrix.data
            np.add.at(table, cells, powers)
    values, *others = (torch.from_numpy(table).view(-1, n_features) for table in tables)
    return [values, errors[:, :1].clone(), *errors.T.contiguous(), *others]
