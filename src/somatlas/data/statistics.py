"""Per-feature statistics of rows, with weights and gaps, in bounded memory."""

from __future__ import annotations

from functools import reduce
from operator import methodcaller
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from somatlas.data.devices import CHUNK_CELLS, CPU
from somatlas.data.rows import Chunk, Rows
from somatlas.data.sparse import row_numbers
from somatlas.data.sparse_chunk import SparseChunk
from somatlas.grid import Floats, Indices

SCALES = ("standard", "minmax", "robust")
_QUANTILE_ROWS = 1_000_000


class Bounds(NamedTuple):
    """Each feature's range; ``low > high`` where it has no value."""

    low: Tensor
    high: Tensor

    @property
    def empty(self) -> Tensor:
        """Which features have no value."""
        return self.low > self.high

    @property
    def varies(self) -> Tensor:
        """Which features vary by more than rounding, which scaling would blow up."""
        return self.high - self.low > 1e-15 * self.high.abs()

    def union(self, other: Bounds) -> Bounds:
        """Return the range that holds both."""
        return Bounds(self.low.minimum(other.low), self.high.maximum(other.high))

    def excludes(self, values: Tensor) -> Tensor:
        """Return which of the (rows, features) `values` lie outside; a gap does not."""
        return (values < self.low.to(values.dtype)).logical_or_(values > self.high.to(values.dtype))

    def to(self, device: torch.device) -> Bounds:
        """Return the same range, in float64 on `device`."""
        return Bounds(self.low.to(device, torch.float64), self.high.to(device, torch.float64))


class Scan(NamedTuple):
    """What a pass over all rows has found."""

    rows: Rows  # now knowing whether they have gaps, and with weight 0 where they take no part
    bounds: Bounds  # of those that do
    outside: Indices  # the rows that have a value outside the limits
    fences: Bounds | None = None  # see `FittedMap`


def scan(rows: Rows, deciding: Tensor, limits: Bounds | None = None) -> Scan:
    """Check every row, and measure the range of those that take part in training.

    A row takes no part if it has none of the `deciding` features, and so no BMU, or if it has a
    value outside `limits`.
    """
    unmatched: list[Indices] = []
    outside: list[Indices] = []

    def measure(chunk: Chunk) -> tuple[Bounds, bool]:
        reasons = []
        if chunk.gaps:
            reasons.append((unmatched, _without_values(chunk, deciding)))
        if limits is not None:
            reasons.append((outside, chunk.rows_outside(*limits)))
        idle = None if chunk.weights is None else chunk.weights == 0
        for listed, found in reasons:
            new, idle = (found, found) if idle is None else (found & ~idle, found | idle)
            listed.append(new.nonzero()[:, 0].cpu().numpy() + chunk.span.start)
        idle = idle if idle is not None and idle.any() else None
        if isinstance(chunk, SparseChunk):
            return _sparse_range(
                chunk.matrix if idle is None else chunk.matrix[~idle.numpy()]
            ), False
        low = high = (
            chunk.values if idle is None else chunk.values.masked_fill(idle[:, None], torch.nan)
        )
        if chunk.gaps or idle is not None:
            low, high = low.nan_to_num(torch.inf), high.nan_to_num(-torch.inf)
        return Bounds(_fold(low, "amin"), _fold(high, "amax")), chunk.gaps

    def one_pass() -> tuple[Bounds | None, bool, int]:
        bounds, gaps = None, False
        for part, gapped in rows.map(measure, rows.sparse_chunk or _scan_rows(rows)):
            bounds, gaps = part if bounds is None else bounds.union(part), gaps or gapped
        return bounds and bounds.to(CPU), gaps, sum(map(len, unmatched + outside))

    def weigh(block: Rows) -> Floats | None:
        return scan(block.changed(prepare=rows.prepare), deciding, limits).rows.weights

    ranges, gaps, n_lost = zip(*rows.collect(one_pass), strict=True)
    kept = rows.without(_sorted(unmatched + outside), weigh) if any(n_lost) else rows
    bounds = reduce(Bounds.union, filter(None, ranges)).to(rows.device)
    return Scan(kept.changed(gaps=any(gaps)), bounds, _sorted(outside))


