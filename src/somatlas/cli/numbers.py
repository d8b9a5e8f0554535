"""Reading a table's columns as numbers, under the decimal mark that its cells show."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import cache, cached_property, partial, wraps
from itertools import combinations
from typing import NamedTuple, TypeVar

import polars as pl

from somatlas.cli.batches import Feature, Source
from somatlas.cli.sheet import DECORATION, GROUPING, MISSING, Sheet

T = TypeVar("T")

_MARKS = {".": ",", ",": "."}  # each decimal mark, and the mark for thousands that goes with it
_PROBE_ROWS = 1000
_MOST_SUGGESTED = 4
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

    def neither(self) -> pl.Series:
        """Return which cells hold something that is a number under neither mark."""
        return self.text.is_not_null() & self.point.is_null() & self.comma.is_null()


def _kept(read: Callable[[Sheet, str], T]) -> Callable[[Sheet, str], T]:
    """Keep what `read` makes of a column with its batch, so a table in memory is parsed once."""

    @wraps(read)
    def kept(batch: Sheet, name: str) -> T:
        if (read, name) not in batch.readings:
            batch.readings[read, name] = read(batch, name)
        found: T = batch.readings[read, name]
        return found

    return kept


@_kept
def _text(batch: Sheet, name: str) -> pl.Series:
    text = batch.column(name).cast(pl.String).str.strip_chars()
    return text.set(text.str.to_lowercase().is_in(MISSING).fill_null(True), None)


@_kept
def _plainly(batch: Sheet, name: str) -> pl.Series:
    """Return the cells that are numbers as a program writes them."""
    if batch.cells[name].dtype == pl.String:
        return _text(batch, name).cast(pl.Float64, strict=False)
    return batch.column(name).cast(pl.Float64).fill_nan(None)


@_kept
def _readings(batch: Sheet, name: str) -> _Readings:
    return readings_of(_text(batch, name))


class Numbers:
    """Turns columns into float64, and refuses a cell that it would have to guess or drop.

    How a column is read is settled on all its batches, and then applies to each alike.
    """

    def __init__(self, source: Source, decimal: str | None = None) -> None:
        if decimal not in (None, *_MARKS):
            raise ValueError(f"--decimal must be . or , got {decimal!r}.")
        self.source, self._decimal = source, decimal
        self.sample = cache(self._sample)
        self._probe = cache(lambda name: readings_of(self.sample(name)))

    def share(self, name: str) -> float:
        """Return the share of a column's values that are numbers, judged by an even sample."""
        if self.source.schema[name] != pl.String:
            return float(self.source.schema[name].is_numeric())
        _, point, comma = self._probe(name)
        return float((point.is_not_null() | comma.is_not_null()).sum()) / max(len(point), 1)

    def text(self, name: str) -> Iterator[pl.Series]:
        """Yield a column's cells, trimmed, with null for a missing value."""
        return self._each(name, _text)

    def is_empty(self, name: str) -> bool:
        """Return whether a column has no value at all."""
        return all(text.null_count() == len(text) for text in self.text(name))

    def feature(self, name: str) -> Feature:
        """Return a column as numbers, with null for a missing value."""
        kind, parse = self.source.schema[name], _plainly
        if kind.is_temporal():
            self._refuse(name, lambda b, n: b.column(n).is_not_null(), "is not a number", ".")
        elif kind == pl.String and not self._is_plain(name):
            parse = partial(_under_mark, mark=self._mark(name))

        def known(batch: Sheet, name: str) -> pl.Series:
            return batch.markers.without_numbers(parse(batch, name), kind)

        def read(batch: Sheet) -> pl.Series:
            if (values := known(batch, name)).is_infinite().any():
                self._refuse(name, lambda b, n: known(b, n).is_infinite(), "is not a finite number")
            return values

        return Feature(name, name, read)

    def dates(self, name: str) -> Feature:
        """Return a column's dates as days since 1970."""
        layout = self._date_layout(name) if self.source.schema[name] == pl.String else None

        @_kept
        def days(batch: Sheet, name: str) -> pl.Series:
            dates = _text(batch, name).str.to_datetime(layout) if layout else batch.column(name)
            return dates.cast(pl.Datetime("ms")).dt.epoch("ms") / 86_400_000

        return Feature(name, name, lambda batch: days(batch, name))

    def _each(self, name: str, read: Callable[[Sheet, str], T]) -> Iterator[T]:
        return (read(batch, name) for batch in self.source.batches([name]))

    def _sample(self, name: str) -> pl.Series:
        step = sum(text.count() for text in self.text(name)) // _PROBE_ROWS + 1
        picked: list[str] = []
        seen = 0
        for text in self.text(name):
            picked += text.drop_nulls().gather_every(step, -seen % step).to_list()
            seen += text.count()
        return pl.Series(name, picked, pl.String)

    def _date_layout(self, name: str) -> str:
        """Return a layout that fits all of a column's dates, if all such agree on them."""
        few, layouts = self.sample(name).head(20), (day + time for day in _DAYS for time in _TIMES)
        fitting = [f for f in layouts if not few.str.to_datetime(f, strict=False).null_count()]
        at_odds = set()
        for text in self.text(name) if len(few) else ():
            dates = {layout: text.str.to_datetime(layout, strict=False) for layout in fitting}
            fitting = [f for f in fitting if dates[f].null_count() == text.null_count()]
            at_odds |= {
                (f, g) for f, g in combinations(fitting, 2) if not dates[f].equals(dates[g])
            }
        if not fitting or at_odds.intersection(combinations(fitting, 2)):
            raise ValueError(
                f"The dates in column {name!r}, such as {few[0]!r}, are unclear or could be "
                "read in two ways. Write them as 2024-01-31."
            )
        return fitting[0]

    def _is_plain(self, name: str) -> bool:
        """Return whether every cell is a number as a program writes it, and can only be that."""
        lost = self._each(name, lambda b, n: _plainly(b, n).count() < _text(b, n).count())
        if self._decimal == "," or any(lost):
            return False
        return (
            self._decimal == "."
            or self._file_mark == "."
            or not any(text.str.contains(".", literal=True).any() for text in self.text(name))
        )

    def _mark(self, name: str) -> str:
        """Return a column's decimal mark, under which every cell must be a number."""

        def refuse(faulty: Callable[[_Readings], pl.Series], *words: str) -> None:
            self._refuse(name, lambda b, n: faulty(_readings(b, n)), *words)

        refuse(_Readings.neither, "is not a number")
        mark = self._decimal or self._shown_mark(name)
        if mark is None:
            problem = "could have decimals or thousands. Pass --decimal . or --decimal ,"
            refuse(lambda readings: readings.point != readings.comma, problem, "")
            return "."
        other = _MARKS[mark]
        refuse(
            lambda readings: readings.only(other),
            f"does not have the decimal mark {mark!r}",
            ". Correct or empty the cell.",
        )
        return mark

    def _shown_mark(self, name: str) -> str | None:
        evidence, commas, hundreds = dict.fromkeys(_MARKS, 0), False, False
        for readings in self._each(name, _readings):
            text, point, comma = readings
            evidence = {mark: n + int(readings.only(mark).sum()) for mark, n in evidence.items()}
            commas |= text.str.contains(",").any()
            hundreds |= (point.filter(point == comma).abs() >= 100).any()  # as in 950 and 1.250
        if any(evidence.values()):
            return max(evidence, key=evidence.__getitem__)
        mark, separator = self._file_mark, self.source.separator
        if not commas and mark is None and separator != ";" and not hundreds:
            return "."
        if not commas and mark == "," == separator:  # a cell that shows it may be a list: "1,2"
            return None
        return mark

    @cached_property
    def _file_mark(self) -> str | None:
        """The decimal mark of the numeric columns that show one, if they all agree."""
        worded = (name for name, kind in self.source.schema.items() if kind == pl.String)
        probes = [self._probe(name) for name in worded if self.share(name) > 0.5]
        shown = [mark for mark in _MARKS if any(probe.only(mark).any() for probe in probes)]
        return shown[0] if len(shown) == 1 else None

    def _refuse(
        self,
        name: str,
        faulty: Callable[[Sheet, str], pl.Series],
        problem: str,
        remedy: str | None = None,
    ) -> None:
        """Name a column's first `faulty` cell and count the others, if there is one.

        Without another `remedy`, their first few spellings are offered to --missing.
        """
        first, count = "", 0
        spellings: dict[str, None] = {}
        for batch in self.source.batches([name]):
            places = faulty(batch, name).fill_null(False).arg_true()
            if len(places) and not count:
                line, value = batch.lines[places[0]], batch.cells[name][places[0]]
                first = f"Row {line}, column {name!r}: {value!r}"
            count += len(places)
            if len(places):
                found = _text(batch, name).gather(places).unique(maintain_order=True)
                spellings |= dict.fromkeys(found.head(_MOST_SUGGESTED))
        if not count:
            return
        if remedy is None:
            options = " ".join(f"--missing {text!r}" for text in [*spellings][:_MOST_SUGGESTED])
            remedy = f". Correct or empty the cell, or pass {options} to read it as missing."
        more = f" (and {count - 1:,} more)" if count > 1 else ""
        raise ValueError(f"{first}{more} {problem}{remedy}")


def _under_mark(batch: Sheet, name: str, mark: str) -> pl.Series:
    readings = _readings(batch, name)
    return readings.point if mark == "." else readings.comma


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
