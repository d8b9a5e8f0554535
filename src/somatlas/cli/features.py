"""The columns and rows of a table that go into a map."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from difflib import get_close_matches

import numpy as np
import polars as pl
from numpy.typing import NDArray

from somatlas.cli.categories import Category
from somatlas.tables import Batch, Mask, Table, listed, plain

IN_DAYS = " (days since 1970)"


@dataclass
class Features:
    """A table's features. Each pass over them yields a frame for every batch."""

    table: Table
    columns: dict[str, str]  # the table's column behind each feature
    chosen: Mask  # the rows that shape the map
    categories: dict[str, Category] = field(default_factory=dict)  # the features that have levels

    @classmethod
    def of_all_rows(
        cls, table: Table, columns: dict[str, str], categories: dict[str, Category] | None = None
    ) -> Features:
        """Return the features with every row chosen."""
        return cls(table, columns, np.ones(table.length, bool), categories or {})

    def __iter__(self) -> Iterator[pl.DataFrame]:
        start = 0
        for batch in self.table.batches():
            frame, chosen = self.of(batch), self.chosen[start : start + len(batch.rows)]
            start += len(frame)
            if chosen.any():
                yield frame if chosen.all() else frame.filter(pl.Series(chosen))

    def of(self, batch: Batch, typed: Batch | None = None) -> pl.DataFrame:
        """Return the features of all rows of one batch. Dates count in days.

        Levels come from the same rows as `typed`, if given. Only there is a level NA still text.
        """

        def read(feature: str, column: str) -> pl.Series:
            if category := self.categories.get(feature):
                cells = (typed or batch).cells[self.table.columns[column].place]
                return category.read(cells, self.table.options)
            values = self.table.values(batch, column)
            if values.dtype.is_temporal():
                return values.cast(pl.Datetime("ms")).dt.epoch("ms") / 86_400_000
            return values.cast(pl.Float64)

        return pl.DataFrame(
            [read(name, column).alias(name) for name, column in self.columns.items()]
        )

    def for_many_passes(self) -> pl.DataFrame | Features:
        """Return one frame if the table is in memory anyway, and otherwise this stream."""
        return pl.concat(self, rechunk=False) if self.table.is_kept else self

    def take(self, places: NDArray[np.int64]) -> pl.DataFrame:
        """Return the rows at these rising `places` among the chosen ones."""
        parts, start = [], 0
        for batch in self:
            first, last = places.searchsorted([start, start + len(batch)])
            parts.append(batch if last - first == len(batch) else batch[places[first:last] - start])
            start += len(batch)
        return pl.concat(parts, rechunk=False)


def find_column(table: Table, name: str, role: str) -> str:
    """Return the column that `name` means, whatever its letter case and spacing."""
    names = list(table.columns)
    matches = [name] if name in names else [c for c in names if plain(c) == plain(name)]
    if len(matches) == 1:
        return matches[0]
    near = matches or get_close_matches(name, names, 1)
    hint = f"Did you mean {listed(near)}?" if near else f"The columns are {listed(names)}."
    raise ValueError(f"The table has no column {name!r} ({role}). {hint}")


def rows_where(table: Table, condition: str | None) -> tuple[Mask, list[str]]:
    """Return which rows meet an SQL `condition`, and the columns that it names."""
    if condition is None:
        return np.ones(table.length, bool), []
    try:
        test = pl.sql_expr(condition)
        names = {name: find_column(table, name, "--where") for name in test.meta.root_names()}
        table.require_readable(names.values())
        parts = []
        for batch in table.batches():
            frame = pl.DataFrame([table.values(batch, c).alias(n) for n, c in names.items()])
            parts.append(frame.select(test).to_series())
    except pl.exceptions.PolarsError as error:
        raise ValueError(
            f"--where {condition!r} cannot be applied: {str(error).splitlines()[0]}. Text goes in "
            "single quotation marks, a name with spaces in double ones, and a date is written "
            "DATE '2024-01-31'."
        ) from error
    met = pl.concat(parts)
    if met.dtype != pl.Boolean or len(met) != table.length:
        raise ValueError("--where must be true or false for each row, such as 'TEY > 50'.")
    if not met.any():
        raise ValueError(f"No row meets --where {condition!r}.")
    return met.fill_null(False).to_numpy(), list(names.values())


def find_all(table: Table, names: list[str] | None, option: str) -> list[str]:
    """Return the columns that an option names; commas part several, unless a name has one."""
    columns = table.columns
    parts = (
        part for name in names or [] for part in ([name] if name in columns else name.split(","))
    )
    return list(dict.fromkeys(find_column(table, part, option) for part in parts))
