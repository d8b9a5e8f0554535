"""The figures and the explorer of a fitted table, from an even sample if the table is huge."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from somatlas import SOM, Clustering, plot
from somatlas.cli.batches import Features
from somatlas.explorer import Explorer
from somatlas.explorer.content import Content, gather
from somatlas.explorer.page import render
from somatlas.grid import Indices

MOST_ROWS = 1_000_000
_MOST_VALUES = 20_000_000
_PAGE_ROWS = 10_000


class _Placed(SOM):
    """A fitted map that knows where the `rows` to be drawn lie, and so never searches for them."""

    rows: pl.DataFrame
    neurons: Indices

    def predict(self, X: Any) -> Any:
        return self.neurons if X is self.rows else super().predict(X)

    def build_map(self, kind: str, X: Any = None, y: Any = None, **options: Any) -> Any:
        # Without rows, a map counts the hits of all that it was fitted on.
        return super().build_map(kind, None if kind == "hit" else X, y, **options)


def draw(
    som: SOM,
    features: Features,
    y: pl.Series | None,
    clustering: Clustering,
    folder: Path,
    format: str,
    title: str,
) -> list[Path]:
    """Write map.html and the figures of the rows that `som` was fitted on; return the figures."""
    total = features.source.length
    places = _even_sample(total, min(total, MOST_ROWS, _MOST_VALUES // len(features.each)))
    placed = _Placed()
    placed.__dict__ = vars(som).copy()
    placed.rows, placed.neurons = _take(features, places), som.labels_[places]
    if y is not None:
        y = y.gather(places).cast(pl.String if y.dtype == pl.Enum else y.dtype)
    figures = plot.save_all(
        placed, placed.rows, y, folder=folder, format=format, clustering=clustering
    )
    content = gather(placed, placed.rows, y, clustering, _PAGE_ROWS)
    if len(places) < total:
        sampled = f"an even sample of {len(places):,} of the {total:,} rows. Hits count them all."
        print(f"The figures and the explorer show {sampled}")
        _refer_to_all_rows(content, places, som.build_map("hit").ravel(), sampled)
    Explorer(render(som.grid_, content, title)).save(folder / "map.html")
    return figures


def _even_sample(total: int, count: int) -> Indices:
    """Return a row from each of `count` stretches: a random one, as rows may come in cycles."""
    edges = np.arange(count + 1) * total // count
    return np.random.default_rng(0).integers(edges[:-1], edges[1:])


def _take(features: Features, places: Indices) -> pl.DataFrame:
    parts, start = [], 0
    for batch in features:
        first, last = places.searchsorted([start, start + len(batch)])
        parts.append(batch if last - first == len(batch) else batch[places[first:last] - start])
        start += len(batch)
    return pl.concat(parts, rechunk=False)


def _refer_to_all_rows(content: Content, places: Indices, hits: Indices, sampled: str) -> None:
    """Give a page that was made from a sample the whole table's hits and row numbers."""
    content.hits = hits
    content.layers = [
        layer._replace(values=np.where(hits > 0, hits, np.nan)) if layer.name == "Hits" else layer
        for layer in content.layers
    ]
    name, shown = content.columns[0]
    content.columns[0] = name, places[shown]
    content.notes = [note for note in content.notes if "sample" not in note]
    content.notes.append(f"This page shows {sampled} The table holds {len(shown):,}.")
