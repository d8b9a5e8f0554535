"""What the explorer shows, as plain arrays and names. The page's scripts get it as `data`."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from somatlas.analysis.clustering.result import Clustering
from somatlas.data.targets import as_array
from somatlas.estimators.som import SOM
from somatlas.explorer import layers
from somatlas.explorer.clusters import describe_clusters
from somatlas.explorer.columns import read_targets_of
from somatlas.explorer.comparison import compare_features
from somatlas.explorer.layers import Layer
from somatlas.explorer.listing import Listing, list_rows, table_of
from somatlas.explorer.notes import notes_on_map, notes_on_rows
from somatlas.grid import Indices
from somatlas.plot.inputs import place


@dataclass
class Content:
    """Everything on the page."""

    grid: dict[str, Any]
    hits: Indices
    total: int
    layers: list[Layer]  # the page opens on the first
    planes: list[Layer]
    clusters: dict[str, Any]
    features: list[dict[str, Any]]
    field: dict[str, Any] | None
    table: dict[str, Any] | None
    notes: list[str]


def gather(
    som: SOM,
    X: Any,
    y: Any,
    clustering: Clustering,
    max_rows: int,
    columns: Any = None,
    time: Any = None,
    listing: Listing | None = None,
) -> Content:
    """Summarise all the rows, and list some. With `max_rows` 0, no summary gives a row away."""
    placed, grid, private = place(som, X), som.grid_, max_rows == 0
    targets, shown = read_targets_of(y, len(placed.neurons)), layers.most_varied(som)
    row_clusters = as_array(clustering.predict(placed.table, placed.neurons))
    # A gross outlier is in no cluster, though its neuron is.
    gross = row_clusters != np.append(clustering.neuron_labels, -1)[placed.neurons]
    table = None
    if not private:
        listing = listing or list_rows(
            som, placed, row_clusters, gross, targets, shown, columns, time, max_rows
        )
        table = table_of(listing, clustering, placed.total)
    noun = listing.get("noun", "cluster") if listing else "cluster"
    return Content(
        grid={"shape": grid.shape, "sides": 6 if grid.hexagonal else 4, "xy": grid.positions},
        hits=placed.hits,
        total=placed.total,
        layers=[
            *(layers.of_target(grid, placed.neurons, each, private) for each in targets),
            *layers.of_map(som, placed.hits, clustering, noun),
        ],
        planes=layers.of_columns(som, placed.hits, shown),
        clusters=describe_clusters(clustering, placed, row_clusters, targets, noun, private),
        features=compare_features(som, placed, gross, shown, private),
        field=layers.patterns(som),
        table=table,
        notes=notes_on_map(som, len(shown)) + notes_on_rows(placed, table),
    )
