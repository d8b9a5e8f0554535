"""Per-feature statistics of rows, with weights and gaps, in bounded memory."""

from __future__ import annotations

from dataclasses import replace
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from somatlas.data.devices import CPU
from somatlas.data.rows import Chunk, Count, Rows
from somatlas.grid import Floats, Indices

SCALES = ("standard", "minmax", "robust")
_QUANTILE_ROWS = 1_000_000
_ALL = slice(None)
_NO_ROWS = torch.empty(0, dtype=torch.int64, device=CPU)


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


class Survey(NamedTuple):
    """What a pass over all rows has found."""

    rows: Rows  # now knowing whether they have gaps, and with weight 0 where they take no part
    bounds: Bounds  # of those that do
    outside: Indices  # this process's rows that have a value outside the limits


def survey(rows: Rows, deciding: Tensor, limits: Bounds | None = None) -> Survey:
    """Check every row, and measure the range of those that take part in training.

    A row takes no part if it has none of the `deciding` features, and so no BMU, or if it has a
    value outside `limits`.
    """

    def measure(chunk: Chunk) -> tuple[Bounds, bool, list[Tensor]]:
        low = high = chunk.values
        idle = None if chunk.weights is None else chunk.weights == 0
        unmatched = outside = None
        if chunk.gaps:
            relevant = low if deciding.all() else low[:, deciding]
            unmatched = relevant.nan_to_num(-torch.inf).amax(dim=1).isinf()
        if limits is not None:
            outside = limits.excludes(low).any(dim=1)
        lost = [_NO_ROWS, _NO_ROWS]
        for reason, found in enumerate((unmatched, outside)):
            if found is not None:
                new = found if idle is None else found & ~idle
                lost[reason] = new.nonzero()[:, 0].cpu() + chunk.span.start
                idle = found if idle is None else idle | found
        if idle is not None and idle.any():
            low = high = low.masked_fill(idle[:, None], torch.nan)
        if chunk.gaps or low is not chunk.values:
            low, high = low.nan_to_num(torch.inf), high.nan_to_num(-torch.inf)
        return Bounds(_fold(low, "amin"), _fold(high, "amax")), chunk.gaps, lost

    def weigh(part: Rows, prepare: Any = rows.prepare) -> Floats | None:
        return survey(replace(part, prepare=prepare), deciding, limits).rows.weights

    def scan() -> tuple[Bounds, bool, Count]:
        nonlocal rows
        bounds, gaps = None, False
        for part, gapped, lost in rows.map(measure):
            bounds, gaps = part if bounds is None else bounds.union(part), gaps or gapped
            for kept, index in zip((unmatched, outside), lost, strict=True):
                if len(index):
                    kept.append(index.numpy())
        if unmatched or outside:
            rows = rows.without(np.concatenate(unmatched + outside), weigh)
        assert bounds is not None
        return bounds.to(CPU), gaps, rows.own

    unmatched: list[Indices] = []
    outside: list[Indices] = []
    bounds, gaps, counts = zip(*rows.team.share(scan), strict=True)
    return Survey(
        replace(rows, gaps=any(gaps), known=counts),
        reduce(Bounds.union, bounds).to(rows.device),
        np.concatenate([_NO_ROWS.numpy(), *outside]),
    )


def sample_values(rows: Rows, count: int, columns: Indices | slice = _ALL) -> NDArray[Any]:
    """Return an even sample of all ranks' rows, in which a row of weight k may come k times."""
    drawn = rows.draw(min(count, rows.n_counted), np.random.default_rng(0))

    def read() -> NDArray[Any]:
        values = drawn.read(slice(0, len(drawn))).values.cpu().numpy()[:, columns]
        return values if drawn.weights is None else values[drawn.weights > 0]

    return np.concatenate(rows.team.share(read))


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
    middle = (bounds.low + bounds.high) / 2  # sums about it do not cancel

    def measure(chunk: Chunk) -> Tensor:
        shifted = chunk.values - middle
        weights = shifted.new_ones(len(shifted)) if chunk.weights is None else chunk.weights
        if chunk.gaps:
            mass = weights @ shifted.isnan().logical_not_().double()
            shifted.nan_to_num_(0.0)
        else:
            mass = weights.sum().expand(len(middle))
        return torch.stack([mass, weights @ shifted, weights @ shifted.square()])

    mass, total, squares = rows.total(measure, (3, rows.n_features))
    mean = (total / mass).nan_to_num_(0.0)
    return middle + mean, (squares / mass - mean.square()).nan_to_num_(0.0).clamp_(min=0).sqrt_()


def quartiles(rows: Rows) -> Tensor:
    """Return the three quartiles of each feature, a row of weight k counting as k rows."""
    rows = rows.sample(_QUANTILE_ROWS, np.random.default_rng(0)).active()
    index = slice(None) if rows.selection is None else rows.selection
    result = np.full((3, rows.n_features), np.nan)

    def of_all(values: Any) -> Floats:
        own = values.cpu().double() if isinstance(values, Tensor) else values
        return np.concatenate(rows.team.share(lambda: np.asarray(own, np.float64)))

    row_weights = of_all(np.ones(len(rows)) if rows.weights is None else rows.weights)
    weighted = (row_weights != 1).any()
    for feature in range(rows.n_features):
        column = of_all(rows.table.values[index, feature])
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
