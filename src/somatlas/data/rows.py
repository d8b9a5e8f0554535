"""The one interface through which training and queries read rows: a source of chunks."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, Protocol, Self, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from somatlas.data.devices import CPU, scratch_cells
from somatlas.data.table import Table
from somatlas.distances import Scaling
from somatlas.grid import Floats, Indices
from somatlas.resources import ordered_map

R = TypeVar("R")
Shape = tuple[int, ...]
Transform = Callable[[Tensor], Tensor]


class Chunk(NamedTuple):
    """Consecutive rows of a source, as a contiguous float32 or float64 tensor."""

    span: slice
    values: Tensor  # NaN marks a missing value
    weights: Tensor | None  # one for each row
    gaps: bool  # False promises that there is no NaN
    # With error bars: what each scaled difference is multiplied by, in float64; 0 for a gap.
    precisions: Tensor | None = None

    @property
    def length(self) -> int:
        """The number of rows."""
        return len(self.values)

    def to_numpy(self, columns: Indices | slice) -> NDArray[Any]:
        """Return some `columns` as an array."""
        return self.values.cpu().numpy()[:, columns]

    def coverage(self, scaling: Scaling) -> Tensor | None:
        """Return each row's share of the feature weight that is present; None without gaps."""
        return scaling.coverage(self.values) if self.gaps else None

    def cells_outside(self, low: Tensor, high: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the row, the column and the value of each cell outside a range; a gap is not."""
        values = self.values
        outside = (values < low.to(values.dtype)).logical_or_(values > high.to(values.dtype))
        row, column = outside.nonzero(as_tuple=True)
        return row, column, values[row, column]

    def rows_outside(self, low: Tensor, high: Tensor) -> Tensor:
        """Return which rows have a cell outside a range."""
        found = torch.zeros(self.length, dtype=torch.bool, device=low.device)
        return found.index_fill_(0, self.cells_outside(low, high)[0], True)

    def weighted_values(self) -> tuple[Tensor, Tensor]:
        """Return the values and their float64 weights. A missing value is a 0 of weight 0.

        Without gaps or error bars, one column of weights serves all the features.
        """
        values, weights = self.values, self.weights
        weights = values.new_ones(len(values), dtype=torch.float64) if weights is None else weights
        if self.precisions is not None:
            return values.nan_to_num(0.0), self.precisions.square() * weights[:, None]
        if not self.gaps:
            return values, weights[:, None]
        return values.nan_to_num(0.0), ~values.isnan() * weights[:, None]

    def prepared(self, prepare: Transform | None) -> Chunk:
        """Return the chunk after `prepare`, which may turn whole rows into NaN."""
        if prepare is None:
            return self
        values = prepare(self.values)
        return self._replace(values=values, gaps=self.gaps or bool(values[:, 0].isnan().any()))


class ErrorBars(NamedTuple):
    """The standard deviation of each value of a table."""

    deviations: NDArray[Any]
    unit: Tensor  # a value's precision is this over its deviation


class Count(NamedTuple):
    """How many rows there are."""

    active: int  # those of positive weight
    mass: float  # their weight
    whole: bool = True  # whether every weight is a whole number

    @classmethod
    def of(cls, length: int, weights: Floats | None) -> Count:
        """Count rows by their `weights`, or if they have none, by their `length`."""
        if weights is None:
            return cls(length, length)
        return cls(int(np.count_nonzero(weights)), float(weights.sum()), not (weights % 1).any())


class Block(Protocol):
    """Rows that are at hand, and can be read in any order."""

    @property
    def weights(self) -> Floats | None:
        """A weight for each row, if they have any."""

    def __len__(self) -> int: ...

    def read(self, span: slice) -> Chunk:
        """Return the rows in `span`."""

    def column(self, feature: int) -> Floats:
        """Return one feature of all the rows, as the user gave it."""

    def active(self, rng: np.random.Generator | None = None) -> Block:
        """Return the rows of positive weight, shuffled if there is an `rng`."""


class Rows(ABC):
    """A source of rows: a table, a stream, or one shard of either.

    The length and the chunks are those of the rows that this process reads. The count, the totals
    and the samples are of the whole source, which only a shard has to ask others for.
    """

    table: Table
    device: torch.device
    weights: Floats | None
    gaps: bool | None  # None until scanned: each chunk is then checked as it is read
    prepare: Transform | None  # what the distance does to each chunk
    hide: Transform | None  # says which cells are to be read as gaps
    errors: ErrorBars | None = None
    amounts_for: str | None = None  # the name of a distance that refuses negative values

    @abstractmethod
    def __len__(self) -> int: ...

    @property
    @abstractmethod
    def count(self) -> Count:
        """How many rows the whole source has."""

    @abstractmethod
    def blocks(self) -> Iterator[Block]:
        """Yield the rows as consecutive blocks."""

    @abstractmethod
    def changed(self, **fields: Any) -> Self:
        """Return the same rows with other `gaps`, `prepare`, `hide`, `weights` or the like."""

    @abstractmethod
    def without(self, lost: Indices, weigh: Callable[[Rows], Floats | None]) -> Rows:
        """Give weight 0 to the rows `lost`. `weigh` finds such rows again in any block."""

    @abstractmethod
    def at(self, places: Floats) -> Rows:
        """Lay the rows end to end, each as long as its weight; return those at sorted `places`."""

    def at_hand(self) -> Rows:
        """Return the rows that samples are drawn from."""
        return self

    def resident(self) -> Rows:
        """Return the rows, ready for many passes."""
        return self

    def collect(self, task: Callable[[], R]) -> list[R]:
        """Return the result of `task` for each shard. If it fails for one, it fails for all."""
        return [task()]

    def agree(self, task: Callable[[], R]) -> R:
        """Return the first shard's result, so that all make the same decision."""
        return self.collect(task)[0]

    def agree_on(self, values: Tensor) -> Tensor:
        """Return the first shard's `values`, since unlike processors may round differently."""
        return values

    def total(self, terms: Iterable[Sequence[Tensor]], shapes: Sequence[Shape]) -> list[Tensor]:
        """Add up `terms` over the whole source. Each is new float64 tensors of these `shapes`."""
        remaining = iter(terms)
        if (totals := next(remaining, None)) is None:
            return [torch.zeros(shape, dtype=torch.float64, device=self.device) for shape in shapes]
        for term in remaining:
            for total, part in zip(totals, term, strict=True):
                total.add_(part)
        return list(totals)

    @property
    def sparse_chunk(self) -> int | None:
        """If chunks are `SparseChunk`s, how many rows suit a task that does not make them dense."""
        return None

    @property
    def local_share(self) -> float:
        """The share of the total weight that this process reads."""
        return 1.0

    @property
    def n_features(self) -> int:
        """The number of columns."""
        return self.table.values.shape[1]

    @property
    def home(self) -> torch.device:
        """Where results for all rows are kept: a table that is not on the device may not fit."""
        return self.device if isinstance(self.table.values, Tensor) else CPU

    @property
    def n_counted(self) -> int:
        """The number of rows that these stand for: whole weights count as repeats."""
        return int(self.count.mass) if self.count.whole else self.count.active

    def raw(self) -> Rows:
        """Return the rows as the user gave them, not prepared for the distance."""
        return self if self.prepare is None else self.changed(prepare=None)

    def map(self, task: Callable[[Chunk], R], size: int | None = None) -> Iterator[R]:
        """Yield ``task(chunk)`` for every chunk of `size` rows, in order."""
        each = ordered_map if self.device == CPU else map
        size = size or max(scratch_cells(self.device) // self.n_features, 1)
        for block in self.blocks():
            yield from each(lambda span, b=block: task(b.read(span)), spans(len(block), size))  # type: ignore[misc]

    def gather(
        self,
        task: Callable[[Chunk], Tensor],
        shape: Shape = (),
        dtype: torch.dtype = torch.float64,
        size: int | None = None,
    ) -> Tensor:
        """Return ``task(chunk)`` for all rows as one tensor, with `shape` for each row."""
        return torch.cat([part.to(self.home, dtype, copy=True) for part in self.map(task, size)])

    def concatenate(self, task: Callable[[Block], NDArray[Any]]) -> NDArray[Any]:
        """Return what `task` makes of the whole source's rows of positive weight, end to end."""
        shards = self.collect(lambda: [task(block.active()) for block in self.blocks()])
        return np.concatenate([part for parts in shards for part in parts])

    def active_weights(self) -> Floats:
        """Return the whole source's positive weights."""
        return self.concatenate(lambda b: np.ones(len(b)) if b.weights is None else b.weights)

    def to_numpy(self, columns: Indices | slice = slice(None)) -> NDArray[Any]:
        """Return the whole source's rows of positive weight as one array. This is for samples."""
        return self.concatenate(lambda block: block.read(slice(0, len(block))).to_numpy(columns))

    def sample(self, size: int, rng: np.random.Generator) -> Rows:
        """Return `size` rows drawn evenly from all of them, or all if there are no more."""
        return self.draw(size, rng) if size < self.n_counted else self.at_hand()

    def draw(self, size: int, rng: np.random.Generator) -> Rows:
        """Return a row from each of `size` stretches of equal weight, so order brings no bias."""
        return self.at((np.arange(size) + rng.random(size)) * (self.count.mass / size))

    def two_samples(self, size: int, rng: np.random.Generator) -> tuple[Rows, Rows]:
        """Return two even samples of `size` rows, at most half of all, that hardly overlap."""
        places = (np.arange(2 * size) + rng.random(2 * size)) * (self.count.mass / (2 * size))
        first, second = rng.permuted(places.reshape(size, 2), axis=1).T
        return self.at(first), self.at(second)


def spans(length: int, size: int) -> list[slice]:
    """Cut `length` rows into spans of `size`."""
    return [slice(start, min(start + size, length)) for start in range(0, length, size)]
