"""Per-feature statistics of rows, with weights and gaps, in bounded memory."""

from __future__ import annotations

from dataclasses import replace
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from somatlas.data.devices import CPU
from somatlas.data.rows import Chunk, Count, Rows
from somatlas.grid import Floats

SCALES = ("standard", "minmax", "robust")
_QUANTILE_ROWS = 1_000_000


class Bounds(NamedTuple):
    """Each feature's range; ``low > high`` where it has no value."""

    low: Tensor
    high: Tensor

    def union(self, other: Bounds) -> Bounds:
        """Return the range that holds both."""
        return Bounds(self.low.minimum(other.low), self.high.maximum(other.high))

    def to(self, device: torch.device) -> Bounds:
        """Return the same range, in float64 on `device`."""
        return Bounds(self.low.to(device, torch.float64), self.high.to(device, torch.float64))


def survey(rows: Rows, deciding: Tensor) -> tuple[Rows, Bounds]:
    """Check every row, and measure the range of those that take part in training.

    The rows come back knowing whether they have gaps, and with weight 0 where they have none of
    the `deciding` features and so no BMU.
    """

    def measure(chunk: Chunk) -> tuple[Bounds, Tensor | None]:
        low = high = chunk.values
        idle = None if chunk.weights is None else chunk.weights == 0
        lost = None
        if chunk.gaps:
            relevant = low if deciding.all() else low[:, deciding]
            unmatched = relevant.nan_to_num(-torch.inf).amax(dim=1).isinf()
            lost = (unmatched if idle is None else unmatched & ~idle).nonzero()[:, 0]
            lost, idle = lost + chunk.span.start, unmatched if idle is None else idle | unmatched
        if idle is not None and idle.any():
            low = high = low.masked_fill(idle[:, None], torch.nan)
        if chunk.gaps or low is not chunk.values:
            low, high = low.nan_to_num(torch.inf), high.nan_to_num(-torch.inf)
        return Bounds(_fold(low, "amin"), _fold(high, "amax")), lost

    def scan() -> tuple[Bounds, bool, Count]:
        nonlocal rows
        bounds, lost = None, []
        for part, index in rows.map(measure):
            bounds = part if bounds is None else bounds.union(part)
            lost += [] if index is None else [index]
        if any(map(len, lost)):
            rows = rows.without(torch.cat(lost).cpu().numpy(), deciding)
        assert bounds is not None
        return bounds.to(CPU), bool(lost), rows.own

    bounds, gaps, counts = zip(*rows.team.share(scan), strict=True)
    return replace(rows, gaps=any(gaps), known=counts), reduce(Bounds.union, bounds).to(rows.device)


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
    # A feature that varies by rounding alone is constant; scaling would blow the rounding up.
    varies = bounds.high - bounds.low > 1e-15 * bounds.high.abs()
    return origin, torch.where(varies & (unit > 0), unit, 1.0)
