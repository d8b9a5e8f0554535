"""Each cluster's size, and the columns that set it apart."""

from __future__ import annotations

from typing import Any

import numpy as np
import polars as pl

from somatlas.analysis import maps
from somatlas.analysis.clustering.result import Clustering
from somatlas.explorer.columns import Target
from somatlas.explorer.layers import FEWEST_ROWS, colors_of
from somatlas.grid import Indices
from somatlas.plot.inputs import PlacedRows

_MOST_TRAITS = 3
_NOTABLE = 0.5  # standard deviations, for a further column to be worth naming


def describe_clusters(
    clustering: Clustering,
    placed: PlacedRows,
    row_clusters: Indices,
    targets: list[Target],
    noun: str,
    private: bool,
) -> dict[str, Any]:
    """Return the verdict, each neuron's cluster, and each cluster's colour, size and traits."""
    count, labels = clustering.n_clusters, clustering.neuron_labels.ravel()
    if len(row_clusters) == placed.total:
        sizes = np.bincount(row_clusters + 1, minlength=count + 1)[1:]
    else:
        sizes = np.bincount(labels + 1, placed.hits, count + 1)[1:]
    traits: list[list[dict[str, Any]]] = [[] for _ in range(count)]
    # The mean of a tiny cluster would also show in the range of the others' means.
    fitted_sizes = np.bincount(labels + 1, clustering.neuron_weights.ravel(), count + 1)[1:]
    if count > 1 and not (private and min(sizes.min(), fitted_sizes.min()) < FEWEST_ROWS):
        for (number,), portrait in _portraits(clustering, placed).group_by("cluster"):
            traits[number] = _traits(portrait)
    return {
        "noun": noun,
        "verdict": clustering.verdict,
        "labels": labels,
        "colors": colors_of(count),
        "sizes": sizes.tolist(),
        "traits": traits,
        "targets": [] if private else [_typical(t, row_clusters, count) for t in targets[:2]],
    }


def _typical(target: Target, clusters: Indices, count: int) -> dict[str, Any]:
    """Return each cluster's mean target, or its commonest label and the share of that."""
    name, values, classes = target
    if classes is None:
        return {
            "name": name,
            "values": maps.reduce_target(clusters, values, count, "mean").tolist(),
        }
    known, width = (clusters >= 0) & (values >= 0), max(len(classes), 1)
    votes = np.bincount(clusters[known] * width + values[known], minlength=count * width)
    votes = votes.reshape(count, width)
    return {
        "name": name,
        "labels": [classes[row.argmax()] if row.any() else None for row in votes],
        "values": (votes.max(axis=1) / np.maximum(votes.sum(axis=1), 1)).tolist(),
    }


def _portraits(clustering: Clustering, placed: PlacedRows) -> pl.DataFrame:
    """Describe the clusters by the map's own sums, unless those are lacking or in other units."""
    distance, needed = clustering.som.distance, ["mean", "std", "others_low", "separation"]
    if not (distance.directional or distance.aligns):
        portraits = clustering.describe().drop_nulls(needed)
        if len(portraits):
            return portraits
    return clustering.describe(placed.table).drop_nulls(needed)


def _traits(portrait: pl.DataFrame) -> list[dict[str, Any]]:
    traits: dict[str, dict[str, Any]] = {}  # one for each column
    for row in portrait.iter_rows(named=True):
        if len(traits) == _MOST_TRAITS or (traits and row["separation"] < _NOTABLE):
            break
        level, feature = row.get("level"), row["feature"]
        column = feature if level is None else feature.removesuffix(f"={level}")
        trait = {"column": column, "level": level, "isShare": column != feature}
        values = [row["mean"], row["others_low"], row["others_high"]]
        traits.setdefault(column, trait | {"values": values, "deviation": row["std"]})
    return list(traits.values())
