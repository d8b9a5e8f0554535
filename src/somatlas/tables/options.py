"""What a user can say about a file."""

import encodings
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from somatlas.tables.spelling import plain

Rows = NDArray[np.int64]  # numbers in the file, from 1
Mask = NDArray[np.bool_]


class DoubtError(ValueError):
    """A file can be read in two ways. The message names the option that says which."""


@dataclass
class Options:
    """The options of `read_table`."""

    separator: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    header: bool | None = None
    sheet: str | None = None
    missing: Any = ()
    keep_values: Any = ()
    skip_rows: Any = ()
    skip_footer: int = 0
    keep_rows: Any = ()
    ignore: Any = ()
    use: Any = ()

    def __post_init__(self) -> None:
        for name in ("missing", "keep_values", "skip_rows", "keep_rows", "ignore", "use"):
            given = [] if getattr(self, name) is None else getattr(self, name)
            setattr(self, name, [*map(str, [given] if np.isscalar(given) else given)])
        self.separator = "\t" if self.separator in ("tab", "\\t") else self.separator
        if self.separator is not None and len(self.separator.encode()) != 1:
            raise ValueError(f"The separator must be one character or 'tab': {self.separator!r}.")
        if self.decimal not in (None, ".", ","):
            raise ValueError(f"The decimal mark must be . or , got {self.decimal!r}.")
        if self.encoding and not encodings.search_function(self.encoding.lower()):
            raise ValueError(f"There is no encoding {self.encoding!r}. Windows' ANSI is cp1252.")
        self.missing_words = [" ".join(mark.lower().split()) for mark in self.missing]
        self.missing_numbers, self.kept_numbers = _numbers(self.missing), _numbers(self.keep_values)


def among(rows: Rows, spans: list[str]) -> Mask:
    """Return which of `rows` an option such as "2,40-45" names."""
    found = np.zeros(len(rows), bool)
    for part in filter(None, ",".join(spans).split(",")):
        if not (span := re.fullmatch(r"\s*([1-9]\d*)\s*(?:-\s*([1-9]\d*)\s*)?", part)):
            raise ValueError(f"Rows are numbered from 1, as in 2 or 2,40-45; got {part!r}.")
        found |= (rows >= int(span[1])) & (rows <= int(span[2] or span[1]))
    return found


def is_named(column: str, names: list[str]) -> bool:
    """Return whether an option names a column; commas may part several names."""
    return plain(column) in map(plain, [*names, *",".join(names).split(",")])


def _numbers(marks: Iterable[str]) -> list[float]:
    found = []
    for mark in marks:
        with suppress(ValueError):  # 9,999 is in doubt, so it matches only as text
            found.append(float(re.sub(r",(?!\d{3}$)", ".", mark)))
    return found
