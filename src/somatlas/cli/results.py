"""The tables that the command writes."""

from __future__ import annotations

import io
import sys
from collections.abc import Iterable, Iterator
from typing import Any, BinaryIO

import numpy as np
import polars as pl

from somatlas import SOM, Clustering, HierarchicalSOM
from somatlas.cli.answers import answers, leaves, rows_remembered
from somatlas.cli.console import say
from somatlas.cli.features import Features
from somatlas.cli.inputs import as_input, encoding_of
from somatlas.cli.unknown_levels import UnknownLevels
from somatlas.tables import FORMULA, GROUPING, Column, Table

_NUMBER = r"^\s*[+-][\d.,]+([eE][+-]?\d+)?%?\s*$"


def placed_rows(
    features: Features,
    model: Any,
    partitions: dict[str, Clustering],
    labels: Any = None,
    further: dict[str, Any] | None = None,
) -> Iterator[pl.DataFrame]:
    """Yield the user's rows with their place and the model's answers; without a place it is -1.

    `labels` are the neurons of all rows, if they are known already, and `further` are more columns
    for all rows. If most rows lie off the map, that is said on standard error.
    """
    table, som, unknown = features.table, getattr(model, "som_", model), UnknownLevels(features)
    names = [features.columns.get(name, name) for name in encoding_of(model).column_names]
    start, n_placed, blamed = 0, 0, np.zeros(len(names), np.int64)
    earlier: list[pl.DataFrame] = []  # the end of the batches so far, for lags to reach into
    for batch, typed in zip(table.batches(), table.batches(as_typed=True), strict=True):
        frame = features.of(batch, typed)
        unknown.add(typed)
        joined = pl.concat([*earlier, frame])
        earlier = [joined.tail(count)] if (count := rows_remembered(model)) else []
        X = as_input(model, frame)
        if isinstance(model, HierarchicalSOM):
            added = leaves(model, X)
        else:
            known = None if labels is None else labels[start : start + len(X)]
            neurons, distances, off_map, furthest = som.place(X, known)
            added = _places(som, neurons)
            added |= {name: each.predict(X, neurons) for name, each in partitions.items()}
            added |= {"distance": distances, **answers(model, as_input(model, joined), neurons)}
            added |= {name: each[start : start + len(X)] for name, each in (further or {}).items()}
            added["off_map"] = pl.Series(off_map).scatter(np.flatnonzero(neurons < 0), None)
            n_placed += int((neurons >= 0).sum())
            blamed += np.bincount(furthest, minlength=len(names))
        cells = [_with_points(c, typed.cells[c.place]).alias(n) for n, c in table.columns.items()]
        yield pl.DataFrame(cells + _clear_of(list(table.columns), added))
        start += len(X)
    unknown.warn()
    if 2 * blamed.sum() > n_placed:
        say(
            f"Warning: {blamed.sum():,} of {n_placed:,} rows lie off the map, so their neurons say "
            f"little. Column {names[blamed.argmax()]!r} is furthest from what the model has seen. "
            "Is it in other units?",
            sys.stderr,
        )


def _with_points(column: Column, cells: pl.Series) -> pl.Series:
    """Return cells as they were typed, but for decimal commas: the added columns have points."""
    if column.decimal != "," or column.share <= 0.5 or cells.dtype != pl.String:
        return cells
    pointed = cells.str.replace_all(rf"(\d)(?:\.|{GROUPING})(\d)", "${1}${2}").str.replace(",", ".")
    return cells.zip_with(cells.str.contains(r"[\p{L}&&[^eE]]").fill_null(True), pointed)


def neurons_table(
    som: SOM, partitions: dict[str, Clustering], targets: dict[str, pl.Series]
) -> pl.DataFrame:
    """Return each neuron's place, cluster, rows and targets, then its prototype."""
    names, n_neurons = som.map_.schema.names, som.grid_.n_neurons
    added = _places(som, np.arange(n_neurons))
    added |= {name: each.neuron_labels.ravel() for name, each in partitions.items()}
    added |= {"hits": som.build_map("hit").ravel(), "u_matrix": som.build_map("distance").ravel()}
    for name, target in targets.items():
        if _holds_labels(target):
            added[f"majority_{name}"] = _majority(som, target)
        else:
            added[f"mean_{name}"] = som.build_map("metric", y=target).ravel()
    prototypes = dict(zip(names, som.codebook_.reshape(n_neurons, -1).T, strict=True))
    prototypes = _with_commonest_levels(prototypes, encoding_of(som))
    return pl.DataFrame([*_clear_of(list(prototypes), added), *_clear_of([], prototypes)])


