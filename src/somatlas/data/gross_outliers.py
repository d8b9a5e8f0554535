"""Telling values that are absurdly far out from those that are merely rare.

Each side of each column is judged in three steps. `docs/definitions.md` gives the reasons.

1. A sample gives the column's bulk, and a fence far beyond where its tail would end.
2. If any value lies past a fence, one pass counts the values outside the bulk by their distance.
3. A real group among them moves the limit out past itself. Values that are scattered right up to
   the fence move it in, to the gap between them and the bulk.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from somatlas.data.rows import Chunk, Rows
from somatlas.data.statistics import Bounds, sample_values
from somatlas.grid import Floats, Indices

FEWEST_ROWS = 10  # fewer have no bulk to be far from
_TAIL_SHARE = 0.02  # on each side of the bulk. Whatever is commoner than this is data
_NEAREST_FENCE = 8.0  # in half-widths of the bulk: 16 deviations of a Gaussian
_STEEPEST_GROWTH = 4.0
_SMALLEST_GROUP = 5
_MANY_COLUMNS = 2000
_STRAYS = 0.02  # scattered values expected inside a fence, from which on they are looked for
_BIN_RATIO, _BINS = 1.1, 146  # the last bin begins a million half-widths out
_SIDES = np.array([-1.0, 1.0])[:, None]


class _Bulk(NamedTuple):
    """Where most of each column lies. Arrays of two rows are for the low and the high side."""

    centre: Floats
    radius: Floats  # half the bulk's width, and the unit of the next two
    tail: Floats  # (2, d): how far from the centre the tail thins out
    fence: Floats  # (2, d): how far a value may lie without company

    def at(self, distances: Floats) -> Floats:
        """Return the values that lie at these (2, d) distances."""
        values: Floats = self.centre + _SIDES * distances * self.radius
        return values


def data_limits(rows: Rows, bounds: Bounds, seen: Bounds | None = None) -> Bounds | None:
    """Return the range outside which a value is a gross outlier; None if there is no such value.

    `bounds` is the range of `rows`. If a map has `seen` other rows, their range is the bulk.
    """
    extremes = _as_array(bounds)
    if seen is not None:
        columns, bulk = np.arange(rows.n_features), _bulk_of_range(_as_array(seen))
    elif rows.n_counted < FEWEST_ROWS:
        return None
    else:
        columns, unit = _doubtful_columns(rows, extremes)
        if not len(columns):
            return None
        count = min(max(2**21 // rows.n_features, 512), 2048)
        bulk = _bulk_of_sample(sample_values(rows, count, columns), rows.n_features, unit)
    passed = _exceeds(extremes[:, columns], bulk.at(bulk.fence))
    if not passed.any():
        return None
    columns, bulk = columns[passed], _Bulk(*(part[..., passed] for part in bulk))
    sums, distances = _count_by_distance(rows, columns, bulk), np.empty_like(bulk.fence)
    to_zero = -_SIDES * bulk.centre / bulk.radius
    for place in np.ndindex(distances.shape):
        marks = (float(mark[place]) for mark in (bulk.tail, bulk.fence, to_zero))
        distances[place] = _limit(sums[:, *place], *marks)
    if not _exceeds(extremes[:, columns], bulk.at(distances)).any():
        return None
    return _limits_of(rows, columns, bulk.at(distances))


def no_limits(n_features: int) -> Bounds:
    """Return a range that holds every value."""
    return Bounds(*torch.from_numpy(np.outer([-np.inf, np.inf], np.ones(n_features))))


def limits_beyond(seen: Bounds) -> Bounds:
    """Return the range outside which a new value is a gross outlier to a map that has `seen`."""
    bulk = _bulk_of_range(_as_array(seen))
    return Bounds(*torch.from_numpy(bulk.at(bulk.fence)))


def _limits_of(rows: Rows, columns: Indices, ends: Floats) -> Bounds:
    """Return a range with these (2, columns) `ends`, and none in the other columns."""
    limits = np.outer([-np.inf, np.inf], np.ones(rows.n_features))
    limits[:, columns] = ends
    return Bounds(*torch.from_numpy(limits).to(rows.device))


def _as_array(bounds: Bounds) -> Floats:
    return torch.stack(bounds).cpu().numpy()


def _exceeds(extremes: Floats, limits: Floats) -> np.ndarray:
    beyond: np.ndarray = (extremes[0] < limits[0]) | (extremes[1] > limits[1])
    return beyond


def _doubtful_columns(rows: Rows, extremes: Floats) -> tuple[Indices, float]:
    """Return the columns that a glance does not clear, and a generous unit for the table.

    The middle 90% of a few rows are narrower than the bulk, so a fence round them is nearer.
    """
    ordered = np.sort(sample_values(rows, 128), axis=0)
    ends = _from_each_end(ordered, np.array([max(len(ordered) // 20, 2), len(ordered)]))
    (low, centre), (high, _) = ends
    radius = (high - low) / 2
    if rows.n_features > _MANY_COLUMNS:  # there, most words or pixels are nearly always 0
        radius = np.where(radius == 0, 1.0, radius)
    nearest = (low + high) / 2 + _SIDES * _NEAREST_FENCE * radius
    doubtful = np.flatnonzero(_exceeds(extremes, nearest) | np.isnan(radius))
    if not len(doubtful):
        return doubtful, math.nan
    deviations = np.abs(ordered - centre)
    differing = deviations[deviations > 0]
    if not len(differing):  # the few rows that differ are all that there is to map
        return doubtful[:0], math.nan
    return doubtful, max(np.nanmax(radius), np.median(differing))


def _from_each_end(ordered: Floats, ranks: np.ndarray) -> Floats:
    """Return the values that have `ranks` others below them, and those that have so many above.

    Each column of `ordered` is sorted, with its gaps last. No rank goes past a column's middle.
    """
    last = np.maximum((ordered == ordered).sum(axis=0) - 1, 0)
    ranks = np.minimum(ranks.reshape(len(ranks), -1), last // 2)
    ends = ordered[np.stack([ranks, last - ranks]), np.arange(ordered.shape[1])]
    return np.asarray(ends, np.float64)


def _bulk_of_sample(sample: Floats, n_features: int, unit: float) -> _Bulk:
    """Measure each column's bulk, and extrapolate its tails as powers."""
    ordered = np.sort(sample, axis=0)
    present = (ordered == ordered).sum(axis=0)
    rank = np.maximum(np.ceil(_TAIL_SHARE * present), 1).astype(np.int64)
    ends = _from_each_end(ordered, np.stack([rank, 3 * rank, 9 * rank, present]))
    centre = ends[:, 3].mean(axis=0)
    outer, middle, inner = np.abs(ends[:, :3] - centre).swapaxes(0, 1)
    with np.errstate(divide="ignore", invalid="ignore"):
        # How much further out values lie that are three times as rare. A second mode inflates one
        # of these two readings, and a small sample may deflate both.
        growth = np.fmin(outer / middle, middle / inner) * (1 + 0.4 / np.sqrt(rank))
    growth = np.fmin(growth, _STEEPEST_GROWTH)
    radius = _radius(centre, outer.mean(axis=0), unit)
    edge = outer / radius
    thin = radius > outer.sum(axis=0)  # its few other values may have any tail
    edge[:, thin], growth[:, thin] = 1, _STEEPEST_GROWTH / 2
    # A wide table has more chances of a rare value, and a short one shows its bulk less well.
    fence = np.maximum(3 * edge * growth ** (3 + math.log10(n_features)), _NEAREST_FENCE)
    fence *= np.maximum(100 / np.maximum(present, 1), 1)
    fence[:, present < FEWEST_ROWS] = np.inf
    return _Bulk(centre, radius, np.maximum(edge * growth**3, 1), fence)


