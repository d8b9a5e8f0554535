"""The rows for the explorer's table, kept as they go by on their way to rows.csv."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from somatlas import Clustering
from somatlas.cli.features import Features

MOST_ROWS = 100_000
_MOST_CELLS = 3_000_000


class ListedRows:
    """All the rows that shaped the map if there is room, and otherwise outliers and a sample."""

    def __init__(self, features: Features, clustering: Clustering, noun: str) -> None:
        self._features, self._clustering, self._noun = features, clustering, noun
        self._chosen = np.flatnonzero(features.chosen)
        cells = _MOST_CELLS // len(features.table.columns)
        self._room, total = min(MOST_ROWS, cells), len(self._chosen)
        # A sample serves as well at a third of the size, and the page stays light.
        count = total if total <= self._room else min(MOST_ROWS, cells // 3)
        self._sampled = np.zeros(features.table.length, bool)
        self._sampled[self._chosen[even_sample(total, count)]] = True
        self._parts: list[pl.DataFrame] = []
        self._places: list[NDArray[np.int64]] = []

    def keeping(self, batches: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
        """Yield the batches of rows.csv, and keep some of their rows."""
        start, n_outliers = 0, 0
        for batch in batches:
            span, added = slice(start, start + len(batch)), self._added(batch)
            neurons = added["neurons"]
            gross = added["clusters"] != np.append(self._clustering.neuron_labels, -1)[neurons]
            outliers = (gross | added["off_map"] | (neurons < 0)) & self._features.chosen[span]
            outliers &= n_outliers + outliers.cumsum() <= self._room
            kept = np.flatnonzero(outliers | self._sampled[span])
            # Polars reads some names as patterns.
            columns = (column.alias(str(place)) for place, column in enumerate(batch))
            self._parts.append(pl.DataFrame([column.gather(kept) for column in columns]))
            self._places.append(start + kept)
            start, n_outliers = start + len(batch), n_outliers + int(outliers.sum())
            yield batch

    def listing(self, time: str | None, targets: Iterable[str]) -> Any:
        """Return the kept rows as `explore` takes them."""
        table, places = self._features.table, np.concatenate(self._places)
        rows = pl.concat(self._parts, how="vertical_relaxed")
        measured = {*self._features.columns.values(), *targets} - {time}
        numbers, times, start = [], [], 0
        for batch in table.batches():
            first, last = places.searchsorted([start, start + len(batch.rows)])
            numbers.append(batch.rows[own := places[first:last] - start])
            if time is not None:
                values = table.values(batch, time).gather(own)
                times.append(values if values.dtype.is_temporal() else values.cast(pl.Float64))
            start += len(batch.rows)
        return self._added(rows) | {
            "cells": list(zip(table.columns, rows.get_columns(), strict=False)),
            "numbers": np.concatenate(numbers),
            "names": [name for name in table.columns if name not in measured],
            "time": pl.concat(times).alias(time) if time is not None else None,
            "noun": self._noun,
        }

    def _added(self, rows: pl.DataFrame) -> dict[str, Any]:
        """Return the columns that were added. They go by place, as their names may be prefixed."""
        neurons, *_, clusters, distances, off_map = rows.get_columns()[
            len(self._features.table.columns) :
        ]
        return {
            "neurons": neurons.to_numpy(),
            "clusters": clusters.to_numpy(),
            "distances": distances.to_numpy(),
            "off_map": off_map.fill_null(False).to_numpy(),
        }


def even_sample(total: int, count: int) -> NDArray[np.int64]:
    """Return a row from each of `count` stretches: a random one, as rows may come in cycles."""
    edges = np.arange(count + 1) * total // max(count, 1)
    return np.random.default_rng(0).integers(edges[:-1], edges[1:])
