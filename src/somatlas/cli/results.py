"""The tables that the command writes."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Iterator
from typing import Any, BinaryIO

import numpy as np
import polars as pl

from somatlas import SOM, Clustering, HierarchicalSOM
from somatlas.analysis.clustering import clusters_of
from somatlas.cli.answers import answers, leaves
from somatlas.cli.clusters import Portraits
from somatlas.cli.console import say
from somatlas.cli.features import Features
from somatlas.cli.off_map import OffMap
from somatlas.data.targets import is_categorical
from somatlas.plot.inputs import Model, fitted_map
from somatlas.tables.readings import Column
from somatlas.tables.spelling import FORMULA, GROUPING

_NUMBER = r"^\s*[+-][\d.,]+([eE][+-]?\d+)?%?\s*$"


def placed_rows(
    features: Features, model: Model | HierarchicalSOM, labels: Any = None
) -> Iterator[pl.DataFrame]:
    """Yield the user's rows with their place and the model's answers; without a place it is -1.

    `labels` are the neurons of all rows, if they are known already. If most rows lie off the map,
    that is said on standard error.
    """
    table, start = features.table, 0
    off_map = None if isinstance(model, HierarchicalSOM) else OffMap(fitted_map(model))
    for batch, typed in zip(table.batches(), table.batches(as_typed=True), strict=True):
        frame = features.of(batch)
        X = frame if hasattr(model, "feature_names_in_") else frame.to_numpy()
        if off_map is None:
            added = leaves(model, X)
        else:
            som, known = fitted_map(model), None if labels is None else labels[start:][: len(X)]
            neurons, distances = som._bmus_and_distances(X, known)
            added = _places(som, neurons, getattr(model, "clustering_", None))
            added |= {"distance": distances, **answers(model, X, neurons)}
            off = pl.Series(off_map.mark(frame, neurons, distances))
            added["off_map"] = off.scatter(np.flatnonzero(neurons < 0), None)
        cells = [_with_points(c, typed.cells[c.place]).alias(n) for n, c in table.columns.items()]
        yield pl.DataFrame(cells + _clear_of(list(table.columns), added))
        start += len(X)
    if off_map and (warning := off_map.verdict(list(features.columns.values()))):
        say(warning, sys.stderr)


def _with_points(column: Column, cells: pl.Series) -> pl.Series:
    """Return cells as they were typed, but for decimal commas: the added columns have points."""
    if column.decimal != "," or column.share <= 0.5 or cells.dtype != pl.String:
        return cells
    pointed = cells.str.replace_all(rf"(\d)(?:\.|{GROUPING})(\d)", "${1}${2}").str.replace(",", ".")
    return cells.zip_with(cells.str.contains(r"[\p{L}&&[^eE]]").fill_null(True), pointed)


def neurons_table(som: SOM, clustering: Clustering, targets: dict[str, pl.Series]) -> pl.DataFrame:
    """Return each neuron's place, cluster, rows and targets, then its prototype."""
    names, n_neurons = som._feature_names(), som.grid_.n_neurons
    added = _places(som, np.arange(n_neurons), clustering)
    added |= {"hits": som.build_map("hit").ravel(), "u_matrix": som.build_map("distance").ravel()}
    for name, target in targets.items():
        if _holds_labels(target):
            added[f"majority_{name}"] = _majority(som, target)
        else:
            added[f"mean_{name}"] = som.build_map("metric", y=target).ravel()
    prototypes = dict(zip(names, som.codebook_.reshape(n_neurons, -1).T, strict=True))
    return pl.DataFrame([*_clear_of(names, added), *_clear_of([], prototypes)])


def clusters_table(
    portraits: Portraits, clustering: Clustering, targets: dict[str, pl.Series]
) -> pl.DataFrame:
    """Return each cluster's number of rows and targets, then its mean of every feature."""
    numbers = range(clustering.n_clusters)
    added: dict[str, Any] = {"cluster": numbers, "rows": portraits.sizes}
    for name, target in targets.items():
        y, labelled = pl.col("y"), _holds_labels(target)
        rows = pl.DataFrame({"cluster": clustering.labels, "y": target}).drop_nulls()
        typical = dict(
            rows.group_by("cluster").agg(y.mode().sort().first() if labelled else y.mean()).rows()
        )
        added[f"{'majority' if labelled else 'mean'}_{name}"] = [*map(typical.get, numbers)]
    means = dict(zip(portraits.names, portraits.means.T, strict=True))
    return pl.DataFrame([*_clear_of(portraits.names, added), *_clear_of([], means)])


def write_csv(batches: Iterable[pl.DataFrame], file: BinaryIO) -> None:
    """Write UTF-8 CSV in which an apostrophe keeps text from running as a formula."""

    def safe(text: pl.Series) -> pl.Series:
        risky = text.str.contains(f"^{FORMULA}") & ~text.str.contains(_NUMBER)
        return ("'" + text).zip_with(risky, text) if risky.any() else text

    for number, table in enumerate(batches):
        header = [] if number else [pl.DataFrame([[n] for n in safe(pl.Series(table.columns))])]
        columns = (column.alias(str(place)) for place, column in enumerate(table))
        body = pl.DataFrame(
            [
                safe(c).replace("", None).alias(c.name) if c.dtype == pl.String else c
                for c in columns
            ]
        )
        for part in (*header, *body.iter_slices(50_000)):
            file.write(part.write_csv(include_header=False).encode())


def _holds_labels(target: pl.Series) -> bool:
    return target.dtype == pl.Enum or is_categorical(target)


def _majority(som: SOM, target: pl.Series) -> Any:
    # An Enum's numbers stand in for its labels, which NumPy would hold as a string for each row.
    winners = som.build_map("classification", y=target.to_physical()).ravel().tolist()
    if not isinstance(target.dtype, pl.Enum):
        return winners
    return [None if code is None else target.dtype.categories[int(code)] for code in winners]


def _places(som: SOM, neurons: Any, clustering: Clustering | None) -> dict[str, Any]:
    x, y = np.vstack([som.grid_.positions, [np.nan, np.nan]])[neurons].T
    places = {"neuron": neurons, "som_x": x, "som_y": y}
    if clustering is not None:
        places["cluster"] = clusters_of(clustering.neuron_labels, neurons)
    return places


def _clear_of(names: list[str], added: dict[str, Any]) -> list[pl.Series]:
    """Return the `added` columns, prefixed where the user has a column of that name."""
    taken, columns = set(names), []
    for name, values in added.items():
        while name in taken:
            name = f"som_{name}"
        taken.add(name)
        column = pl.Series("", values)  # Polars reads some names as patterns
        columns.append((column.fill_nan(None) if column.dtype.is_float() else column).alias(name))
    return columns
