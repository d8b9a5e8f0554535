"""Finding the header, and the first row of data, among the first rows of a sheet."""

from __future__ import annotations

import re
from collections.abc import Sequence
from itertools import pairwise, zip_longest
from statistics import median_high

import numpy as np

from somatlas.cli.sheet import is_missing, is_number_like, plain

Record = tuple[int, list[str]]  # a row's number in the file, and its cells

_MOST_NUMERIC_TITLES = 3
_NO_UNIT = re.compile(r"[<>]\s*[\d.].*|#.*|n\.?d\.?|bdl|<?lo[dq]|err(or)?|bad", re.IGNORECASE)
_ROW_NAMES = ("sample", "name", "id", "country", "site", "station")


def numeric_columns(rows: Sequence[list[str]]) -> list[int]:
    """Return the columns in which most values are numbers, judging by the later rows."""
    columns = zip_longest(*rows[len(rows) // 2 :], fillvalue="")
    values = ([cell for cell in column if not is_missing(cell)] for column in columns)
    return [i for i, cells in enumerate(values) if 2 * sum(map(is_number_like, cells)) > len(cells)]


def _kinds(row: Sequence[str], numeric: Sequence[int]) -> tuple[int, int]:
    """Return how many numbers and how many words a row has in the `numeric` columns."""
    cells = [row[i] for i in numeric if i < len(row) and not is_missing(row[i])]
    numbers = sum(map(is_number_like, cells))
    return numbers, len(cells) - numbers


def find_start(
    head: Sequence[Record], numeric: Sequence[int], header: bool | None
) -> tuple[int | None, int]:
    """Return the place of the header, if there is one, and that of the first row of data."""
    lines, rows = zip(*head, strict=True)
    filled = [sum(bool(cell.strip()) for cell in row) for row in rows]
    usual = median_high(filled[len(rows) // 2 :])
    kinds = [_kinds(row, numeric) for row in rows]
    broad = next(i for i, count in enumerate(filled) if 2 * count > usual)
    first = broad  # of the data, if there is no header
    while (
        first and kinds[first - 1][0] and not kinds[first - 1][1] and len(rows[first - 1]) >= usual
    ):
        first -= 1
    if header is False:
        return None, first
    # Titles may hold a number or two, so the data starts with the first full row of numbers.
    full = (i for i, (numbers, words) in enumerate(kinds) if numbers > words and filled[i] >= usual)
    data = next(full, len(rows))
    worded = [
        i for i in range(data) if kinds[i][1] >= max(kinds[i][0], 1) and 2 * filled[i] > usual
    ]
    if not worded:  # unless that is itself a title, such as the columns' numbers
        near = range(data + 1, min(data + 1 + _MOST_NUMERIC_TITLES, len(rows) - 1))
        worded = [i for i in near if _is_all_names(rows[i], numeric)][:1]
    worded = [i for i in worded if not rows[i][0].startswith("# ")] or worded[-1:]
    if worded:
        # Of those that name the most columns, the first after the last empty line: remarks come
        # before that, and units after the header.
        most = max(sum(kinds[i]) for i in worded)
        rivals = [i for i in worded if sum(kinds[i]) == most]
        place = max(rivals, key=lambda i: (lines[i] - i, -i))
    elif header or not numeric or _names_by_numbers(rows[broad:], numeric):
        place = broad
    else:
        return None, first
    start = place + 1
    while start < len(rows) and is_units(rows[start], numeric):
        start += 1
    return place, start


def is_units(row: Sequence[str], numeric: Sequence[int]) -> bool:
    """Tell a row of units from a row of data with faulty cells, such as "<0.5" or "n.d."."""
    cells = [row[i].strip() for i in numeric if i < len(row)]
    measured = (_NO_UNIT.fullmatch(c) or (is_number_like(c) and c != "1") for c in cells)
    return _kinds(row, numeric)[1] > 0 and not any(measured)


def _is_all_names(row: list[str], numeric: Sequence[int]) -> bool:
    """Return whether a row has another word over each of several columns of numbers."""
    names = {row[i].strip() for i in numeric if i < len(row)} - {""}
    return len(names) == _kinds(row, numeric)[1] > max(len(numeric) - 2, 1) and is_units(
        row, numeric
    )


def _names_by_numbers(rows: Sequence[list[str]], numeric: Sequence[int]) -> bool:
    """Return whether a first row such as 0, 1, 2 or 450, 520, 680 names the columns."""
    if len(rows) < 3:
        return False
    if plain(rows[0][0]) in _ROW_NAMES and rows[0][0] != rows[1][0]:
        return True

    def value(row: list[str], place: int) -> float:
        try:
            return float(row[place].replace(",", "."))
        except (ValueError, IndexError):
            return np.nan

    table = np.array([[value(row, place) for place in numeric] for row in rows[:20]])
    table = table[:, np.isfinite(table[0])]
    steps = np.diff(table[0]) * np.sign(table[0, -1:] - table[0, :1])
    if not len(steps) or steps.min() <= 0:
        return False
    if _kinds(rows[0], numeric)[1] and len(steps) >= 2:  # beside a column with a real name
        return True
    with np.errstate(invalid="ignore"):
        alike = (np.abs(np.abs(np.diff(table[1:])) / steps - 1) < 0.2).all(axis=1).any()
        low, high = np.fmin.reduce(table[1:]), np.fmax.reduce(table[1:])
        apart = (np.abs(table[0] - (low + high) / 2) > 3 * (high - low)).all()
    even = steps.max() < 1.2 * steps.min() and (len(steps) >= 4 or table[0, -1] == len(steps))
    return bool(not alike and (even or (apart and len(steps) >= 2 and len(rows) >= 6)))


def find_short_header(
    rows: Sequence[list[str]], numeric: Sequence[int], bare_commas: bool
) -> int | None:
    """Return the place of a header that has no cell over the rows' names, as R writes it.

    With `bare_commas`, the cell too many could come from a decimal comma instead.
    """
    width = median_high(map(len, rows[len(rows) // 2 :]))
    start = next(i for i, row in enumerate(rows) if len(row) >= width)
    names = rows[start - 1]
    if not start or len(names) != width - 1 or not all(map(str.strip, names)):
        return None
    data = [row for row in rows[start:] if len(row) == width]
    columns = list(zip(*data, strict=True))
    if (
        _kinds(rows[start], numeric)[1]  # the real header, under a title
        or len(set(columns[0])) < len(data)
        or 2 * sum(bool(cell.strip()) for cell in columns[-1]) <= len(data)
        or (plain(names[0]) in _ROW_NAMES and 0 not in numeric and 1 in numeric)
    ):
        return None
    pointed = any("." in cell and is_number_like(cell) for row in data for cell in row)
    digits = [all(cell.lstrip("+-").isdigit() for cell in column) for column in columns]
    if bare_commas and not pointed and any(map(all, pairwise(digits))):
        return None
    return start - 1
