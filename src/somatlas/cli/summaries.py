"""Dropping the totals, statistics and remarks that people add to a table."""

from __future__ import annotations

import re
from collections.abc import Sequence

import numpy as np
import polars as pl

from somatlas.cli.numbers import readings_of
from somatlas.cli.sheet import Sheet, is_missing, is_number_like, plain

_MOST_FOOTER_ROWS = 10
_TOTAL = r"((grand|sub)[ -]?)?totals?|totaal|totale|gesamt(summe)?|zwischensumme"
_CERTAIN = re.compile(
    rf"({_TOTAL}|sum(me|a)?|somme|mean|average|avg|median|mittelwert|moyenne|variance"
    r"|(std?|standard)\.? ?(dev(iation)?|err(or)?)|std)[ .:]*(\(.*\))?"
)
# These also name people and states, and count only in the company of other statistics.
_POSSIBLE = re.compile(r"(min(imum)?|max(imum)?|sd|sem?|cv|rsd|n|count|range)[ .:]*(\(.*\))?")


def drop_summaries(sheet: Sheet, numeric: Sequence[int]) -> None:
    """Drop the sheet's rows that sum up the others, and note each."""
    cells, kinds = sheet.cells, []
    for end in range(len(cells), max(len(cells) - _MOST_FOOTER_ROWS, 2), -1):
        if not (kind := _kind_of_last(cells[:end], numeric)):
            break
        kinds.append(kind)
    if kinds[-1:] == ["possible"] and kinds[-2:-1] != ["possible"]:
        kinds.pop()
    dropped = np.arange(len(cells)) >= len(cells) - len(kinds)
    if labels := [place for place in range(cells.width) if place not in numeric]:
        totals = cells.to_series(labels[0]).str.contains(rf"(?i)^\s*({_TOTAL}):?\s*$").to_numpy()
        if 3 * totals.sum() < len(totals):
            dropped |= totals
    places = np.flatnonzero(dropped).tolist()
    sheet.notes += (
        skipped(sheet.lines[i], cells.row(i), "no data") for i in places[-_MOST_FOOTER_ROWS:]
    )
    if len(places) > _MOST_FOOTER_ROWS:
        sheet.notes.append(f"Skipped {len(places) - _MOST_FOOTER_ROWS:,} more rows of totals.")
    if places:
        sheet.drop_rows(dropped)


def skipped(line: int, cells: Sequence[str], why: str) -> str:
    """Return the note for a row that is left out."""
    text = ", ".join(cell.strip() for cell in cells if cell.strip())
    return f"Skipped row {line} ({why}): {text[:60] + '...' * (len(text) > 60)!r}"


def _kind_of_last(cells: pl.DataFrame, numeric: Sequence[int]) -> str | None:
    """Return whether the last row is a "certain" or a "possible" summary, or None for data."""
    last = cells.row(-1)
    for place, cell in enumerate(last):
        if is_missing(cell) or is_number_like(cell):
            continue
        label, alone = plain(cell), sum(bool(other.strip()) for other in last) == 1
        prose = ":" in label or len(label.split()) > 2 or not label[0].isalnum()
        if alone and cells.width > 2 and (place in numeric or prose):
            return "certain"
        if (cells.to_series(place) == cell).sum() == 1:
            if _CERTAIN.fullmatch(label):
                return "certain"
            if _POSSIBLE.fullmatch(label):
                return "possible"
        break
    return "certain" if _sums_the_rest(cells, numeric) else None


def _sums_the_rest(cells: pl.DataFrame, numeric: Sequence[int]) -> bool:
    """Return whether most numbers in the last row are the totals of their columns."""

    def is_total(reading: pl.Series) -> bool:
        values = reading.fill_null(0).to_numpy()
        close = np.isclose(values[:-1].sum(), values[-1], rtol=1e-3, atol=0)
        return bool(close and np.count_nonzero(values) > 3)

    def has_total(column: pl.Series) -> bool:
        text = column.str.strip_chars()
        # A long, plain column is spared the slow reading.
        plainly = text.cast(pl.Float64, strict=False)
        simple = len(text) > 10_000 and plainly.null_count() < len(text) / 2
        return any(map(is_total, [plainly] if simple else readings_of(text)[1:]))

    columns = [cells.to_series(i) for i in numeric if not is_missing(cells[-1, i])][:5]
    totals = sum(map(has_total, columns))
    return 2 * totals > len(columns) and (totals > 1 or len(cells) > 8)