def _bulk_of_range(extremes: Floats) -> _Bulk:
    """Take a range for the bulk. It may span a heavy tail, which would go on growing."""
    centre = extremes.mean(axis=0)
    fence = np.full_like(extremes, 2 * _NEAREST_FENCE)
    radius = extremes[1] - centre
    return _Bulk(centre, _radius(centre, radius, radius.max()), fence, fence)


def _radius(centre: Floats, measured: Floats, unit: float) -> Floats:
    """Lend a column of nearly one value, such as a rare flag, the most lenient unit at hand."""
    lent = np.fmax(np.abs(centre), max(unit, 1.0))
    return np.where(measured > 4e-15 * np.abs(centre), measured, lent)


def _count_by_distance(rows: Rows, columns: Indices, bulk: _Bulk) -> Floats:
    """Return sums over the values outside the bulk, as (4, side, column, bin).

    They are of the weight, of the first two powers of the distance from the bin's start, and of
    the weight of values that are the only one of their row past a fence.
    """
    shape = 4, 2, len(columns), _BINS
    inside = _limits_of(rows, columns, bulk.at(np.ones_like(bulk.fence)))

    def collect(chunk: Chunk) -> tuple[Indices, Floats]:
        row, column, values = chunk.cells_outside(*inside)
        weights = 1.0 if chunk.weights is None else chunk.weights[row].cpu().numpy()
        place = columns.searchsorted(column.cpu().numpy())
        with np.errstate(over="ignore"):
            offset = values.cpu().numpy() - bulk.centre[place]
            distance = np.abs(offset / bulk.radius[place]).clip(1, _BIN_RATIO ** (_BINS - 0.5))
        bins = (np.log(distance) / math.log(_BIN_RATIO)).astype(np.int64)
        keys = np.ravel_multi_index((offset > 0, place, bins), shape[1:])
        rest = distance - _BIN_RATIO**bins
        far = distance > bulk.fence[(offset > 0).astype(np.int64), place]
        owner = row.cpu().numpy()
        alone = far & (np.bincount(owner, far)[owner] == 1)
        return keys, weights * np.stack([np.ones_like(rest), rest, rest**2, alone])

    def add_up() -> Iterator[list[Tensor]]:
        sums = np.zeros(shape)
        for keys, terms in rows.map(collect, rows.sparse_chunk):
            for total, term in zip(sums.reshape(4, -1), terms, strict=True):
                np.add.at(total, keys, term)
        yield [torch.from_numpy(sums)]

    return rows.total(add_up(), [shape])[0].cpu().numpy()


