"""A Python user's targets, index and further columns, as cells for the page's table."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from somatlas.data.sparse import SparseValues
from somatlas.data.table import Table
from somatlas.data.targets import (
    as_array,
    is_categorical,
    read_targets,
    separate_targets,
    target_names,
)
from somatlas.grid import Indices
from somatlas.plot.classes import named_classes

Named = list[tuple[str, Any]]


class Target(NamedTuple):
    """A column of `y`: numbers, or places among its `classes`, with -1 for none."""

    name: str
    values: NDArray[Any]
    classes: list[str] | None = None

    def cells(self, rows: Indices) -> pl.Series:
        """Return the target of these `rows`."""
        if self.classes is None:
            return pl.Series(self.values[rows])
        return pl.Series([*self.classes, ""]).gather(self.values[rows])


def read_targets_of(y: Any, count: int) -> list[Target]:
    """Return each column of `y`."""
    targets = []
    for part in separate_targets(y):
        if is_categorical(part):
            classes, codes = named_classes(part, count)
            targets.append(Target(target_names(part)[0], codes, classes))
        else:
            values = read_targets(part, count).reshape(count, -1)
            targets += map(Target, target_names(part, values.shape[1]), values.T)
    return targets


def further_columns(table: Table, columns: Any) -> Named:
    """Return the index of a `table`, unless it only counts the rows, and the further `columns`."""
    found, count = _index_of(table), len(table.values)
    if isinstance(columns, pl.DataFrame):
        found += [(column.name, column) for column in columns]
    elif isinstance(columns, Mapping) or hasattr(columns, "columns"):
        found += [(str(name), column) for name, column in columns.items()]
    elif isinstance(columns, str):
        raise ValueError(f"columns must hold a value for each row. Pass table[{columns!r}].")
    elif columns is not None:
        found.append((str(getattr(columns, "name", None) or "name"), columns))
    for name, column in found:
        require_column(column, count, f"Column {name!r} of columns")
    return found


def require_column(values: Any, count: int, name: str) -> None:
    """Refuse anything but one value for each of `count` rows."""
    if (shape := getattr(values, "shape", None) or np.shape(values)) != (count,):
        raise ValueError(
            f"{name} must hold a value for each of the {count:,} rows of X; "
            f"its shape is {tuple(shape)}."
        )


def own_columns(table: Table, rows: Indices, places: Indices) -> Named:
    """Return the columns of an encoded `table` at these `places`, as they were given."""
    assert table.encoding is not None
    names, given = table.encoding.column_names, table.as_given()
    present = np.arange(len(names)) if table.present is None else np.array(table.present)
    taken = np.flatnonzero(np.isin(present, places))
    if table.library == "polars":
        frame = table.source
        return [(names[present[j]], cells_of(frame.to_series(int(j)), rows)) for j in taken]
    if hasattr(table.source, "iloc") and table.source.shape[1:] == given.values.shape[1:]:
        return [(names[present[j]], cells_of(table.source.iloc[:, j], rows)) for j in taken]
    if isinstance(given.values, SparseValues):
        block = given.values.matrix[rows][:, taken].toarray()
    else:
        block = as_array(given.values[rows[:, None], taken])
    cells = []
    for j, values in zip(taken, block.T, strict=True):
        if levels := given.levels.get(int(j)):
            labels = np.array([*levels.values, None], object)
            values = labels[np.nan_to_num(values, nan=-1).astype(np.int64)]
        cells.append((names[present[j]], cells_of(values, np.arange(len(rows)))))
    return cells


def cells_of(column: Any, rows: Indices) -> pl.Series:
    """Return some `rows` of a column of any library, as numbers, dates or text."""
    if isinstance(column, pl.Series):
        return column.alias("").gather(rows)  # Polars reads some names as patterns
    if hasattr(column, "isna"):  # pandas
        column = column.array.take(rows)
        column = column.tz_localize(None) if getattr(column, "tz", None) else column
        values = np.asarray(column)
        gapped_integers = column.dtype.kind in "iu" and values.dtype.kind == "f"
        if gapped_integers or values.dtype.kind not in "biufM":
            values = np.array(column.astype(object), object)
            values[column.isna()] = None
    elif hasattr(column, "detach"):  # torch
        values = as_array(column)[rows]
    else:
        values = np.asarray(column, object if isinstance(column, list | tuple) else None)[rows]
    if values.dtype.kind == "M":
        return pl.Series(values.astype("datetime64[us]"))
    if values.dtype.kind in "biuf":
        return pl.Series(values.astype(np.float32) if values.dtype == np.float16 else values)
    items = [None if item is None or item != item else item for item in values.tolist()]
    kinds = set(map(type, items)) - {type(None)}
    if len(kinds) == 1 and (kinds <= {float, np.float64} or hasattr(kinds.pop(), "toordinal")):
        return pl.Series(items)
    return pl.Series([None if item is None else str(item) for item in items], dtype=pl.String)


def _index_of(table: Table) -> Named:
    index = table.index
    if index is None and table.field and table.field.dims:  # a DataArray's first coordinate
        index = table.source.indexes.get(table.source.dims[0])
    if index is None:
        return []
    levels = [index.get_level_values(place) for place in range(index.nlevels)]
    counts_rows = index.dtype.kind == "i" and np.array_equal(index, np.arange(len(index)))
    if counts_rows and index.name is None:
        return []
    return [("index" if level.name is None else str(level.name), level) for level in levels]
