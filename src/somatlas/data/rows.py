"""The source of chunks: a table read a bounded piece at a time."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.utils.dlpack import from_dlpack

from somatlas.data.table import Table
from somatlas.grid import Floats, Indices
from somatlas.resources import ordered_map

R = TypeVar("R")

CPU = torch.device("cpu")
LARGEST_VALUE = 1e150  # squares must not overflow
CHUNK_CELLS = 2**18  # a chunk and a few temporaries of its size stay in cache
_RESIDENT_BYTES = 2**27


class Chunk(NamedTuple):
    """Consecutive rows of a `Rows`, as a contiguous float32 or float64 tensor."""

    span: slice
    values: Tensor
    weights: Tensor | None
    gaps: bool  # False promises that there is no NaN

    def prepared(self, prepare: Callable[[Tensor], Tensor] | None) -> Chunk:
        """Return the chunk after `prepare`, which may turn whole rows into NaN."""
        if prepare is None:
            return self
        values = prepare(self.values)
        return self._replace(values=values, gaps=self.gaps or bool(values[:, 0].isnan().any()))


@dataclass(frozen=True)
class Rows:
    """The rows of a table, or a selection of them, as training and queries read them."""

    table: Table
    device: torch.device
    weights: Floats | None = None  # one for each selected row
    prepare: Callable[[Tensor], Tensor] | None = None
    gaps: bool | None = None  # None until surveyed: each chunk is then checked as it is read
    selection: Indices | None = None

    def __len__(self) -> int:
        return len(self.table.values if self.selection is None else self.selection)

    @property
    def n_features(self) -> int:
        """The number of columns."""
        return self.table.values.shape[1]

    @cached_property
    def n_active(self) -> int:
        """The number of rows of positive weight."""
        return len(self) if self.weights is None else int(np.count_nonzero(self.weights))

    @cached_property
    def n_counted(self) -> int:
        """The number of rows that these stand for: whole weights count as repeats."""
        if self.weights is None or (self.weights % 1).any():
            return self.n_active
        return int(self.weights.sum())

    def read(self, span: slice) -> Chunk:
        """Return the rows in `span`."""
        values = self._fetch(span if self.selection is None else self.selection[span])
        gaps = self._inspect(values, span) if self.gaps is None else self.gaps
        weights = None if self.weights is None else as_tensor(self.weights[span], self.device)
        return Chunk(span, values, weights, gaps).prepared(self.prepare)

    def spans(self, size: int) -> list[slice]:
        """Cut the rows into spans of `size`."""
        return [slice(start, min(start + size, len(self))) for start in range(0, len(self), size)]

    def map(self, task: Callable[[Chunk], R], size: int | None = None) -> Iterator[R]:
        """Yield ``task(chunk)`` for every chunk of `size` rows, in order."""
        spans = self.spans(size or max(CHUNK_CELLS // self.n_features, 1))
        each = ordered_map if self.device == CPU else map
        return each(lambda span: task(self.read(span)), spans)

    def gather(
        self,
        task: Callable[[Chunk], Tensor],
        shape: tuple[int, ...] = (),
        dtype: torch.dtype = torch.float64,
        size: int | None = None,
    ) -> Tensor:
        """Return ``task(chunk)`` for all rows as one tensor, with `shape` for each row."""
        if size is not None and len(self) <= size:
            return task(self.read(slice(0, len(self))))
        result = torch.empty((len(self), *shape), dtype=dtype, device=self.device)

        def store(chunk: Chunk) -> None:
            result[chunk.span] = task(chunk)

        for _ in self.map(store, size):
            pass
        return result

    def active(self, rng: np.random.Generator | None = None) -> Rows:
        """Return the rows of positive weight, shuffled if there is an `rng`."""
        if self.weights is None:
            return self if rng is None else self._select(rng.permutation(len(self)), None)
        index = np.flatnonzero(self.weights)
        if rng is not None:
            index = index[rng.permutation(len(index))]
        return self._select(index, self.weights[index])

    def sample(self, count: int, rng: np.random.Generator) -> Rows:
        """Return `count` rows drawn evenly from all of them, or all if there are no more.

        One row is drawn from each of `count` stretches of equal weight, so neither sorted nor
        periodic data can bias the sample.
        """
        if count >= self.n_counted:
            return self
        marks = np.arange(count) + rng.random(count)
        if self.weights is None:
            index = (marks * (len(self) / count)).astype(np.int64)
        else:
            cumulative = self._cumulative_weight
            index = cumulative.searchsorted(marks * (cumulative[-1] / count), side="right")
        return self._select(np.minimum(index, len(self) - 1), None)

    def raw(self) -> Rows:
        """Return the rows as the user gave them, not prepared for the metric."""
        return self if self.prepare is None else replace(self, prepare=None)

    def resident(self) -> Rows:
        """Convert the rows once, not on every pass, if they need that and the copy is small."""
        values, dtype = self.table.values, _working_dtype(self.table.values)
        ready = isinstance(values, Tensor) or (
            values.flags.c_contiguous and values.dtype in (np.float32, np.float64)
        )
        if ready or len(values) * self.n_features * dtype.itemsize > _RESIDENT_BYTES:
            return self
        whole = Rows(self.table, CPU, gaps=False)
        copy = whole.gather(lambda chunk: chunk.values, (self.n_features,), dtype)
        return replace(self, table=replace(self.table, values=copy.numpy()))

    @cached_property
    def _cumulative_weight(self) -> Floats:
        assert self.weights is not None
        return self.weights.cumsum()

    def _select(self, index: Indices, weights: Floats | None) -> Rows:
        index = index if self.selection is None else self.selection[index]
        return Rows(self.table, self.device, weights, self.prepare, self.gaps, index)

    def _fetch(self, index: slice | Indices) -> Tensor:
        values = self.table.values
        if isinstance(values, Tensor):
            return values[index].to(self.device).to(_working_dtype(values)).contiguous()
        if not isinstance(index, slice) and values.flags.c_contiguous:
            part = values.take(index, axis=0)  # several times faster than indexing
        else:
            part = values[index]
        dtype = np.float32 if _working_dtype(values) == torch.float32 else np.float64
        return as_tensor(np.ascontiguousarray(part, dtype=dtype), self.device)

    def _inspect(self, values: Tensor, span: slice) -> bool:
        """Refuse infinity, and return whether any value is missing."""
        if values.dtype == torch.float32 and math.isfinite(values.sum().item()):
            return False
        low, high = (bound.item() for bound in values.aminmax())
        gaps = low != low
        if gaps:
            present = values.nan_to_num(0.0, torch.inf, -torch.inf)
            low, high = (bound.item() for bound in present.aminmax())
        if max(-low, high) > LARGEST_VALUE:
            row, column = (values.double().abs() > LARGEST_VALUE).nonzero()[0].tolist()
            raise ValueError(
                f"X contains infinity or a value too large (above {LARGEST_VALUE:.0e}): "
                f"{values[row, column].item()} in row {span.start + row}, "
                f"{self.table.column_name(column)}. Replace it with NaN to mark it as missing."
            )
        return gaps


def as_tensor(array: NDArray[Any], device: torch.device) -> Tensor:
    """Return `array` on `device`, sharing its memory on the CPU. The result is only to be read."""
    if min(array.strides) < 0:  # torch has no reversed views, even of a single row
        array = array.copy()
    tensor = torch.from_numpy(array) if array.flags.writeable else from_dlpack(array)
    return tensor if device == CPU else tensor.to(device)


def _working_dtype(values: NDArray[Any] | Tensor) -> torch.dtype:
    """Return float32 where it holds the values exactly, and otherwise float64."""
    if isinstance(values, Tensor):
        narrow = values.dtype == torch.float32 or values.dtype.itemsize <= 2
    else:
        narrow = values.dtype == np.float32 or values.dtype.itemsize <= 2
    return torch.float32 if narrow else torch.float64
