"""Finding the one layout that fits all of a column's dates."""

import re
from itertools import combinations

import polars as pl

_TIMES = ("", " %H:%M", " %H:%M:%S%.f", "T%H:%M", "T%H:%M:%S%.f", "T%H:%M:%S%.fZ", " %I:%M %p")
_DAYS = (
    *("%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%d.%m.%Y", "%d/%m/%Y", "%m/%d/%Y", "%d-%m-%Y"),
    *("%m-%d-%Y", "%d %b %Y", "%d-%b-%Y", "%b %d, %Y", "%d %B %Y", "%B %d, %Y"),
)
_DATE_LIKE = re.compile(
    r"(\d{1,4}[-/.]\d{1,2}[-/.]\d{1,4}|\d{1,2}[ -][A-Za-z]{3,9}[ -]\d{2,4}"
    r"|[A-Za-z]{3,9} \d{1,2}, \d{4})(\b|T)"
)
SERIAL, COMPACT = "serial", "%Y%m%d"  # the layouts of dates that are written as numbers
_SERIAL_OF_1970 = 25_569


class DateLayouts:
    """The layouts that fit all the dates so far."""

    def __init__(self, first: list[str]) -> None:
        """Start from a column's `first` words; `likely` says if they are spelled like dates."""
        self.likely = 2 * sum(bool(_DATE_LIKE.match(word)) for word in first) > len(first)
        self.fitting = [day + time for day in _DAYS for time in _TIMES if self.likely]
        self._at_odds: set[tuple[str, str]] = set()
        self.add(pl.Series(first, dtype=pl.String))

    def add(self, text: pl.Series) -> None:
        """Keep the layouts that also fit `text`."""
        dates = {layout: to_dates(text, layout) for layout in self.fitting}
        self.fitting = [f for f in self.fitting if dates[f].count() == text.count()]
        # Without a time in any cell, every layout of a time fits as well.
        self.fitting = [f for f in self.fitting if _day(f) == f or _day(f) not in self.fitting]
        pairs = combinations(self.fitting, 2)
        self._at_odds |= {(f, g) for f, g in pairs if not dates[f].equals(dates[g])}

    def only(self, remembered: str | None) -> str | None:
        """Return the layout to read by: one like the `remembered`, or one that all agree with."""
        alike = [f for f in self.fitting if remembered and _day(f) == _day(remembered)]
        agreed = not self._at_odds.intersection(combinations(self.fitting, 2))
        return next(iter(alike or self.fitting * agreed), None)


def numeric_layout(low: float, high: float) -> str | None:
    """Return how numbers in this range would stand for dates."""
    if low >= 10_000 and high < 80_000:  # a spreadsheet's days, from 1927 to 2119
        return SERIAL
    return COMPACT if low >= 18_000_101 and high <= 22_001_231 else None


def to_dates(cells: pl.Series, layout: str) -> pl.Series:
    """Return cells as dates, with null where they are none. Midnight may lack its time."""
    if layout == SERIAL:
        return pl.from_epoch(((cells - _SERIAL_OF_1970) * 86_400_000).round().cast(pl.Int64), "ms")
    text = cells.cast(pl.Int64).cast(pl.String) if layout == COMPACT else cells
    dates = text.str.to_datetime(layout, time_unit="ms", strict=False)
    if dates.count() < text.count() and _day(layout) != layout:
        dates = dates.fill_null(text.str.to_datetime(_day(layout), time_unit="ms", strict=False))
    return dates.set((dates.dt.year() < 1000).fill_null(False), None)  # 24 is no year


def _day(layout: str) -> str:
    return re.sub("[ T]%[HI].*", "", layout)
