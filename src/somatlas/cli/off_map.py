"""Telling the rows that are unlike all that a map was fitted on."""

from __future__ import annotations

import numpy as np
import polars as pl

from somatlas import SOM
from somatlas.grid import Floats, Indices
from somatlas.tables.options import Mask

_ERRORS = 4


class OffMap:
    """Marks rows that are far from their neuron, and counts which feature puts them there.

    Far is over 4 times the quantization error, and further than the prototypes lie from their mean.
    """

    def __init__(self, som: SOM) -> None:
        state = som._trained()
        self._metric, self._prototypes = state.metric, state.prototypes
        centre = self._metric.normalize(self._prototypes.mean(dim=0))
        radius = self._metric.distance(self._prototypes, centre, gaps=False).mean().item()
        errors = np.r_[0, som.history_["quantization_error"][-1:]]
        power = 2 if self._metric.angular else 1  # that distance is a square
        self.limit = max(_ERRORS**power * errors.max(), radius) or np.inf
        self._blamed, self._placed = np.zeros(som.n_features_in_, np.int64), 0

    def mark(self, frame: pl.DataFrame, neurons: Indices, distances: Floats) -> Mask:
        """Return which rows are off the map."""
        off = distances > self.limit
        self._placed += int((neurons >= 0).sum())
        if off.any():
            rows = self._prototypes.new_tensor(frame.filter(pl.Series(off)).to_numpy())
            apart = (self._metric.prepare_rows(rows) - self._prototypes[neurons[off]]).abs()
            worst = (apart * self._metric.gain).nan_to_num(0.0).argmax(dim=1)
            self._blamed += np.bincount(worst.numpy(), minlength=len(self._blamed))
        return off

    def verdict(self, names: list[str]) -> str | None:
        """Return a warning if most rows were off the map."""
        if 2 * (count := self._blamed.sum()) <= self._placed:
            return None
        return (
            f"Warning: {count:,} of {self._placed:,} rows lie off the map, so their neurons say "
            f"little. Column {names[self._blamed.argmax()]!r} is furthest from what the model has "
            "seen. Is it in other units?"
        )
