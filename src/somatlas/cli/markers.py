"""The user's own spellings of a missing value, such as "Bad Input" or -9999."""

from __future__ import annotations

import re
from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

import polars as pl

_DECIMAL_COMMA = re.compile(r",(?!\d{3}$)")  # 9,999 is in doubt, so it matches only as text


class Markers(NamedTuple):
    """What --missing named: each as text in lower case, and as a number if it is one."""

    words: tuple[str, ...] = ()
    numbers: tuple[float, ...] = ()

    @classmethod
    def of(cls, typed: Iterable[str]) -> Markers:
        """Read the values of the option."""
        words, numbers = tuple(map(spelling, typed)), []
        for word in words:
            with suppress(ValueError):
                numbers.append(float(_DECIMAL_COMMA.sub(".", word)))
        return cls(words, tuple(numbers))

    def without_words(self, cells: pl.Series) -> pl.Series:
        """Return a column with null where it spells a marker."""
        if not self.words or cells.dtype.is_numeric():
            return cells
        text = cells.cast(pl.String).str.strip_chars().str.replace_all(r"\s+", " ")
        return _without(cells, text.str.to_lowercase().is_in(self.words))

    def without_numbers(self, cells: pl.Series, stored: pl.DataType) -> pl.Series:
        """Return a column, which the file `stored` in that type, with null where it equals one."""
        if not self.numbers:
            return cells
        # In a column of float32, -999.9 is the nearest value that it can hold.
        numbers = pl.Series(self.numbers).cast(stored if stored.is_float() else pl.Float64)
        return _without(cells, cells.cast(pl.Float64, strict=False).is_in(numbers.to_list()))


def spelling(cell: str) -> str:
    """Return a cell in lower case, with plain single spaces."""
    return " ".join(cell.lower().split())


def _without(cells: pl.Series, marked: pl.Series) -> pl.Series:
    return pl.select(pl.when(~marked.fill_null(False)).then(cells)).to_series()
