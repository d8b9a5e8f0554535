"""A chunk of rows that stays sparse for the tasks that know how to use it."""

from __future__ import annotations

from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.sparse import csr_array
from torch import Tensor

from somatlas.data.rows import Chunk, Transform
from somatlas.data.sparse import row_numbers
from somatlas.distances import Distance, Scaling


class SparseChunk(Chunk):
    """Rows without gaps, as a `matrix`. Reading `values` makes them dense, so any task takes them.

    A row that has no direction is empty and `lost`. In `values` it is NaN.
    """

    matrix: csr_array
    lost: NDArray[np.bool_]

    @classmethod
    def of(
        cls, span: slice, matrix: csr_array, weights: Tensor | None, lost: Any = None
    ) -> SparseChunk:
        """Return the chunk of these rows."""
        lost = np.zeros(matrix.shape[0], bool) if lost is None else lost
        chunk = cls(span, torch.empty(0, device="cpu"), weights, bool(lost.any()))
        chunk.matrix, chunk.lost = matrix, lost
        return chunk

    @cached_property
    def values(self) -> Tensor:
        """The rows as a dense tensor."""
        dense = self.matrix.toarray()
        dense[self.lost] = np.nan
        return torch.from_numpy(dense)

    @property
    def length(self) -> int:
        """The number of rows."""
        return len(self.lost)

    def to_numpy(self, columns: Any) -> NDArray[Any]:
        """Return some `columns` as an array."""
        dense: NDArray[Any] = self.matrix[:, columns].toarray()
        dense[self.lost] = np.nan
        return dense

    def row_weights(self) -> NDArray[np.float64]:
        """Return each row's weight, which is 0 for a lost one."""
        return np.where(self.lost, 0.0, 1.0 if self.weights is None else self.weights.numpy())

    def coverage(self, scaling: Scaling) -> Tensor | None:
        """Return 0 for a lost row and 1 for any other; None if none is lost."""
        return torch.from_numpy(1.0 - self.lost) if self.gaps else None

    def cells_outside(self, low: Tensor, high: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the row, the column and the value of each cell outside a range."""
        (lows, highs), matrix = (low.numpy(), high.numpy()), self.matrix
        zero_is_outside, columns = (lows > 0) | (highs < 0), matrix.indices
        found = ((matrix.data < lows[columns]) | (matrix.data > highs[columns])) & ~zero_is_outside[
            columns
        ]
        cells = [(row_numbers(matrix)[found], columns[found], matrix.data[found])]
        if len(full := np.flatnonzero(zero_is_outside)):  # such columns are dense anyway
            dense = matrix[:, full].toarray()
            row, place = np.nonzero((dense < lows[full]) | (dense > highs[full]))
            cells.append((row, full[place], dense[row, place]))
        rows, places, values = (
            torch.from_numpy(np.concatenate(part)) for part in zip(*cells, strict=True)
        )
        return rows, places.long(), values

    def prepared(self, prepare: Transform | None) -> Chunk:
        """Return the chunk after `prepare`; a dense one, unless that keeps the zeros."""
        if prepare is None:
            return self
        if not (isinstance(prepare, Directions) and prepare.keeps_zeros):
            return self.dense().prepared(prepare)
        matrix, rows = self.matrix, row_numbers(self.matrix)
        scaled = matrix.data * prepare.distance.gain.numpy()[matrix.indices]
        lengths = np.sqrt(np.bincount(rows, scaled * scaled, self.length))
        factors = np.divide(1, lengths, out=np.zeros(self.length), where=lengths > 0)
        unit = csr_array((matrix.data * factors[rows], matrix.indices, matrix.indptr), matrix.shape)
        return SparseChunk.of(self.span, unit, self.weights, lengths == 0)

    def dense(self, **fields: Any) -> Chunk:
        """Return an ordinary chunk of the same rows, with any other `fields`."""
        return Chunk(self.span, self.values, self.weights, self.gaps)._replace(**fields)

    _replace = dense  # type: ignore[assignment]


class Directions:
    """Prepares rows for a directional distance."""

    def __init__(self, distance: Distance) -> None:
        self.distance = distance

    def __call__(self, rows: Tensor) -> Tensor:
        """Return the prepared rows."""
        return self.distance.prepare_rows(rows)

    @cached_property
    def keeps_zeros(self) -> bool:
        """Whether that only brings a row to unit length, with no centring."""
        probe = torch.zeros_like(self.distance.gain)[None]
        probe[0, self.distance.gain.argmax()] = 1
        return int(self(probe).count_nonzero()) == 1 and not self.distance.scaling.origin.any()
