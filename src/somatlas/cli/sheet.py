"""A table as the user wrote it, and the spellings that its cells may have."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from somatlas.cli.markers import Markers, spelling

NO_LABEL = ["", "na", "n/a", "n.a.", "nan", "null", "?", "#n/a", "<na>"]
MISSING = [*NO_LABEL, "none", "-", "--", "."]  # which can be labels, but never numbers
# Signs and units that may stand round a number, and marks that only ever part its thousands.
DECORATION = r"[$€£¥]\s*|\s*[%$€£¥]$"
GROUPING = r"[ '\u2019\u00a0\u202f]"
_NUMBER_LIKE = re.compile(rf"[+\-\u2212]?[.,]?\d(\d|[.,]|{GROUPING}(?=\d{{3}}))*([eE][+-]?\d+)?")
_also_missing: ContextVar[tuple[str, ...]] = ContextVar("also_missing", default=())


@dataclass
class Sheet:
    """Named columns of cells: text as it was typed, or values from a file that has types."""

    cells: pl.DataFrame
    lines: pl.Series  # each row's number in the file
    separator: str | None = None
    notes: list[str] = field(default_factory=list)
    readings: dict[Any, Any] = field(default_factory=dict)  # what was made of its columns
    markers: Markers = field(default_factory=Markers)

    def column(self, name: str) -> pl.Series:
        """Return a column with null where it spells a marker. `cells` stay as they were typed."""
        return self.markers.without_words(self.cells[name])

    def drop_rows(self, dropped: NDArray[np.bool_]) -> None:
        """Leave out the rows that are flagged."""
        self.cells, self.lines = self.cells.filter(~dropped), self.lines.filter(~dropped)


def plain(name: str) -> str:
    """Return a name without the differences that a reader would not see as such."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def listed(names: Sequence[str], most: int = 12) -> str:
    """Return the first few names, quoted."""
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(map(repr, names[:most])) + more


def is_missing(cell: str) -> bool:
    """Return whether a cell stands for no value."""
    word = spelling(cell)
    return word in MISSING or word in _also_missing.get()


@contextmanager
def counting_as_missing(markers: Markers) -> Iterator[None]:
    """Extend `is_missing`, so that a row of markers is not taken for a header or units."""
    # A marker such as -9999 still shows that its row is data.
    token = _also_missing.set(tuple(word for word in markers.words if not is_number_like(word)))
    try:
        yield
    finally:
        _also_missing.reset(token)


def is_number_like(cell: str) -> bool:
    """Return whether a cell is a number under some convention."""
    return bool(_NUMBER_LIKE.fullmatch(re.sub(DECORATION, "", cell.strip())))


def unique_names(names: Sequence[str]) -> list[str]:
    """Name the nameless columns by their place, and number the repeats of a name."""
    taken: dict[str, None] = {}
    for place, name in enumerate(names, 1):
        base = candidate = " ".join(unicodedata.normalize("NFC", name).split()) or f"column_{place}"
        copies = 1
        while candidate in taken:
            copies += 1
            candidate = f"{base}_{copies}"
        taken[candidate] = None
    return list(taken)
