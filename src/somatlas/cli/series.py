"""A table as a series in time: its time column, its order, and its lags."""

from __future__ import annotations

import re

import numpy as np
import polars as pl

from somatlas.cli.features import find_column
from somatlas.tables import Table, is_named_as_date, name_words

_EARLIEST_SERIAL = 10_000  # smaller numbers are no dates, whatever their column is called
_HOUR, _DAY = 3_600_000, 86_400_000  # in milliseconds


def parse_lags(text: str | None) -> list[int] | None:
    """Return the lags of an option such as "0,2,4"."""
    if text is None:
        return None
    if not re.fullmatch(r"\s*\d+\s*(,\s*\d+\s*)*", text):
        raise ValueError(f"--lags must be numbers of rows, such as 0,2,4; got {text!r}.")
    return sorted({0, *map(int, text.split(","))})


def find_time(table: Table, name: str | None, taken: list[str]) -> str | None:
    """Return the column that --time names, or else the first of dates that is not `taken`."""
    if name is not None:
        column = table.columns[find_column(table, name, "--time")]
        if column.kind not in ("date", "number"):
            raise ValueError(
                f"--time needs dates or numbers, and column {column.name!r} has neither. Write "
                "dates as 2024-01-31 14:30."
            )
        if column.name in taken:
            raise ValueError(
                f"--time {column.name!r} conflicts with --target, --ignore or --use. Drop one."
            )
        return column.name
    free = [column for column in table.columns.values() if column.name not in taken]
    dates = [column for column in free if column.kind == "date"]
    counted = [
        column
        for column in free
        if column.kind == "number"
        and (
            name_words(column.name) == "time"
            or (is_named_as_date(column.name) and column.low[column.mark] > _EARLIEST_SERIAL)
        )
    ]
    return next((column.name for column in dates + counted), None)


def read_times(table: Table, name: str, advice: str = "") -> pl.Series:
    """Return the time of each row, and refuse a table whose rows are not in that order."""
    table.require_readable([name])
    parts = [table.values(batch, name) for batch in table.batches()]
    dated = parts[0].dtype.is_temporal()
    times = pl.concat(part if dated else part.cast(pl.Float64) for part in parts)
    known = times.drop_nulls()
    x = (known.cast(pl.Datetime("ms")).dt.epoch("ms") if dated else known).to_numpy()
    back = np.diff(x) < 0
    if dated:  # when summer time ends, an hour of the night comes twice
        back &= ~((np.diff(x) >= -_HOUR) & (x[:-1] % _DAY < 4 * _HOUR) & (back.sum() <= _years(x)))
    if back.any():
        first = int(back.argmax())
        rows = table.row_numbers()[times.is_not_null().to_numpy()]
        raise ValueError(
            f"The rows are not in time order: {name!r} goes back from {known[first]} to "
            f"{known[first + 1]} in row {rows[first + 1]}. Sort the table, oldest first.{advice}"
        )
    return times.alias(name)


def _years(milliseconds: np.ndarray) -> int:
    """Return how many years some times touch, at most."""
    return 1 + int(np.ptp(milliseconds) // (360 * _DAY)) if len(milliseconds) else 0
