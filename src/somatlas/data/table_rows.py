"""The rows of a table that is at hand, read a bounded piece at a time."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from somatlas.data.devices import CPU, as_tensor, spare_bytes
from somatlas.data.encoding import Features
from somatlas.data.rows import Chunk, Count, ErrorBars, Rows, Shape, Transform
from somatlas.data.sparse import SparseValues
from somatlas.data.sparse_chunk import Directions, SparseChunk
from somatlas.data.table import Table, working_dtype
from somatlas.grid import Floats, Indices

LARGEST_VALUE = 1e150  # squares must not overflow


@dataclass(frozen=True)
class TableRows(Rows):
    """The rows of a table, or a selection of them. They are their own one `Block`."""

    table: Table
    device: torch.device
    weights: Floats | None = None  # one for each selected row
    prepare: Transform | None = None
    gaps: bool | None = None
    hide: Transform | None = None
    selection: Indices | None = None
    start: int = 0  # the first row's number, in a block of a stream
    errors: ErrorBars | None = None
    amounts_for: str | None = None

    def __len__(self) -> int:
        return len(self.table.values if self.selection is None else self.selection)

    @cached_property
    def count(self) -> Count:
        return Count.of(len(self), self.weights)

    @cached_property
    def sparse_chunk(self) -> int | None:
        values, prepare = self.table.values, self.prepare
        if not isinstance(values, SparseValues) or self.device != CPU:
            return None
        changes_cells = self.hide or self.errors or self.amounts_for
        if changes_cells or (isinstance(prepare, Directions) and not prepare.keeps_zeros):
            return None
        return values.chunk_rows(LARGEST_VALUE)

    def blocks(self) -> Iterator[TableRows]:
        yield self

    def changed(self, **fields: Any) -> Self:
        return replace(self, **fields)

    def without(self, lost: Indices, weigh: Callable[[Rows], Floats | None]) -> TableRows:
        weights = np.ones(len(self)) if self.weights is None else self.weights.copy()
        weights[lost - self.start] = 0
        return replace(self, weights=weights)

    def at(self, places: Floats) -> TableRows:
        if self.weights is None:
            index = places.astype(np.int64)
        else:
            index = self._cumulative_weight.searchsorted(places, side="right")
        return self._select(np.minimum(index, len(self) - 1), None)

    def resident(self) -> TableRows:
        """Convert or upload the rows once, not on every pass, if there is room for the copy."""
        values, dtype = self.table.values, working_dtype(self.table.values)
        if isinstance(values, SparseValues):
            return self._in_order(values)
        if isinstance(values, Tensor):
            ready = values.device == self.device
        elif isinstance(values, Features):
            ready = False
        else:
            plain = values.flags.c_contiguous and values.dtype in (np.float32, np.float64)
            ready = plain and self.device == CPU
        ready = ready or self.selection is not None  # its table is as resident as it can be
        if ready or len(values) * self.n_features * dtype.itemsize > spare_bytes(self.device):
            return self
        copy = torch.empty(tuple(values.shape), dtype=dtype, device=self.device)
        _fill(copy, TableRows(self.table, self.device, gaps=False), lambda chunk: chunk.values)
        table = replace(self.table, values=copy.numpy() if copy.is_cpu else copy)
        return replace(self, table=table)

    def gather(
        self,
        task: Callable[[Chunk], Tensor],
        shape: Shape = (),
        dtype: torch.dtype = torch.float64,
        size: int | None = None,
    ) -> Tensor:
        if size is not None and len(self) <= size:
            return task(self.read(slice(0, len(self))))
        result = torch.empty((len(self), *shape), dtype=dtype, device=self.home)
        return _fill(result, self, task, size)

    def read(self, span: slice) -> Chunk:
        index = span if self.selection is None else self.selection[span]
        weights = None if self.weights is None else as_tensor(self.weights[span], self.device)
        if isinstance(self.table.values, SparseValues) and self.sparse_chunk:
            return SparseChunk.of(span, self.table.values.rows(index), weights).prepared(
                self.prepare
            )
        values, precisions = self._fetch(index), None
        if self.start:
            span = slice(self.start + span.start, self.start + span.stop)
        if self.errors is not None:
            deviations = as_tensor(self.errors.deviations[index], self.device)
            precisions = (self.errors.unit.to(self.device) / deviations).contiguous()
            if self.gaps is not False and not precisions.min() > 0:
                values = values.where(precisions > 0, torch.nan)
        gaps = self._inspect(values, span) if self.gaps is None else self.gaps
        if self.hide is not None:
            values, gaps = values.masked_fill(self.hide(values), torch.nan), True
        if precisions is not None and gaps:
            precisions.masked_fill_(values.isnan(), 0)
        return Chunk(span, values, weights, gaps, precisions).prepared(self.prepare)

    def column(self, feature: int) -> Floats:
        own = self.table.values[slice(None) if self.selection is None else self.selection, feature]
        return np.asarray(own.cpu().double() if isinstance(own, Tensor) else own, np.float64)

    def active(self, rng: np.random.Generator | None = None) -> TableRows:
        if self.weights is None:
            return self if rng is None else self.select(rng.permutation(len(self)))
        index = np.flatnonzero(self.weights)
        return self.select(index if rng is None else index[rng.permutation(len(index))])

    def select(self, index: Indices) -> TableRows:
        """Return the rows at `index`."""
        return self._select(index, None if self.weights is None else self.weights[index])

    @cached_property
    def _cumulative_weight(self) -> Floats:
        assert self.weights is not None
        return self.weights.cumsum()

    def _in_order(self, values: SparseValues) -> TableRows:
        """Sort the stored values of each row once, not on every pass, if there is room for it."""
        small = 12 * values.matrix.nnz <= spare_bytes(CPU)
        if self.selection is not None or not small or values.matrix.has_canonical_format:
            return self
        return replace(
            self, table=replace(self.table, values=SparseValues(values.rows(slice(None))))
        )

    def _select(self, index: Indices, weights: Floats | None) -> TableRows:
        index = index if self.selection is None else self.selection[index]
        return replace(self, weights=weights, selection=index, start=0)

    def _fetch(self, index: slice | Indices) -> Tensor:
        values = self.table.values
        if isinstance(values, Tensor):
            return values[index].to(self.device).to(working_dtype(values)).contiguous()
        if (
            isinstance(values, np.ndarray)
            and not isinstance(index, slice)
            and values.flags.c_contiguous
        ):
            part = values.take(index, axis=0)  # several times faster than indexing
        else:
            part = values[index]
        dtype = np.float32 if working_dtype(values) == torch.float32 else np.float64
        return as_tensor(np.ascontiguousarray(part, dtype=dtype), self.device)

    def _inspect(self, values: Tensor, span: slice) -> bool:
        """Refuse infinity, and return whether any value is missing."""
        if self.amounts_for and (values < 0).any():
            row, column = (values < 0).nonzero()[0].tolist()
            raise ValueError(
                f"metric={self.amounts_for!r} needs amounts that are not negative, but X has "
                f"{values[row, column].item():g} in row {span.start + row}, "
                f"{self.table.column_name(column)}."
            )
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


def _fill(
    result: Tensor, rows: Rows, task: Callable[[Chunk], Tensor], size: int | None = None
) -> Tensor:
    for _ in rows.map(lambda chunk: result[chunk.span].copy_(task(chunk)), size):
        pass
    return result
