"""A new table as the input of a saved model, which may have been fitted in Python."""

from __future__ import annotations

from collections.abc import Collection
from pathlib import Path
from typing import Any

import polars as pl

from somatlas import HierarchicalSOM
from somatlas.cli.categories import Category
from somatlas.cli.features import IN_DAYS, Features, find_column
from somatlas.tables import Options, Reading, Table, plain


def encoding_of(model: Any) -> Any:
    """Return what a model knows of its columns."""
    som = model.maps_[()] if isinstance(model, HierarchicalSOM) else getattr(model, "som_", model)
    return som.map_.schema.encoding


def read_for(model: Any, path: Path, options: Options) -> Features:
    """Return the columns of a table that `model` needs, read as they were for its fit."""
    encoding = encoding_of(model)
    if hasattr(model, "feature_names_in_"):
        names = encoding.column_names
        memory = getattr(model, "table_reading_", None) or _assumed_reading(names, encoding)
        table = Table(path, options, memory)
        wanted = [n if n in memory["columns"] else n.removesuffix(IN_DAYS) for n in names]
        unneeded = _unneeded(encoding, wanted, table.columns)
        columns = {
            place: find_column(table, name, "which the model needs")
            for place, name in enumerate(wanted)
            if place not in unneeded
        }
    else:
        table = _read_by_place(path, options, encoding)
        columns = {p: name for p, name in enumerate(table.columns) if p not in encoding.empty}
    table.require_readable(columns.values())
    names = encoding.column_names
    return Features.of_all_rows(
        table,
        {names[place]: column for place, column in columns.items()},
        {
            names[p]: Category(levels.values)
            for p, levels in encoding.levels.items()
            if p in columns
        },
    )


def as_input(model: Any, frame: pl.DataFrame) -> Any:
    """Return features as `model` takes them. A column that they lack is empty."""
    encoding = encoding_of(model)
    if frame.width < encoding.n_columns:
        given = {column.name: column for column in frame}
        empty = pl.repeat(None, len(frame), dtype=pl.Float64, eager=True)
        frame = pl.DataFrame([given.get(n, empty).alias(n) for n in encoding.column_names])
    return frame if hasattr(model, "feature_names_in_") or encoding.levels else frame.to_numpy()


def _read_by_place(path: Path, options: Options, encoding: Any) -> Table:
    table = Table(path, options)
    if len(table.columns) != encoding.n_columns:
        raise ValueError(
            f"The model's {encoding.n_columns} features have no names, so the table needs "
            f"exactly that many columns, in order. It has {len(table.columns)}."
        )
    if encoding.levels or any(column.kind != "number" for column in table.columns.values()):
        return Table(path, table.options, _assumed_reading(list(table.columns), encoding))
    return table


def _assumed_reading(names: list[str], encoding: Any) -> dict[str, Any]:
    """Return what is known of a model that was fitted in Python: which columns hold what."""
    columns = {}
    for place, name in enumerate(names):
        kind = "date" if name.endswith(IN_DAYS) else "number"
        is_text = place in encoding.levels or place in encoding.empty
        columns[name.removesuffix(IN_DAYS)] = vars(Reading("text" if is_text else kind))
    return {"columns": columns}


def _unneeded(encoding: Any, wanted: list[str], given: Collection[str]) -> set[int]:
    """Return the places of the columns that were empty in the fit, and of wholly absent layers."""
    names = set(map(plain, given))
    present = {place for place, name in enumerate(wanted) if plain(name) in names}
    layers = [set(places) for places in encoding.layers.values()]
    layers.append(set(range(len(wanted))).difference(*layers))
    absent = [layer for layer in layers if not layer & present]
    return set(encoding.empty).union(*(absent if present - set(encoding.empty) else []))
