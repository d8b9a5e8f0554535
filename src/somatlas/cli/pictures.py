"""The figures and the explorer of a fitted table, from an even sample if the table is huge."""

from __future__ import annotations

from pathlib import Path

import numpy as np
import polars as pl
from numpy.typing import NDArray

from somatlas import SOM, Clustering, explore, plot
from somatlas.cli.console import say
from somatlas.cli.features import Features

MOST_ROWS = 1_000_000
_MOST_VALUES = 20_000_000


def draw(
    som: SOM,
    features: Features,
    targets: dict[str, pl.Series],
    clustering: Clustering,
    folder: Path,
    format: str,
    title: str,
) -> list[Path]:
    """Write map.html and the figures of the rows that `som` was fitted on; return the figures."""
    total = len(som.labels_)
    places = _even_sample(total, min(total, MOST_ROWS, _MOST_VALUES // len(features.columns)))
    table, hits = features.take(places), som.build_map("hit").ravel()
    rows = plot.PlacedRows(
        table, som.labels_[places], hits, total, np.flatnonzero(features.chosen)[places]
    )
    columns = [
        y.gather(places).cast(pl.String if y.dtype == pl.Enum else y.dtype).alias(name)
        for name, y in targets.items()
    ]
    y = pl.DataFrame(columns) if len(columns) > 1 else next(iter(columns), None)
    figures = plot.save_all(som, rows, y, folder=folder, format=format, clustering=clustering)
    if rows.sample_note:
        say(f"The figures and the explorer show {rows.sample_note}")
    explore(som, rows, y, clustering=clustering, title=title).save(folder / "map.html")
    return figures


def _even_sample(total: int, count: int) -> NDArray[np.int64]:
    """Return a row from each of `count` stretches: a random one, as rows may come in cycles."""
    edges = np.arange(count + 1) * total // count
    return np.random.default_rng(0).integers(edges[:-1], edges[1:])
