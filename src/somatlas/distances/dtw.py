"""Dynamic time warping."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping
from numbers import Integral
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from somatlas.distances.base import Distance, Form
from somatlas.distances.scaling import Scaling

_BLOCK_VALUES = 2**20  # of the series that `pairwise` holds at a time
_BLOCK_MOVES = 2**24  # bytes
_ROW_ONLY, _PROTOTYPE_ONLY = 1, 2  # which series a path goes on in; 0 is both


class DTW(Distance):
    """``sqrt(sum(weight * (x[i] - w[j])^2))`` along the best path with ``|i - j| <= window``.

    A path leads from the first steps of both series to their last, and each move goes on by one
    step in either or both. A prototype's step is the mean of the values that paths pair with it.

    A missing value adds nothing. Steps of weight 0 are taken out of both series.
    """

    name, form = "dtw", Form.WARPED
    scaled_by_default, aligns, additive = False, True, True

    def __init__(self, scaling: Scaling, window: int = 0, channels: int = 1) -> None:
        device, scaling = scaling.weights.device, scaling.to(torch.device("cpu"))
        counted = (scaling.weights.view(-1, channels) > 0).any(dim=1)
        scaling = _by_channel(scaling, counted)
        super().__init__(scaling.to(device))
        self.window, self.channels, self.n_steps = window, channels, int(counted.sum())
        self.reach = min(window, self.n_steps - 1)  # the largest shift that can occur
        self.steps = None if counted.all() else counted.nonzero()[:, 0].to(device)
        self.channel_gain = scaling.gain.view(-1, channels)[counted][0].to(device)

    @classmethod
    def configured(cls, params: Mapping[str, Any], row_shape: tuple[int, ...]) -> Self:
        """Return the unscaled distance for rows of shape (steps,) or (steps, channels)."""
        if len(row_shape) > 2:
            raise ValueError(
                "metric='dtw' needs X of shape (n, length) or (n, length, channels), but each row "
                f"has the shape {row_shape}. Pass X.reshape(*X.shape[:2], -1)."
            )
        if unknown := [key for key in params if key != "window"]:
            raise ValueError(f"metric='dtw' takes 'window' in metric_params, got {unknown[0]!r}.")
        window = params.get("window", max(row_shape[0] // 10, 1))
        if not isinstance(window, Integral) or isinstance(window, bool) or int(window) < 0:
            raise ValueError(
                "The window of metric='dtw' is the largest shift in steps, and must be an integer "
                f"of at least 0, got {window!r}."
            )
        return cls(Scaling.of_ones(math.prod(row_shape)), int(window), math.prod(row_shape[1:]))

    @property
    def params(self) -> dict[str, Any]:
        """The window."""
        return {"window": self.window}

    def with_scaling(self, scaling: Scaling) -> Self:
        """Return the same distance, with each channel's steps pooled into one scale."""
        return type(self)(scaling, self.window, self.channels)

    def cost(self, rows: Tensor, prototypes: Tensor, gaps: bool = True) -> Tensor:
        """Return the sum of squares along the best warping path."""
        for _, costs in self._fronts(self.series(rows), self.series(prototypes), gaps):
            last = costs
        return last[0].clone()

    def from_cost(self, cost: Tensor) -> Tensor:
        """Return the square root."""
        return cost.sqrt()

    def restore_codebook(self, prototypes: Tensor, rows: Tensor | None = None) -> Tensor:
        """Return the prototypes. A stand-in takes its row's timing."""
        if rows is None:
            return prototypes
        retimed = self.along_paths(self._retimed, self.series(rows), self.series(prototypes))
        return self.with_series(prototypes, retimed)

    def prototype_range(self, low: Tensor, high: Tensor) -> tuple[Tensor, Tensor]:
        """Return each channel's range at every step, since paths bring values from other steps."""
        lows, highs = self.series(low), self.series(high)
        return (
            self.with_series(low, lows.amin(dim=0).expand_as(lows)),
            self.with_series(high, highs.amax(dim=0).expand_as(highs)),
        )

    def pairwise(self, rows: Tensor) -> Tensor:
        """Return the cost of all pairs of complete `rows`."""
        table = rows.new_zeros(len(rows), len(rows), dtype=torch.float64)
        pairs = torch.triu_indices(len(rows), len(rows), 1).to(rows.device)
        for first, second in pairs.split(max(_BLOCK_VALUES // rows.shape[1], 1), dim=1):
            table[first, second] = self.cost(rows[first], rows[second], gaps=False)
        return table + table.T

    def series(self, rows: Tensor) -> Tensor:
        """Return the steps of `rows` that count, as (..., steps, channels) in float64."""
        series: Tensor = rows.double().unflatten(-1, (-1, self.channels))
        return series if self.steps is None else series.index_select(-2, self.steps)

    def with_series(self, rows: Tensor, series: Tensor) -> Tensor:
        """Return `rows` with these `series` at the steps that count."""
        if self.steps is not None:
            series = rows.unflatten(-1, (-1, self.channels)).index_copy(-2, self.steps, series)
        return series.flatten(-2)

    def along_paths(
        self, task: Callable[[Tensor, Tensor], Tensor], series: Tensor, prototypes: Tensor
    ) -> Tensor:
        """Run a `task` that walks paths, on so few pairs at a time that their moves fit memory."""
        size = max(_BLOCK_MOVES // (2 * self.n_steps * (self.reach + 1)), 1)
        blocks = zip(series.split(size), prototypes.split(size), strict=True)
        return torch.cat([task(*block) for block in blocks], dim=-3)

    def may_stay(self, series: Tensor) -> Tensor:
        """Return at which steps of the `series` a path may stay while the prototype goes on.

        A path that stayed in a gap could skip a whole peak at no cost. It may stay in the first
        and the last step, since a series that is padded there may begin and end at any point.
        """
        allowed = (~series.isnan() & (self.channel_gain > 0)).any(dim=-1)
        allowed[..., 0] = allowed[..., -1] = True
        return allowed

    def aligned(self, series: Tensor, prototypes: Tensor) -> Tensor:
        """Return sums over the values that each series' path pairs with each step of its prototype.

        They are those of x, of 1 and of ``(x - w)^2``, in a (3, rows, steps, channels) tensor.
        """
        sums = series.new_zeros(3, *series.shape)
        for rows, i, j, here in self._paths(series, prototypes):
            values = series[rows, i].where(here[:, None], torch.nan)
            squares = (values - prototypes[rows, j]).square_()
            sums[:, rows, j] += torch.stack([values, ~values.isnan(), squares]).nan_to_num_(0.0)
        return sums

    def _retimed(self, series: Tensor, prototypes: Tensor) -> Tensor:
        """Return for each step of the `series` the mean of the prototype's steps on its path."""
        sums, counts = torch.zeros_like(series), torch.zeros_like(series[..., :1])
        for rows, i, j, here in self._paths(series, prototypes):
            sums[rows, i] += prototypes[rows, j] * here[:, None]
            counts[rows, i] += here[:, None]
        return sums / counts

    def _paths(self, series: Tensor, prototypes: Tensor) -> Iterator[tuple[Tensor, ...]]:
        """Walk the best paths back. Yield the rows, their i and j, and which have a new pair."""
        rows = torch.arange(len(series), device=series.device)
        shape = 2 * self.n_steps - 1, self.reach + 1, len(series)
        moves = torch.zeros(shape, dtype=torch.uint8, device=series.device)
        starts = [start for start, _ in self._fronts(series, prototypes, True, moves)]
        i = j = torch.full_like(rows, self.n_steps - 1)
        for front in reversed(range(len(starts))):
            here = i + j == front  # a move in both series leaps over a front
            yield rows, i, j, here
            move = moves[front][(i - starts[front]).clamp_(0, self.reach), rows]
            i = i - (here & (move != _PROTOTYPE_ONLY)).long()
            j = j - (here & (move != _ROW_ONLY)).long()

    def _fronts(
        self, series: Tensor, prototypes: Tensor, gaps: bool, moves: Tensor | None = None
    ) -> Iterator[tuple[int, Tensor]]:
        """Yield for each ``i + j`` its first i, and the least costs of the paths that end there.

        The cells of such a front do not depend on each other, so torch takes them all at once.
        `moves` gets the move that led to each.
        """
        batch = torch.broadcast_shapes(series.shape[:-2], prototypes.shape[:-2])
        series = series[(None,) * (len(batch) + 2 - series.ndim)]
        prototypes = prototypes[(None,) * (len(batch) + 2 - prototypes.ndim)]
        barred = (~self.may_stay(series)).movedim(-1, 0) if gaps else None
        x, w = (part.movedim((-1, -2), (0, 1)).contiguous() for part in (series, prototypes))
        w, last = w.flip(1), self.n_steps - 1
        gain = self.channel_gain.view(-1, *[1] * (len(batch) + 1))
        # The cost of step i is at i + 1.
        older, old, new = x.new_full((3, last + 2, *batch), torch.inf)
        older[0] = 0
        for front in range(2 * last + 1):
            start = max(0, front - last, (front - self.reach + 1) // 2)
            stop = min(last, front, (front + self.reach) // 2) + 1
            mirrored = slice(last - front + start, last - front + stop)
            squares = (x[:, start:stop] - w[:, mirrored]).mul_(gain).square_()
            cells, *others = squares.nan_to_num_(0.0) if gaps else squares
            for channel in others:
                cells += channel
            both, row_only, stayed = older[start:stop], old[start:stop], old[start + 1 : stop + 1]
            if barred is not None:
                stayed = stayed.masked_fill(barred[start:stop], torch.inf)
            best = both.minimum(row_only)
            if moves is not None:
                move = (row_only < both).byte().mul_(_ROW_ONLY)
                moves[front, : stop - start] = move.masked_fill_(stayed < best, _PROTOTYPE_ONLY)
            new[start] = torch.inf
            costs = torch.add(best.minimum(stayed), cells, out=new[start + 1 : stop + 1])
            yield start, costs
            older, old, new = old, new, older


def _by_channel(scaling: Scaling, counted: Tensor) -> Scaling:
    """Return the scaling in which the steps of a channel share an origin and a unit."""
    weights, origins, units = (
        part.view(len(counted), -1)[counted].numpy()
        for part in (scaling.weights, scaling.origin, scaling.unit)
    )
    if not np.allclose(weights, weights[0], rtol=1e-12, atol=0):
        raise ValueError(
            "metric='dtw' compares values at different steps, so a channel needs the same weight "
            "at every step. Give feature_weights that do not vary along time. A step may have "
            "weight 0, or be missing in every row, only in all of its channels."
        )
    if (origins == origins[0]).all() and (units == units[0]).all():
        return scaling
    # The spread within the steps, and that between them. A constant step has the stand-in unit 1.
    varies = units != 1
    within = (units**2 * varies).sum(axis=0) / varies.sum(axis=0).clip(min=1)
    unit = np.where(varies.any(axis=0), np.sqrt(within + origins.var(axis=0)), 1.0)
    pooled = (torch.from_numpy(part).repeat(len(counted)) for part in (origins.mean(axis=0), unit))
    return Scaling(scaling.weights, *pooled)
