"""A file as batches of cells, which can be read again and again."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from itertools import zip_longest
from typing import Any, NamedTuple, Self

import numpy as np
import polars as pl

from somatlas.tables.options import Mask, Rows

BATCH_CELLS = 2**22
Record = tuple[int, list[str]]  # a row's number in the file, and its cells


class Layout(NamedTuple):
    """Where a table lies in its file."""

    names: list[str]  # as they stand, and blank where there is none
    first_row: int = 1
    headings: Sequence[list[str]] = ()  # titles, the header and the units
    notes: Sequence[str] = ()
    unused: Sequence[int] = ()  # columns that the file marks as no data
    som_pak: int = 0  # the dimension of such a file, after which come labels


@dataclass
class Batch:
    """Consecutive rows. The columns have no names, since Polars reads some names as patterns."""

    cells: list[pl.Series]
    rows: Rows
    lengths: dict[int, int] = field(default_factory=dict)  # of rows with too few or many cells
    parsed: dict[int, Any] = field(default_factory=dict)  # what has been made of its columns

    @classmethod
    def of(cls, records: Sequence[Record], width: int) -> Self:
        """Return rows of text as `width` columns. Empty cells beyond those do not count."""
        columns = list(zip_longest(range(width), *(cells[:width] for _, cells in records)))
        odd = {n: len(c) for n, c in records if len(c) < width or "".join(c[width:]).strip()}
        cells = [pl.Series(column[1:], dtype=pl.String) for column in columns]
        return cls(cells, np.array([number for number, _ in records], np.int64), odd)

    def without(self, dropped: Mask) -> "Batch":
        """Return the other rows."""
        if not dropped.any():
            return self
        kept, gone = pl.Series(~dropped), set(self.rows[dropped].tolist())
        lengths = {row: length for row, length in self.lengths.items() if row not in gone}
        return Batch([column.filter(kept) for column in self.cells], self.rows[~dropped], lengths)

    def equal_to(self, row: Sequence[str]) -> Mask:
        """Return which rows have just these cells, but for spaces round them."""
        same, wanted = np.ones(len(self.rows), bool), [*row, *[""] * len(self.cells)]
        # Columns of numbers come first: they rule most rows out without a look at any text.
        pairs = zip(self.cells, wanted, strict=False)
        for cells, text in sorted(pairs, key=lambda pair: pair[0].dtype == pl.String):
            if cells.dtype == pl.String:
                left = cells.filter(pl.Series(same)).str.strip_chars().fill_null("")
                same[same] = (left == text).to_numpy()
            else:
                same &= np.zeros_like(same) if text else cells.is_null().to_numpy()
            if not same.any():
                break
        return same


def ahead(items: Iterator[Any]) -> Iterator[Any]:
    """Yield `items`, while another thread makes the next one."""
    with ThreadPoolExecutor(1) as maker:
        coming = maker.submit(next, items, None)
        while (item := coming.result()) is not None:
            coming = maker.submit(next, items, None)
            yield item


class Source(NamedTuple):
    """An open file."""

    layout: Layout
    # With True, text comes as it was typed. Otherwise plain numbers may come parsed already.
    batches: Callable[[bool], Iterator[Batch]]
    separator: str | None = None  # None if its numbers were stored as numbers
    is_sheet: bool = True  # False if it has nothing but a header and data, as Parquet