def _limit(sums: Floats, tail: float, fence: float, to_zero: float) -> float:
    """Return the distance up to which one side of a column is data, from its (4, bins) `sums`."""
    starts = _BIN_RATIO ** np.arange(_BINS)
    filled = np.flatnonzero(sums[0, :-1])
    runs = np.split(filled, np.flatnonzero(np.diff(filled) > 2) + 1) if len(filled) else []
    scattered, groups = np.zeros(_BINS, bool), []
    for run in runs:
        (weights, first, second), count = sums[:3, run], sums[0, run].sum()
        mean = (weights @ starts[run] + first.sum()) / count
        shift = starts[run] - mean
        spread = math.sqrt(max((second + 2 * shift * first + shift**2 * weights).sum() / count, 0))
        # One repeated value is a code, unless it is a reading that has fallen toward zero.
        code = spread < 1e-7 * mean and mean > to_zero * (1 + 1e-7)
        if code and count > 1:
            continue
        if count >= _SMALLEST_GROUP and spread <= _NEAREST_FENCE:
            groups.append((count, mean, starts[run[-1]] * _BIN_RATIO))
        else:
            scattered[run] = True
    scattered &= starts * _BIN_RATIO > fence
    limit = fence
    # A row that is wrong throughout gives itself away in some column. A single cell may not.
    if fence * (sums[3] / starts)[scattered].sum() >= _STRAYS:
        between = np.flatnonzero((starts[:-1] >= tail) & (starts[:-1] < fence))
        if len(between):
            # The first stretch that holds about as few values as the emptiest.
            nearby = sums[0, between] + sums[0, between + 1]
            limit = starts[between[(nearby <= nearby.min() + 2).argmax()]]
    for count, mean, end in groups:
        if (
            mean > max(limit, _NEAREST_FENCE) / 2
            and count > sums[0, scattered & (starts < 10 * mean)].sum()
        ):
            limit = max(limit, end + _NEAREST_FENCE)
    return float(limit)
