"""The rows that the page lists: which they are, and their cells."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, NotRequired, TypedDict

import numpy as np
import polars as pl
from numpy.typing import NDArray

from somatlas.analysis import off_map
from somatlas.analysis.clustering.result import Clustering
from somatlas.estimators.som import SOM
from somatlas.explorer import columns as user
from somatlas.grid import Floats, Indices
from somatlas.plot.inputs import PlacedRows

_USUAL_ROWS, _USUAL_WIDTH = 100_000, 30
_MOST_COLUMNS = 1_000  # of a wider table, only those with planes are listed


class Listing(TypedDict):
    """Rows to list. Each array and series has a value for each."""

    cells: list[tuple[str, pl.Series]]  # the user's columns, by name
    numbers: Indices
    neurons: Indices
    clusters: Indices
    distances: Floats
    off_map: NDArray[np.bool_]
    names: list[str]  # the columns that may identify a row
    time: pl.Series | None  # dates or numbers, with the name for their axis
    noun: NotRequired[str]  # what to call a cluster


def list_rows(
    som: SOM,
    placed: PlacedRows,
    clusters: Indices,
    gross: NDArray[np.bool_],
    targets: list[user.Target],
    with_planes: Indices,
    columns: Any,
    time: Any,
    max_rows: int,
) -> Listing:
    """Return all the rows if there is room, and otherwise the outliers and a sample."""
    table, n_columns = placed.table, som.map_.schema.encoding.n_columns
    places = np.arange(n_columns) if n_columns <= _MOST_COLUMNS else with_planes
    further = user.further_columns(table, columns)
    neurons, distances, off, _ = off_map.place(som.map_, table, placed.neurons)
    width = len({name for name, _ in further}) + len(places) + len(targets)
    rows = _choose(gross | off | (neurons < 0), distances, width, max_rows)
    cells = [(name, user.cells_of(column, rows)) for name, column in further]
    own = [(each.name, each.cells(rows)) for each in targets] + user.own_columns(
        table, rows, places
    )
    names = [name for name, _ in cells if name not in dict(own)]
    cells += [(name, column) for name, column in own if not _repeats(name, column, cells)]
    return {
        "cells": cells,
        "numbers": rows if placed.numbers is None else placed.numbers[rows],
        "neurons": neurons[rows],
        "clusters": clusters[rows],
        "distances": distances[rows],
        "off_map": off[rows],
        "names": names,
        "time": _time(time, cells, rows, len(neurons)),
    }


def _repeats(name: str, column: pl.Series, cells: user.Named) -> bool:
    """Return whether one of the `cells` has this name and these values."""
    texts = (_as_text(other) for key, other in cells if key == name)
    return any(text.equals(_as_text(column)) for text in texts)


def _choose(outliers: NDArray[np.bool_], distances: Floats, width: int, most: int) -> Indices:
    room = max(most, _USUAL_ROWS) * _USUAL_WIDTH // width
    if len(outliers) <= min(most, room):
        return np.arange(len(outliers))
    # A sample serves as well at a third of the size, and the page stays light.
    count, far, others = min(most, room // 3), np.flatnonzero(outliers), np.flatnonzero(~outliers)
    far = far[np.argsort(-distances[far], kind="stable")[: min(most, room)]]
    wanted = min(count, most - len(far), len(others))
    return np.union1d(far, np.random.default_rng(0).choice(others, wanted, replace=False))


def _time(
    time: Any, cells: list[tuple[str, pl.Series]], rows: Indices, count: int
) -> pl.Series | None:
    if time is None:
        dated = (c.alias(name) for name, c in cells if c.dtype in (pl.Date, pl.Datetime))
        return next(dated, None)
    if isinstance(time, str):
        if time not in dict(cells):
            raise ValueError(f"time names {time!r}, which is not in X, its index, y or columns.")
        name, values = time, dict(cells)[time]
    else:
        user.require_column(time, count, "time")
        name, values = str(getattr(time, "name", None) or "time"), user.cells_of(time, rows)
        if name not in dict(cells):
            cells.insert(0, (name, values))
    if (
        values.dtype == pl.String
        and values.cast(pl.Float64, strict=False).count() == values.count()
    ):
        values = values.cast(pl.Float64)
    if not (values.dtype.is_numeric() or values.dtype in (pl.Date, pl.Datetime)):
        raise ValueError("time must hold dates or numbers. Convert text to dates first.")
    return values.alias(name)


def table_of(listing: Listing, clustering: Clustering, total: int) -> dict[str, Any]:
    """Return the listed rows as the page takes them."""
    neurons, noun = listing["neurons"], listing.get("noun", "cluster")
    ours = ["row", "neuron", "som_x", "som_y", noun, "distance", "off_map"]
    return {
        "isSample": len(neurons) < total,
        "columns": [
            {"name": name, "cells": _packed(cells), "identifies": name in listing["names"]}
            for name, cells in listing["cells"]
        ],
        "added": _clear_of((name for name, _ in listing["cells"]), ours),
        "numbers": listing["numbers"],
        "neurons": neurons,
        "clusters": listing["clusters"],
        "distances": listing["distances"],
        "offMap": listing["off_map"],
        "gross": listing["clusters"] != np.append(clustering.neuron_labels, -1)[neurons],
        "time": None if listing["time"] is None else _axis(listing["time"]),
    }


def _clear_of(taken: Iterable[str], names: list[str]) -> list[str]:
    """Return the `names`, prefixed where the user has a column of that name."""
    taken = set(taken)
    while taken.intersection(names):
        names = [f"som_{name}" if name in taken else name for name in names]
    return names


def _axis(times: pl.Series) -> dict[str, Any] | None:
    name, dated, times = times.name, times.dtype.is_temporal(), times.alias("")
    if dated:  # the page shows the clock's time, whatever the reader's zone
        times = times.dt.replace_time_zone(None) if times.dtype == pl.Datetime else times
        times = times.cast(pl.Datetime("ms")).dt.epoch("ms")
    values = times.cast(pl.Float64).to_numpy()
    return {"name": name, "dated": dated, "values": values} if np.isfinite(values).any() else None


def _packed(cells: pl.Series) -> Any:
    """Return floats as an array, and all else as text with a zero byte between the cells."""
    if cells.dtype.is_float():
        return cells.to_numpy()
    text = _as_text(cells).str.replace_all("\0", "\ufffd", literal=True)
    return text.str.join("\0").item().encode()


def _as_text(cells: pl.Series) -> pl.Series:
    if cells.dtype.is_nested() or cells.dtype in (pl.Object, pl.Binary, pl.Duration):
        return pl.Series(["" if cell is None else str(cell) for cell in cells.to_list()])
    text = cells.cast(pl.String).fill_null("")
    return text.str.replace(r"\.0+($|[+-])", "${1}") if cells.dtype == pl.Datetime else text
