"""Recognising a last row by its numbers: the count, the totals or the means of the rest."""

from __future__ import annotations

import re
from collections.abc import Sequence

import numpy as np
import polars as pl

from somatlas.cli.numbers import readings_of
from somatlas.cli.sheet import is_missing
from somatlas.grid import Floats


def filled(row: Sequence[str]) -> list[str]:
    """Return the cells that hold something."""
    return [cell.strip() for cell in row if cell.strip()]


def is_sparse(above: pl.DataFrame, row: Sequence[str]) -> bool:
    """Return whether a row has at most half the cells of any of the last few `above` it."""
    return all(2 * len(filled(row)) <= len(filled(other)) for other in above.tail(5).rows())


def counts_the_rest(cells: pl.DataFrame) -> bool:
    """Return whether the last row says little but how many rows there are above it."""
    last, count = cells.row(-1), len(cells) - 1
    numbers = [re.findall(r"\d+", cell) for cell in filled(last)]
    running = any(
        cell.strip().endswith(str(count - 1)) and str(count) in below
        for cell, below in zip(cells.row(-2), last, strict=True)
    )
    only = [found for found in numbers if found] == [[str(count)]]
    return only and len(numbers) <= 2 and not running and is_sparse(cells[:-1], last)


def averages_the_rest(cells: pl.DataFrame, numeric: Sequence[int]) -> bool:
    """Return whether the last row has no label, and its columns' means to the digits it shows."""

    def is_mean(values: Floats, digits: int) -> bool:
        known = values[:-1][~np.isnan(values[:-1])]
        if len(known) < 5:
            return False
        return bool(abs(known.mean() - values[-1]) < min(0.51 / 10**digits, known.std() / 20))

    def has_mean(place: int) -> bool:
        return any(is_mean(v, decimals[place]) for v in _values(cells.to_series(place)))

    last = {i: cell.strip() for i, cell in enumerate(cells.row(-1)) if not is_missing(cell)}
    decimals = {i: min(len(re.sub(r"^[^.,]*.?", "", cell)), 9) for i, cell in last.items()}
    if len(last) < 3 or not last.keys() <= set(numeric) or not any(decimals.values()):
        return False
    return all(map(has_mean, last))


def _values(column: pl.Series) -> list[Floats]:
    """Return a column's numbers under each decimal mark that it may have."""
    text = column.str.strip_chars()
    # A long, plain column is spared the slow reading.
    plainly = text.cast(pl.Float64, strict=False)
    simple = len(text) > 10_000 and plainly.null_count() < len(text) / 2
    return [values.to_numpy() for values in ([plainly] if simple else readings_of(text)[1:])]


def sums_the_rest(cells: pl.DataFrame, numeric: Sequence[int]) -> bool:
    """Return whether most numbers in the last row are the totals of their columns."""

    def is_total(reading: Floats) -> bool:
        values = np.where(np.isnan(reading), 0, reading)
        close = np.isclose(values[:-1].sum(), values[-1], rtol=1e-3, atol=0)
        return bool(close and np.count_nonzero(values) > 3)

    columns = [cells.to_series(i) for i in numeric if not is_missing(cells[-1, i])][:5]
    totals = sum(any(map(is_total, _values(column))) for column in columns)
    return 2 * totals > len(columns) and (totals > 1 or len(cells) > 8)
