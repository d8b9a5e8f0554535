"""What the explorer shows, as plain arrays and names."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from somatlas.analysis import maps
from somatlas.analysis.clustering.result import Clustering
from somatlas.data.targets import (
    as_array,
    is_categorical,
    read_targets,
    separate_targets,
    target_names,
)
from somatlas.estimators.som import SOM
from somatlas.grid import Floats, Indices
from somatlas.plot.canvas import MOST_CLASSES
from somatlas.plot.classes import named_classes
from somatlas.plot.inputs import PlacedRows, place

_ROW_VALUES = 400_000
_NEURON_VALUES = 1_000_000


class Layer(NamedTuple):
    """A value for each neuron, NaN where it has none; with `classes`, a place among those."""

    name: str
    values: NDArray[Any]
    classes: list[str] | None = None


@dataclass
class Content:
    """Everything on the page."""

    layers: list[Layer]
    features: list[Layer]
    hits: Indices
    # For each feature and neuron: the mean of its rows' z-scores, and how many have a value.
    deviations: list[Floats] = field(default_factory=list)
    counts: list[Indices] = field(default_factory=list)
    columns: list[tuple[str, NDArray[Any]]] = field(default_factory=list)  # the second is "neuron"
    notes: list[str] = field(default_factory=list)


def gather(som: SOM, X: Any, y: Any, clustering: Clustering, max_rows: int) -> Content:
    """Summarise all the rows, and take at most `max_rows` of them."""
    placed, grid, clusters = place(som, X), som.grid_, clustering.neuron_labels.ravel()
    table, labels, hits = placed.table, placed.neurons, placed.hits
    layers = [
        Layer("U-matrix", som.build_map("distance").ravel()),
        Layer("Hits", np.where(hits > 0, hits, np.nan)),
        _classes("Clusters", clusters, [str(number) for number in range(clustering.n_clusters)])
        if clustering.n_clusters <= MOST_CLASSES
        else Layer("Clusters", np.where(clusters < 0, np.nan, clusters)),
    ]
    targets: list[tuple[str, NDArray[Any]]] = []
    for target in separate_targets(y):
        if is_categorical(target):
            name, (names, codes) = target_names(target)[0], named_classes(target, len(labels))
            majority = maps.majority(grid, labels, codes, len(names))
            layers.append(_classes(f"Majority {name}", majority, names))
            targets.append((name, np.array([*names, ""], object)[codes]))
            continue
        values = read_targets(target, len(labels)).reshape(len(labels), -1)
        for name, column in zip(target_names(target, values.shape[1]), values.T, strict=True):
            means = maps.reduce_target(labels, column, grid.n_neurons, "mean")
            layers.append(Layer(f"Mean {name}", means))
            targets.append((name, column))
    names, codebook = som.map_.schema.names, som.codebook_.reshape(grid.n_neurons, -1)
    shown = _most_varied(som, codebook)
    content = Content(layers, [Layer(names[j], codebook[:, j]) for j in shown], hits)
    if len(shown) < len(names):
        content.notes.append(
            f"The {len(shown):,} features that vary most have layers, of {len(names):,}."
        )
    for j in shown:
        # Where rows are left out, a neuron's mean must not give away its only row.
        column = (
            as_array(table.values[:, j]).astype(np.float64) if max_rows else codebook[labels, j]
        )
        _add_deviations(content, labels, column)
    count = min(max_rows, max(_ROW_VALUES // (len(names) + len(targets) + 3), 1), len(labels))
    if count:
        _add_rows(content, placed, count, names, clustering, targets)
    else:
        content.notes.append(
            "The rows are left out of this page; neurons are compared by their prototypes."
        )
    return content


def _classes(name: str, codes: Indices, names: list[str]) -> Layer:
    return Layer(name, np.where(codes < 0, np.nan, codes), names)


def _most_varied(som: SOM, codebook: Floats) -> Indices:
    spread = codebook.std(axis=0) / som.map_.schema.scaling.unit.numpy()
    return np.sort(np.argsort(-spread, kind="stable")[: max(_NEURON_VALUES // len(codebook), 1)])


def _add_deviations(content: Content, labels: Indices, column: Floats) -> None:
    known = (labels >= 0) & ~np.isnan(column)
    labels, column, n_neurons = labels[known], column[known], len(content.hits)
    varies = len(column) and np.ptp(column)
    scores = (column - column.mean()) / column.std() if varies else np.zeros_like(column)
    content.deviations.append(np.nan_to_num(maps.reduce_target(labels, scores, n_neurons, "mean")))
    content.counts.append(maps.hits(labels, n_neurons))


def _add_rows(
    content: Content,
    placed: PlacedRows,
    count: int,
    names: list[str],
    clustering: Clustering,
    targets: list[tuple[str, NDArray[Any]]],
) -> None:
    table, labels = placed.table, placed.neurons
    rows = np.sort(np.random.default_rng(0).choice(len(labels), count, replace=False))
    if placed.sample_note:
        content.notes.append(f"This page shows {placed.sample_note} The table holds {count:,}.")
    elif count < len(labels):
        content.notes.append(
            f"The table holds a random sample of {count:,} of the {len(labels):,} rows. "
            "The map and the comparison use them all."
        )
    numbers = table.source.index if hasattr(table.source, "iloc") else placed.numbers
    index = rows if numbers is None else as_array(numbers[rows])
    if index.dtype.kind not in "iu" or np.abs(index).max() >= 2**31:
        index = np.array([str(label) for label in index])
    content.columns = [("row", index), ("neuron", labels[rows])]
    content.columns.append(("cluster", as_array(clustering.predict(table, labels))[rows]))
    content.columns += ((name, values[rows]) for name, values in targets)
    content.columns += zip(names, as_array(table.values[rows]).astype(np.float64).T, strict=True)