def _scan_rows(rows: Rows) -> int | None:
    """Return larger chunks than usual for rows that a scan only reads, to spare Python's work."""
    only_read = rows.device == CPU and rows.prepare is None and rows.weights is None
    return max(4 * CHUNK_CELLS // rows.n_features, 1) if only_read else None


def _without_values(chunk: Chunk, deciding: Tensor) -> Tensor:
    if isinstance(chunk, SparseChunk):
        return torch.from_numpy(chunk.lost)
    relevant = chunk.values if deciding.all() else chunk.values[:, deciding]
    return relevant.nan_to_num(-torch.inf).amax(dim=1).isinf()


def _sparse_range(matrix: Any) -> Bounds:
    has_zero = np.bincount(matrix.indices, minlength=matrix.shape[1]) < matrix.shape[0]
    low, high = np.where(has_zero, 0.0, np.inf), np.where(has_zero, 0.0, -np.inf)
    np.minimum.at(low, matrix.indices, matrix.data)
    np.maximum.at(high, matrix.indices, matrix.data)
    return Bounds(torch.from_numpy(low), torch.from_numpy(high))


def _sorted(parts: list[Indices]) -> Indices:
    return np.sort(np.concatenate([np.empty(0, np.int64), *parts]))


def sample_values(rows: Rows, count: int, columns: Indices | slice = slice(None)) -> NDArray[Any]:
    """Return an even sample of the rows, in which a row of weight k may come k times."""
    return rows.draw(min(count, rows.n_counted), np.random.default_rng(0)).to_numpy(columns)


def _fold(values: Tensor, reduction: str) -> Tensor:
    """Reduce over rows, many abreast: torch vectorises only along a long last axis."""
    count, width = values.shape
    whole = count - count % 64
    if count >= 256 and width < 256:
        folded = getattr(values[:whole].view(-1, 64 * width), reduction)(dim=0)
        values = torch.cat([folded.view(64, width), values[whole:]])
    result: Tensor = getattr(values, reduction)(dim=0)
    return result


def moments(rows: Rows, bounds: Bounds) -> tuple[Tensor, Tensor]:
    """Return each feature's weighted mean and standard deviation."""
    return weighted_moments(rows, bounds)[1:]


def weighted_moments(rows: Rows, bounds: Bounds) -> tuple[Tensor, Tensor, Tensor]:
    """Return the weight of each feature's values, and its `moments`."""
    middle = (bounds.low + bounds.high) / 2  # sums about it do not cancel

    def measure(chunk: Chunk) -> list[Tensor]:
        if isinstance(chunk, SparseChunk):
            return [torch.from_numpy(part) for part in _sparse_moments(chunk, middle.numpy())]
        shifted, weights = chunk._replace(values=chunk.values - middle).weighted_values()
        by_row = weights[:, 0] if not chunk.gaps else chunk.weights  # a gap's value is 0 anyway
        by_row = shifted.new_ones(len(shifted)) if by_row is None else by_row
        mass = weights.sum(dim=0).expand(len(middle)).clone()
        return [mass, by_row @ shifted, by_row @ shifted.square()]

    mass, total, squares = rows.total(rows.map(measure, rows.sparse_chunk), [middle.shape] * 3)
    mean = (total / mass).nan_to_num_(0.0)
    return (
        mass,
        middle + mean,
        (squares / mass - mean.square()).nan_to_num_(0.0).clamp_(min=0).sqrt_(),
    )


def _sparse_moments(chunk: SparseChunk, middle: Floats) -> list[Any]:
    """Return each feature's weight, and its sums of the first two powers about the `middle`."""
    matrix, weights = chunk.matrix, chunk.row_weights()
    own, shifted = weights[row_numbers(matrix)], matrix.data - middle[matrix.indices]
    stored, total, squares = (
        np.bincount(matrix.indices, own * term, len(middle)) for term in (1, shifted, shifted**2)
    )
    zeros = (weights.sum() - stored).clip(min=0)
    return [
        np.full(len(middle), weights.sum()),
        total - zeros * middle,
        squares + zeros * middle**2,
    ]


def quartiles(rows: Rows) -> Tensor:
    """Return the three quartiles of each feature, a row of weight k counting as k rows."""
    rows = rows.sample(_QUANTILE_ROWS, np.random.default_rng(0))
    result = np.full((3, rows.n_features), np.nan)
    row_weights = rows.active_weights()
    weighted = (row_weights != 1).any()
    for feature in range(rows.n_features):
        column = rows.concatenate(methodcaller("column", feature))
        present = ~np.isnan(column)
        column = column[present]
        if not len(column):
            continue
        if not weighted:
            result[:, feature] = np.quantile(column, [0.25, 0.5, 0.75])
            continue
        order = column.argsort()
        weights = row_weights[present][order]
        weights /= min(weights.min(), 1.0)
        last = weights.cumsum() - 1  # each value holds the ranks up to this one
        ranks = np.stack([last - (weights - 1), last], axis=1).ravel()
        wanted = last[-1] * np.array([0.25, 0.5, 0.75])
        result[:, feature] = np.interp(wanted, ranks, column[order].repeat(2))
    return torch.from_numpy(result).to(rows.device)


def fit_scale(scale: str | None, rows: Rows, bounds: Bounds) -> tuple[Tensor, Tensor]:
    """Return the origin and the unit that `scale` gives each feature."""
    if scale is None:
        return torch.zeros_like(bounds.low), torch.ones_like(bounds.low)
    if scale == "minmax":
        origin, unit = bounds.low, bounds.high - bounds.low
    else:
        origin, unit = moments(rows, bounds)
    if scale == "robust":
        first, median, third = quartiles(rows)
        # A feature that is mostly one value has no interquartile range, but still has units.
        origin, unit = (
            median.where(~median.isnan(), origin),
            unit.where(~(third > first), third - first),
        )
    return origin, torch.where(bounds.varies & (unit > 0), unit, 1.0)
