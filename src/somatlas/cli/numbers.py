"""Reading a sheet's columns as numbers, under the decimal mark that its cells show."""

from __future__ import annotations

from functools import cache, cached_property
from typing import NamedTuple

import polars as pl

from somatlas.cli.sheet import DECORATION, GROUPING, MISSING, Sheet

_MARKS = {".": ",", ",": "."}  # each decimal mark, and the mark for thousands that goes with it
_PROBE_ROWS = 1000
_TIMES = ("", " %H:%M", " %H:%M:%S%.f", "T%H:%M", "T%H:%M:%S%.f", "T%H:%M:%S%.fZ", " %I:%M %p")
_DAYS = (
    *("%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%d.%m.%Y", "%d/%m/%Y", "%m/%d/%Y", "%d-%m-%Y"),
    *("%m-%d-%Y", "%d %b %Y", "%d-%b-%Y", "%b %d, %Y", "%d %B %Y", "%B %d, %Y"),
)
DATE_LIKE = (
    r"^(\d{1,4}[-/.]\d{1,2}[-/.]\d{1,4}|\d{1,2}[ -][A-Za-z]{3,9}[ -]\d{2,4}"
    r"|[A-Za-z]{3,9} \d{1,2}, \d{4})(\b|T)"
)


class _Readings(NamedTuple):
    """A column's numbers under each decimal mark; null where a cell is none under it."""

    text: pl.Series  # trimmed, and null where missing
    point: pl.Series
    comma: pl.Series

    def only(self, mark: str) -> pl.Series:
        """Return which cells are numbers under `mark` alone."""
        this, other = (self.point, self.comma) if mark == "." else (self.comma, self.point)
        return this.is_not_null() & other.is_null()


