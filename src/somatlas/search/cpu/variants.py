"""The fused search for rows with error bars, and for the Bray-Curtis and Tanimoto distances."""

from __future__ import annotations

from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from somatlas.data.rows import Chunk
from somatlas.distances import NORM_FORMS
from somatlas.grid import Floats
from somatlas.search.contract import Matches, NeuronSums
from somatlas.search.cpu import match_kernel, precision_kernel
from somatlas.search.cpu.emitter import LANES
from somatlas.search.cpu.fused import (
    NO_DOUBLES,
    NO_TABLE,
    NO_TILING,
    FusedSearch,
    by_precision,
    packed,
    row_weights,
)
from somatlas.search.cpu.match_kernel import Tiling
from somatlas.search.cpu.simd import ROWS, SHRINK, SQUARE
from somatlas.search.cpu.variant_kernel import Variant

SIGNATURES = {match_kernel.match_variant: match_kernel.VARIANT_SIGNATURE}

_LARGEST_ON_SCREEN = 1e15  # beyond it, a score could overflow although the cost is small


class VariantSearch(FusedSearch):
    """Screen by the norm that a cost is built on, weighted for each row or divided by totals."""

    _amounts = NO_TABLE
    _takes_lanes = False

    def sums(self, chunk: Chunk, matches: Matches, gaps: bool) -> NeuronSums:
        """Return the sums of a chunk."""
        if chunk.precisions is None:
            return super().sums(chunk, matches, gaps)
        no_features = chunk._replace(values=chunk.values.new_empty(len(chunk.values), 0))
        of_rows = super().sums(no_features, matches, gaps=True)
        values, weights = np.zeros((2, len(self._points), chunk.values.shape[1]))
        precision_kernel.add_values(*_matched_rows(chunk, matches), values, weights)
        return of_rows._replace(values=torch.from_numpy(values), weights=torch.from_numpy(weights))

    def squares(self, chunk: Chunk, matches: Matches) -> Tensor:
        """Return each neuron's weighted sum of ``(x - w)^2``, feature by feature."""
        if chunk.precisions is None:
            return super().squares(chunk, matches)
        sums = np.zeros(self._points.shape)
        precision_kernel.add_squares(*_matched_rows(chunk, matches), self._points, sums)
        return torch.from_numpy(sums)

    @property
    def _is_ratio(self) -> bool:
        return self.distance.form not in NORM_FORMS

    def _launch(self, job: tuple[Any, ...], tiling: Tiling, precisions: Floats | None) -> int:
        scratch, boxes = self._scratch(), NO_TABLE
        if precisions is not None and len(tiling.centres):
            # A radius would have to allow for the row's largest precision in every feature.
            boxes = self._boxes
            tiling = tiling._replace(centres=NO_TABLE, radii=np.zeros_like(tiling.radii))
        variant = Variant(
            precisions=NO_DOUBLES if precisions is None else precisions,
            boxes=boxes,
            ratio=self._is_ratio,
            amounts=self._amounts if tiling is self._tiling else NO_TABLE,
            gains=np.zeros(scratch.rows.shape),
            row_totals=np.empty(ROWS),
            totals=np.empty_like(scratch.scores),
            ratios=np.empty_like(scratch.scores),
            limits=np.empty(ROWS),
        )
        return int(match_kernel.match_variant(*job, tiling, scratch, variant))

    def _lay_out(self) -> None:
        super()._lay_out()
        n_features = self._points.shape[1]
        features = self._tiling.table[:, :n_features]
        bounded = max(features.max(), -features.min()) < _LARGEST_ON_SCREEN
        # Totals of mixed signs could cancel, and then have no bound on their relative error.
        if not bounded or (self._way != SQUARE and self._points.min() < 0):
            self._tiling, self._prune = NO_TILING, False
        elif self._is_ratio:
            with np.errstate(over="ignore"):  # a total beyond float32 rules nothing out
                self._amounts = self._table_of_amounts()

    @cached_property
    def _boxes(self) -> Any:
        """Each feature's range in each tile, laid out for `score_boxes`."""
        tiles = torch.from_numpy(self._tiling.table[:-1, :-2])
        ends = torch.stack([tiles.amin(dim=2), tiles.amax(dim=2)], dim=2)
        ends = torch.nn.functional.pad(ends, (0, 0, 0, 0, 0, -len(ends) % LANES))
        return ends.unflatten(0, (-1, LANES)).movedim(1, 3).flatten(2).contiguous().numpy()

    def _table_of_amounts(self) -> Any:
        """Lay out the terms of each prototype's total, then a 0 to add them to, then their sum."""
        amounts = self._points * self._scales[SHRINK, : self._points.shape[1]]
        amounts = np.square(amounts, out=amounts) if self._way == SQUARE else amounts
        table = packed(amounts, self._tiling.order)
        table[:, -2] = 0
        table[:, -1] = amounts.sum(axis=1)[self._tiling.order].reshape(len(table), -1)
        return table


def _matched_rows(chunk: Chunk, matches: Matches) -> tuple[Any, ...]:
    assert chunk.precisions is not None
    rest = chunk.precisions.numpy(), row_weights(chunk), matches.best.contiguous().numpy()
    return *by_precision(chunk.values.numpy()), *rest
