"""Dropping the totals, statistics, limits and remarks that people add to a table."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence

import numpy as np
import polars as pl

from somatlas.cli.footers import (
    averages_the_rest,
    counts_the_rest,
    filled,
    is_sparse,
    sums_the_rest,
)
from somatlas.cli.sheet import Sheet, is_missing, is_number_like, plain

_MOST_FOOTER_ROWS = 10
_TOTAL = r"((grand|sub)[ -]?)?totals?|totaal|totale|gesamt(summe)?|zwischensumme"
_LIMIT = (
    r"((lower|upper|low|high|min|max|detection|reporting|control|legal|spec|specification)\.? )*"
    r"(limits?|tolerances?|thresholds?)( (of \w+|values?|low|high|lower|upper|min|max))?"
    r"|spec(s|ifications?)?(\.? (min|max|low|high|lower|upper))?|(min|max|lower|upper)\.? spec"
    r"|[lu]?lo[dq]|mdl|[lu][sc]l|guideline( value)?|set ?point|(nachweis|bestimmungs)grenze"
    r"|grenzwerte?|sollwerte?|limites?"
)
_CERTAIN = re.compile(
    rf"({_TOTAL}|{_LIMIT}|sum(me|a)?|somme|mean|average|avg|median|mittelwert|moyenne|variance"
    r"|(std?|standard)\.? ?(dev(iation)?|err(or)?)|std)[ .:]*(\(.*\))?"
)
# These also name people and states, and count only in the company of other statistics.
_POSSIBLE = re.compile(
    r"(min(imum)?|max(imum)?|sd|sem?|cv|rsd|n|count|range|nominal|target)[ .:]*(\(.*\))?"
)


def drop_summaries(sheet: Sheet, numeric: Sequence[int]) -> None:
    """Drop the sheet's rows that sum up the others, and note each."""
    cells, kinds = sheet.cells, []
    gaps = np.flatnonzero(np.diff(sheet.lines.to_numpy()) > 1)
    body = gaps[0] + 1 if len(gaps) == 1 else len(cells)  # the rows above a lone empty line
    for end in range(len(cells), max(len(cells) - _MOST_FOOTER_ROWS, 2), -1):
        stray = end > body >= len(cells) - _MOST_FOOTER_ROWS and is_sparse(
            cells[:body], cells.row(end - 1)
        )
        if not (kind := "certain" if stray else _kind_of_last(cells[:end], numeric)):
            break
        kinds.append(kind)
    if kinds[-1:] == ["possible"] and kinds[-2:-1] != ["possible"]:
        kinds.pop()
    dropped = np.arange(len(cells)) >= len(cells) - len(kinds)
    if labels := [place for place in range(cells.width) if place not in numeric]:
        totals = cells.to_series(labels[0]).str.contains(rf"(?i)^\s*({_TOTAL}):?\s*$").to_numpy()
        if 3 * totals.sum() < len(totals):
            dropped |= totals
    drop_noted(sheet, np.flatnonzero(dropped).tolist())


def drop_noted(sheet: Sheet, places: list[int], also: Collection[int] = ()) -> None:
    """Drop the rows at `places` with a note for each, and `also` some that have theirs."""
    sheet.notes += (
        skipped(sheet.lines[i], sheet.cells.row(i), "no data") for i in places[-_MOST_FOOTER_ROWS:]
    )
    if earlier := places[:-_MOST_FOOTER_ROWS]:
        first = sheet.lines[earlier[0]]
        sheet.notes.append(f"Skipped {len(earlier):,} more such rows, from row {first}.")
    if places or also:
        sheet.drop_rows(np.isin(np.arange(len(sheet.cells)), [*places, *also]))


def skipped(line: int, cells: Sequence[str], why: str) -> str:
    """Return the note for a row that is left out."""
    text = ", ".join(filled(cells))
    return f"Skipped row {line} ({why}): {text[:60] + '...' * (len(text) > 60)!r}"


def label_place(row: Sequence[str]) -> int | None:
    """Return the place of a row's first word."""
    words = (i for i, cell in enumerate(row) if not is_missing(cell) and not is_number_like(cell))
    return next(words, None)


def kind_of_label(row: Sequence[str], numeric: Sequence[int]) -> str | None:
    """Return whether a row's label is "certain" or "possible" to mark it as no data."""
    if (place := label_place(row)) is None:
        return None
    label = plain(row[place].replace("_", " "))
    # After a number, a word such as LOD stands for a measurement, or flags one.
    flags = filled(row[:place]) and (place in numeric or not filled(row[place + 1 :]))
    if flags and re.match(_LIMIT, label):
        return None
    if _CERTAIN.fullmatch(label):
        return "certain"
    return "possible" if _POSSIBLE.fullmatch(label) else None


def _kind_of_last(cells: pl.DataFrame, numeric: Sequence[int]) -> str | None:
    """Return whether the last row is a "certain" or a "possible" summary, or None for data."""
    last = cells.row(-1)
    if (place := label_place(last)) is not None:
        label, alone = plain(last[place]), len(filled(last)) == 1
        prose = ":" in label or len(label.split()) > 2 or not label[0].isalnum()
        if alone and cells.width > 2 and (place in numeric or prose):
            return "certain"
        if (cells.to_series(place) == last[place]).sum() == 1:
            if label[-1] in ":=" and not filled(last[:place]) and label[-1] not in cells[0, place]:
                return "certain"
            if (kind := kind_of_label(last, numeric)) and not counts_the_rest(cells):
                return kind
    signs = counts_the_rest(cells) or sums_the_rest(cells, numeric)
    return "certain" if signs or averages_the_rest(cells, numeric) else None