def clusters_table(
    title: str, portraits: pl.DataFrame, clustering: Clustering, targets: dict[str, pl.Series]
) -> pl.DataFrame:
    """Return each cluster's number of rows and targets, then its mean of every feature.

    Rows that are in no cluster get a last line, numbered -1.
    """
    noise, *sizes = np.bincount(clustering.labels + 1, minlength=clustering.n_clusters + 1)
    numbers = [*range(clustering.n_clusters), *([-1] if noise else [])]
    added: dict[str, Any] = {title: numbers, "rows": [*sizes, noise][: len(numbers)]}
    for name, target in targets.items():
        y, labelled = pl.col("y"), _holds_labels(target)
        rows = pl.DataFrame({"cluster": clustering.labels, "y": target}).drop_nulls()
        typical = dict(
            rows.group_by("cluster").agg(y.mode().sort().first() if labelled else y.mean()).rows()
        )
        added[f"{'majority' if labelled else 'mean'}_{name}"] = [*map(typical.get, numbers)]
    found = dict(portraits.group_by("feature").agg("mean").rows())
    means = {
        name: [*found.get(name, []), None][: len(numbers)] for name in clustering.som.schema.names
    }
    means = _with_commonest_levels(means, clustering.som.schema.encoding)
    return pl.DataFrame([*_clear_of(list(means), added), *_clear_of([], means)])


def _with_commonest_levels(features: dict[str, Any], encoding: Any) -> dict[str, Any]:
    """Put a column with each category's commonest level before the shares of its levels."""
    columns = {}
    for place, name in enumerate(encoding.column_names):
        own = {key: features[key] for key in encoding.feature_names[encoding.features_of(place)]}
        if place in encoding.nominal:
            shares = np.array(list(own.values()), float)
            commonest = pl.Series(encoding.levels[place].values).gather(shares.argmax(axis=0))
            columns[name] = commonest.scatter(np.flatnonzero(np.isnan(shares[0])), None)
        columns |= own
    return columns


def write_csv(batches: Iterable[pl.DataFrame], file: BinaryIO, source: Table | None = None) -> None:
    """Write UTF-8 CSV in which an apostrophe keeps text from running as a formula.

    Columns that were parsed as plain numbers throughout their `source` need no look.
    """
    given = source.columns.items() if source else ()
    numbers = {name for name, column in given if all(kind.is_numeric() for kind in column.dtypes)}

    def safe(text: pl.Series) -> pl.Series:
        risky = text.str.contains(f"^{FORMULA}") & ~text.str.contains(_NUMBER)
        return ("'" + text).zip_with(risky, text) if risky.any() else text

    for number, table in enumerate(batches):
        header = [] if number else [pl.DataFrame([[n] for n in safe(pl.Series(table.columns))])]
        columns = (column.alias(str(place)) for place, column in enumerate(table))
        body = pl.DataFrame(
            [
                safe(c).replace("", None).alias(c.name)
                if c.dtype == pl.String and name not in numbers
                else c
                for name, c in zip(table.columns, columns, strict=True)
            ]
        )
        for part in (*header, *body.iter_slices(50_000)):
            part.write_csv(buffer := io.BytesIO(), include_header=False)
            file.write(buffer.getbuffer())


def _holds_labels(target: pl.Series) -> bool:
    from somatlas.plot import is_categorical  # `predict` is not to wait for matplotlib

    return target.dtype == pl.Enum or is_categorical(target)


def _majority(som: SOM, target: pl.Series) -> Any:
    # An Enum's numbers stand in for its labels, which NumPy would hold as a string for each row.
    winners = som.build_map("classification", y=target.to_physical()).ravel().tolist()
    if not isinstance(target.dtype, pl.Enum):
        return winners
    return [None if code is None else target.dtype.categories[int(code)] for code in winners]


def _places(som: SOM, neurons: Any) -> dict[str, Any]:
    x, y = np.vstack([som.grid_.positions, [np.nan, np.nan]])[neurons].T
    return {"neuron": neurons, "som_x": x, "som_y": y}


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