class Numbers:
    """Turns columns into float64, and refuses a cell that it would have to guess or drop."""

    def __init__(self, sheet: Sheet, decimal: str | None = None) -> None:
        if decimal not in (None, *_MARKS):
            raise ValueError(f"--decimal must be . or , got {decimal!r}.")
        self.sheet, self._decimal = sheet, decimal
        self.text, self.sample = cache(self._text), cache(self._sample)
        self._probe = cache(lambda name: readings_of(self.sample(name)))

    def share(self, name: str) -> float:
        """Return the share of a column's values that are numbers, judged by an even sample."""
        if self.sheet.cells[name].dtype != pl.String:
            return float(self.sheet.cells[name].dtype.is_numeric())
        _, point, comma = self._probe(name)
        return float((point.is_not_null() | comma.is_not_null()).sum()) / max(len(point), 1)

    def read(self, name: str) -> pl.Series:
        """Return a column's numbers, with null for a missing value."""
        column = self.sheet.cells[name]
        if column.dtype.is_temporal():
            self._refuse(name, column.is_not_null(), "is not a number")
        if column.dtype != pl.String:
            values = column.cast(pl.Float64).fill_nan(None)
        else:
            values = self.text(name).cast(pl.Float64, strict=False)
            values = values if self._is_plain(name, values) else self._by_convention(name)
        self._refuse(name, values.is_infinite(), "is not a finite number")
        return values.alias(name)

    def read_dates(self, name: str) -> pl.Series:
        """Return a column's dates as days since 1970."""
        column = self.sheet.cells[name]
        if column.dtype == pl.String:
            text, layouts = self.text(name), (day + time for day in _DAYS for time in _TIMES)
            few = text.drop_nulls().head(20)
            likely = [f for f in layouts if not few.str.to_datetime(f, strict=False).null_count()]
            tries = (text.str.to_datetime(layout, strict=False) for layout in likely)
            found = [dates for dates in tries if dates.null_count() == text.null_count()]
            if not found or any(not dates.equals(found[0]) for dates in found):
                raise ValueError(
                    f"The dates in column {name!r}, such as {few[0]!r}, are unclear or could be "
                    "read in two ways. Write them as 2024-01-31."
                )
            column = found[0]
        return column.cast(pl.Datetime("ms")).dt.epoch("ms") / 86_400_000

    def _text(self, name: str) -> pl.Series:
        text = self.sheet.cells[name].cast(pl.String).str.strip_chars()
        return text.set(text.str.to_lowercase().is_in(MISSING).fill_null(True), None)

    def _sample(self, name: str) -> pl.Series:
        values = self.text(name).drop_nulls()
        return values.gather_every(len(values) // _PROBE_ROWS + 1)

    def _is_plain(self, name: str, values: pl.Series) -> bool:
        """Return whether every cell is a number as a program writes it, and can only be that."""
        if values.null_count() != self.text(name).null_count() or self._decimal == ",":
            return False
        return (
            self._decimal == "."
            or self._file_mark == "."
            or not self.text(name).str.contains(".", literal=True).any()
        )

    def _by_convention(self, name: str) -> pl.Series:
        text, point, comma = readings = readings_of(self.text(name))
        self._refuse(
            name, text.is_not_null() & point.is_null() & comma.is_null(), "is not a number"
        )
        evidence = {mark: readings.only(mark).sum() for mark in _MARKS}
        mark = self._decimal or (
            max(evidence, key=evidence.__getitem__) if any(evidence.values()) else self._file_mark
        )
        if not self._decimal and not any(evidence.values()) and not text.str.contains(",").any():
            hundreds = (point.filter(point == comma).abs() >= 100).any()  # as in 950 and 1.250
            if mark is None and self.sheet.separator != ";" and not hundreds:
                mark = "."
            elif mark == "," and self.sheet.separator == ",":  # such a cell may be a list: "1,2"
                mark = None
        if mark is None:
            problem = "could have decimals or thousands. Pass --decimal . or --decimal ,"
            self._refuse(name, point != comma, problem, remedy="")
            return point
        self._refuse(name, readings.only(_MARKS[mark]), f"does not have the decimal mark {mark!r}")
        return point if mark == "." else comma

    @cached_property
    def _file_mark(self) -> str | None:
        """The decimal mark of the numeric columns that show one, if they all agree."""
        names = [
            c.name for c in self.sheet.cells if c.dtype == pl.String and self.share(c.name) > 0.5
        ]
        probes = [self._probe(name) for name in names]
        shown = [mark for mark in _MARKS if any(probe.only(mark).any() for probe in probes)]
        return shown[0] if len(shown) == 1 else None

    def _refuse(
        self,
        name: str,
        faulty: pl.Series,
        problem: str,
        remedy: str = ". Correct or empty the cell.",
    ) -> None:
        if len(places := faulty.fill_null(False).arg_true()):
            line, value = self.sheet.lines[places[0]], self.sheet.cells[name][places[0]]
            more = f" (and {len(places) - 1:,} more)" if len(places) > 1 else ""
            raise ValueError(f"Row {line}, column {name!r}: {value!r}{more} {problem}{remedy}")


def readings_of(text: pl.Series) -> _Readings:
    """Read trimmed cells under each decimal mark."""
    bare = text.str.replace_all(DECORATION, "").str.replace("\u2212", "-", literal=True)
    percent = text.str.ends_with("%").fill_null(False)

    def under(mark: str) -> pl.Series:
        thousands = f"(?:{GROUPING}|[{_MARKS[mark]}])"
        whole = rf"(?:\d+|[1-9]\d{{0,2}}(?:{thousands}\d{{3}})+)"
        valid = bare.str.contains(
            rf"^[+-]?(?:{whole}(?:[{mark}]\d*)?|[{mark}]\d+)(?:[eE][+-]?\d+)?$"
        )
        digits = bare.str.replace_all(thousands, "").str.replace(mark, ".", literal=True)
        values = digits.cast(pl.Float64, strict=False).set(~valid.fill_null(False), None)
        return (values / 100).zip_with(percent, values)  # as a spreadsheet holds it

    return _Readings(text, under("."), under(","))
