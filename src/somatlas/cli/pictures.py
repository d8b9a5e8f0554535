"""The figures and the explorer of a fitted table, from an even sample if the table is huge."""

from __future__ import annotations

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from somatlas import SOM, Clustering, explore, plot
from somatlas.cli.console import say
from somatlas.cli.features import Features
from somatlas.cli.listing import even_sample

MOST_ROWS = 1_000_000
_MOST_VALUES = 20_000_000


class Page(NamedTuple):
    """What the explorer says besides the map."""

    title: str
    notes: list[str]
    time: str | None = None  # the column for its timeline


class Shown(NamedTuple):
    """A map, and what is shown on it of the rows that it was fitted on."""

    som: SOM
    rows: plot.PlacedRows
    y: pl.DataFrame | pl.Series | None
    clustering: Clustering

    @classmethod
    def of(
        cls, som: SOM, features: Features, targets: dict[str, pl.Series], clustering: Clustering
    ) -> Shown:
        """Take all the rows, or an even sample of a huge table."""
        total = len(som.labels_)
        places = even_sample(total, min(total, MOST_ROWS, _MOST_VALUES // len(features.columns)))
        table, hits = features.take(places), som.build_map("hit").ravel()
        rows = plot.PlacedRows(
            table, som.labels_[places], hits, total, np.flatnonzero(features.chosen)[places]
        )
        if rows.sample_note:
            say(f"The figures and the explorer show {rows.sample_note}")
        columns = [
            y.gather(places).cast(pl.String if y.dtype == pl.Enum else y.dtype).alias(name)
            for name, y in targets.items()
        ]
        y = pl.DataFrame(columns) if len(columns) > 1 else next(iter(columns), None)
        return cls(som, rows, y, clustering)

    def save_figures(self, folder: Path, format: str) -> list[Path]:
        """Write the figures, and return them."""
        return plot.save_all(*self[:3], folder=folder, format=format, clustering=self.clustering)

    def save_page(self, folder: Path, page: Page, listing: Any) -> None:
        """Write map.html."""
        options: dict[str, Any] = {"notes": page.notes, "title": page.title, "listing": listing}
        explore(*self[:3], clustering=self.clustering, **options).save(folder / "map.html")
