"""A table as batches of rows, which can be read again and again."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from typing import NamedTuple

import polars as pl

from somatlas.cli.markers import Markers
from somatlas.cli.sheet import Sheet, listed, plain

BATCH_CELLS = 2**22


@dataclass
class Source:
    """A table of any length. There is always one batch at least, even if it is empty."""

    schema: pl.Schema
    length: int
    batches: Callable[[list[str]], Iterator[Sheet]]  # in order, with at least these columns
    separator: str | None = None
    notes: list[str] = field(default_factory=list)

    @classmethod
    def whole(cls, sheet: Sheet) -> Source:
        """Return a table that is in memory, as one batch."""
        cells = sheet.cells
        return cls(cells.schema, len(cells), lambda _: iter([sheet]), sheet.separator, sheet.notes)

    @classmethod
    def sliced(
        cls, names: list[str], length: int, read: Callable[[int, int, list[str]], pl.DataFrame]
    ) -> Source:
        """Return a table of which `read(start, count, columns)` gives any part."""
        size = max(BATCH_CELLS // max(len(names), 1), 1)

        def batch(start: int, count: int, columns: list[str]) -> Sheet:
            cells = read(start, count, columns)
            return Sheet(cells, pl.int_range(start + 1, start + 1 + len(cells), eager=True))

        def batches(columns: list[str]) -> Iterator[Sheet]:
            return (batch(start, size, columns) for start in range(0, length, size))

        if length <= size:
            return cls.whole(batch(0, length, names))
        return cls(read(0, 0, names).schema, length, batches)

    def marked(self, markers: Markers) -> Source:
        """Return the table with these `markers` of a missing value on each batch."""

        def batches(columns: list[str]) -> Iterator[Sheet]:
            return (replace(batch, markers=markers) for batch in self.batches(columns))

        return replace(self, batches=batches)

    @property
    def names(self) -> list[str]:
        """The columns' names."""
        return self.schema.names()

    def find(self, name: str, role: str) -> str:
        """Return the column that `name` means, whatever its letter case and spacing."""
        columns = self.names
        matches = [name] if name in columns else [c for c in columns if plain(c) == plain(name)]
        if len(matches) == 1:
            return matches[0]
        near = matches or get_close_matches(name, columns, 1)
        hint = f"Did you mean {listed(near)}?" if near else f"The columns are {listed(columns)}."
        raise ValueError(f"The table has no column {name!r} ({role}). {hint}")


class Feature(NamedTuple):
    """A column of numbers: its name, the table's column that it comes from, and how."""

    name: str
    column: str
    read: Callable[[Sheet], pl.Series]


@dataclass
class Features:
    """A table's features. Each pass over them yields a frame for every batch."""

    source: Source
    each: list[Feature]

    def __iter__(self) -> Iterator[pl.DataFrame]:
        return map(self.of, self.source.batches([feature.column for feature in self.each]))

    def of(self, batch: Sheet) -> pl.DataFrame:
        """Return the features of one batch."""
        return pl.DataFrame({feature.name: feature.read(batch) for feature in self.each})
