"""The source of chunks: a table read a bounded piece at a time."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor

from somatlas.data.devices import CPU, as_tensor, scratch_cells, spare_bytes
from somatlas.data.table import Table, working_dtype
from somatlas.data.team import ALONE, Team
from somatlas.grid import Floats, Indices
from somatlas.resources import ordered_map

R = TypeVar("R")

LARGEST_VALUE = 1e150  # squares must not overflow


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


class Count(NamedTuple):
    """How many rows one process has."""

    active: int  # those of positive weight
    mass: float  # their weight
    whole: bool  # whether every weight is a whole number


@dataclass(frozen=True)
class Rows:
    """The rows of a table, or a selection of them, as training and queries read them.

    In a `team` they are this process's shard. Lengths, chunks and `gather` are then the shard's,
    while counts, `total` and `sample` are of all the shards, laid end to end by rank.
    """

    table: Table
    device: torch.device
    weights: Floats | None = None  # one for each selected row
    prepare: Callable[[Tensor], Tensor] | None = None
    gaps: bool | None = None  # None until surveyed: each chunk is then checked as it is read
    selection: Indices | None = None
    start: int = 0  # the first row's number, in a part of a stream
    team: Team = ALONE
    hide: Callable[[Tensor], Tensor] | None = None  # says which cells are to be read as gaps
    known: tuple[Count, ...] | None = None  # by rank, where the weights alone do not tell

    def __len__(self) -> int:
        return len(self.table.values if self.selection is None else self.selection)

    @property
    def n_features(self) -> int:
        """The number of columns."""
        return self.table.values.shape[1]

    @property
    def home(self) -> torch.device:
        """Where results for all rows are kept: a table that is not on the device may not fit."""
        return self.device if isinstance(self.table.values, Tensor) else CPU

    @cached_property
    def counts(self) -> tuple[Count, ...]:
        """The count of each process's rows."""
        if self.known is not None:
            return self.known
        if self.weights is None:
            return (Count(len(self), len(self), True),)
        active, mass = int(np.count_nonzero(self.weights)), float(self.weights.sum())
        return (Count(active, mass, not (self.weights % 1).any()),)

    @property
    def own(self) -> Count:
        """The count of this process's rows."""
        return self.counts[0 if self.known is None else self.team.rank]

    @property
    def n_active(self) -> int:
        """The number of rows of positive weight."""
        return sum(count.active for count in self.counts)

    @property
    def mass(self) -> float:
        """The weight of all rows."""
        return sum(count.mass for count in self.counts)

    @cached_property
    def n_counted(self) -> int:
        """The number of rows that these stand for: whole weights count as repeats."""
        return int(self.mass) if all(count.whole for count in self.counts) else self.n_active

    def read(self, span: slice) -> Chunk:
        """Return the rows in `span`."""
        values = self._fetch(span if self.selection is None else self.selection[span])
        weights = None if self.weights is None else as_tensor(self.weights[span], self.device)
        if self.start:
            span = slice(self.start + span.start, self.start + span.stop)
        gaps = self._inspect(values, span) if self.gaps is None else self.gaps
        if self.hide is not None:
            values, gaps = values.masked_fill(self.hide(values), torch.nan), True
        return Chunk(span, values, weights, gaps).prepared(self.prepare)

    def spans(self, size: int) -> list[slice]:
        """Cut the rows into spans of `size`."""
        return [slice(start, min(start + size, len(self))) for start in range(0, len(self), size)]

    def parts(self) -> Iterator[Rows]:
        """Yield the rows as consecutive pieces that can be read in any order."""
        yield self

    def map(self, task: Callable[[Chunk], R], size: int | None = None) -> Iterator[R]:
        """Yield ``task(chunk)`` for every chunk of `size` rows, in order."""
        each, cells = ordered_map if self.device == CPU else map, scratch_cells(self.device)
        for part in self.parts():
            spans = part.spans(size or max(cells // self.n_features, 1))
            yield from each(lambda span, part=part: task(part.read(span)), spans)  # type: ignore[misc]

    def total(self, task: Callable[[Chunk], Tensor], shape: tuple[int, ...]) -> Tensor:
        """Return the sum of ``task(chunk)``, a new float64 tensor of `shape`, over all rows."""
        return self.team.add(lambda: reduce(Tensor.add_, self.map(task)), shape, self.device)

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
        return self._fill(
            torch.empty((len(self), *shape), dtype=dtype, device=self.home), task, size
        )

    def select(self, index: Indices) -> Rows:
        """Return the rows at `index`."""
        return self._select(index, None if self.weights is None else self.weights[index])

    def active(self, rng: np.random.Generator | None = None) -> Rows:
        """Return the rows of positive weight, shuffled if there is an `rng`."""
        if self.weights is None:
            return self if rng is None else self.select(rng.permutation(len(self)))
        index = np.flatnonzero(self.weights)
        return self.select(index if rng is None else index[rng.permutation(len(index))])

    def sample(self, count: int, rng: np.random.Generator) -> Rows:
        """Return `count` rows drawn evenly from all of them, or all if there are no more.

        One row is drawn from each of `count` stretches of equal weight, so neither sorted nor
        periodic data can bias the sample.
        """
        if count >= self.n_counted:
            return self
        return self.draw(count, rng)

    def draw(self, count: int, rng: np.random.Generator) -> Rows:
        """Return one row from each of `count` stretches of equal weight, without weights."""
        return self._drawn((np.arange(count) + rng.random(count)) * (self.mass / count))

    def two_samples(self, count: int, rng: np.random.Generator) -> tuple[Rows, Rows]:
        """Return two even samples of `count` rows, at most half of all, that hardly overlap."""
        marks = (np.arange(2 * count) + rng.random(2 * count)) * (self.mass / (2 * count))
        first, second = rng.permuted(marks.reshape(count, 2), axis=1).T
        return self._drawn(first), self._drawn(second)

    def without(self, lost: Indices, weigh: Callable[[Rows], Floats | None]) -> Rows:
        """Give weight 0 to the rows `lost`. `weigh` does the same to any piece, by its content."""
        weights = np.ones(len(self)) if self.weights is None else self.weights.copy()
        weights[lost - self.start] = 0
        return replace(self, weights=weights, known=None)

    def raw(self) -> Rows:
        """Return the rows as the user gave them, not prepared for the metric."""
        return self if self.prepare is None else replace(self, prepare=None)

    def resident(self) -> Rows:
        """Convert or upload the rows once, not on every pass, if there is room for the copy."""
        values, dtype = self.table.values, working_dtype(self.table.values)
        if isinstance(values, Tensor):
            ready = values.device == self.device
        else:
            plain = values.flags.c_contiguous and values.dtype in (np.float32, np.float64)
            ready = plain and self.device == CPU
        ready = ready or self.selection is not None  # those have had their chance
        if ready or len(values) * self.n_features * dtype.itemsize > spare_bytes(self.device):
            return self
        copy = torch.empty(tuple(values.shape), dtype=dtype, device=self.device)
        Rows(self.table, self.device, gaps=False)._fill(copy, lambda chunk: chunk.values, None)
        return replace(
            self, table=replace(self.table, values=copy.numpy() if copy.is_cpu else copy)
        )

    def _fill(self, result: Tensor, task: Callable[[Chunk], Tensor], size: int | None) -> Tensor:
        def store(chunk: Chunk) -> None:
            result[chunk.span].copy_(task(chunk))

        for _ in self.map(store, size):
            pass
        return result

    def _drawn(self, marks: Floats) -> Rows:
        """Return the row at each of the rising `marks` along the weight of all rows."""
        if self.team.size == 1:
            return self._at(marks)
        masses, rank = np.array([each.mass for each in self.counts]), self.team.rank
        starts = masses.cumsum() - masses
        shares = np.split(marks, marks.searchsorted(starts[1:]))
        drawn = len(shares[rank]) and masses[rank]
        own = self._at(shares[rank] - starts[rank]) if drawn else self._none()
        return replace(own, known=tuple(Count(len(s), len(s), True) for s in shares))

    def _at(self, places: Floats) -> Rows:
        """Return the row at each of `places` along this process's weight."""
        if self.weights is None:
            return self._select(np.minimum(places.astype(np.int64), len(self) - 1), None)
        index = self._cumulative_weight.searchsorted(places, side="right")
        return self._select(np.minimum(index, len(self) - 1), None)

    def _none(self) -> Rows:
        """Return no rows, as one of weight 0, so that nothing else need allow for being empty."""
        return self._select(np.zeros(1, np.int64), np.zeros(1))

    @cached_property
    def _cumulative_weight(self) -> Floats:
        assert self.weights is not None
        return self.weights.cumsum()

    def _select(self, index: Indices, weights: Floats | None) -> Rows:
        index = index if self.selection is None else self.selection[index]
        kept = self.table, self.device, weights, self.prepare, self.gaps
        return Rows(*kept, selection=index, team=self.team, hide=self.hide)

    def _fetch(self, index: slice | Indices) -> Tensor:
        values = self.table.values
        if isinstance(values, Tensor):
            return values[index].to(self.device).to(working_dtype(values)).contiguous()
        if not isinstance(index, slice) and values.flags.c_contiguous:
            part = values.take(index, axis=0)  # several times faster than indexing
        else:
            part = values[index]
        dtype = np.float32 if working_dtype(values) == torch.float32 else np.float64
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
