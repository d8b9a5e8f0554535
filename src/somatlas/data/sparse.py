"""Sparse tables. A stored zero and an absent entry are both 0, and only a stored NaN is a gap."""

from __future__ import annotations

from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.sparse import csr_array
from torch import Tensor

NEEDS_DENSE = (
    "X is sparse, but this needs dense rows. SOM, SOMClustering and SOMClassifier take sparse "
    "ones, without `log`. Pass X.toarray() if it fits in memory."
)
_CHUNK_VALUES = 2**18
_DENSE_SPEED = 8  # how many cells of a dense row cost as much as one stored value


class SparseValues:
    """A sparse table that is indexed like an array. Only the rows asked for are made dense."""

    def __init__(self, matrix: Any) -> None:
        """Take any of SciPy's formats. A CSR matrix is neither copied nor changed."""
        self.matrix = csr_array(matrix)
        self.shape: tuple[int, int] = self.matrix.shape
        self.dtype: np.dtype[Any] = self.matrix.dtype

    @classmethod
    def of_tensor(cls, tensor: Tensor) -> SparseValues:
        """Take any of torch's sparse layouts."""
        cells = tensor.detach().cpu().to_sparse_coo().coalesce()
        if cells.dense_dim() or cells.ndim != 2:
            raise ValueError(
                f"A sparse X must have two sparse dimensions, got the shape {tuple(cells.shape)}."
            )
        values = cells.values().float() if cells.dtype.itemsize <= 2 else cells.values()
        return cls(csr_array((values.numpy(), tuple(cells.indices().numpy())), tuple(cells.shape)))

    def __len__(self) -> int:
        return self.shape[0]

    def __array__(self, *_: Any, **__: Any) -> NDArray[Any]:
        raise TypeError(NEEDS_DENSE)

    def __getitem__(self, index: Any) -> NDArray[Any]:
        if not isinstance(index, tuple):
            dense: NDArray[Any] = self.matrix[index].toarray()
            return dense
        column: NDArray[Any] = self._by_column[:, [index[1]]].toarray()[index[0], 0]
        return column

    def rows(self, index: Any) -> csr_array:
        """Return a float64 copy of some rows, with each cell stored at most once."""
        whole = self.matrix
        if isinstance(index, slice):  # SciPy's slices take several times as long
            start, stop, _ = index.indices(len(self))
            ends = whole.indptr[start : stop + 1]
            cells = slice(ends[0], ends[-1])
            parts = (
                whole.data[cells].astype(np.float64),
                whole.indices[cells].copy(),
                ends - ends[0],
            )
            part = csr_array(parts, (stop - start, self.shape[1]))
        else:
            part = whole[index].astype(np.float64, copy=False)
        part.sum_duplicates()
        return part

    def chunk_rows(self, largest: float) -> int | None:
        """Return rows for a chunk that stays sparse, or None if dense chunks serve better.

        They do for a table that is hardly sparse, or has gaps, or values beyond the `largest`.
        """
        per_row = self.matrix.nnz / max(len(self), 1)
        if _DENSE_SPEED * per_row > self.shape[1] or not self._largest <= largest:
            return None
        return max(int(_CHUNK_VALUES / (per_row + 16)), 1)

    @cached_property
    def _largest(self) -> float:
        values = self.matrix.data
        return float(np.maximum(-float(values.min(initial=0)), values.max(initial=0)))

    @cached_property
    def _by_column(self) -> Any:
        return self.matrix.tocsc()


def is_sparse_tensor(X: Any) -> bool:
    """Return whether `X` is a tensor of a sparse layout."""
    return isinstance(X, Tensor) and X.layout != torch.strided


def row_numbers(matrix: csr_array) -> NDArray[np.int64]:
    """Return the row of each stored value."""
    return np.arange(matrix.shape[0]).repeat(np.diff(matrix.indptr))
