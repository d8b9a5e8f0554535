"""The figures and the explorer of a fitted table, from an even sample if the table is huge."""

from __future__ import annotations

from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

from somatlas import SOM, Clustering, explore, plot
from somatlas.cli.console import say
from somatlas.cli.features import Features
from somatlas.cli.listing import ListedRows, even_sample

MOST_ROWS = 1_000_000
_MOST_VALUES = 20_000_000


class Page(NamedTuple):
    """What the explorer says besides the map."""

    title: str
    notes: list[str]
    time: str | None = None  # the column for its timeline


def draw(
    som: SOM,
    features: Features,
    targets: dict[str, pl.Series],
    clustering: Clustering,
    folder: Path,
    format: str,
    page: Page,
    listed: ListedRows,
) -> list[Path]:
    """Write map.html and the figures of the rows that `som` was fitted on; return the figures."""
    total = len(som.labels_)
    places = even_sample(total, min(total, MOST_ROWS, _MOST_VALUES // len(features.columns)))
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
    listing = listed.listing(page.time, targets)
    explore(
        som, rows, y, clustering=clustering, notes=page.notes, title=page.title, listing=listing
    ).save(folder / "map.html")
    return figures
