"""Finding the table among a sheet's titles, units, empty rows and totals."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from itertools import chain, islice, zip_longest
from statistics import median_high

import numpy as np
import polars as pl

from somatlas.cli.sheet import Sheet, is_missing, is_number_like, plain, unique_names
from somatlas.cli.summaries import drop_summaries, skipped

Record = tuple[int, list[str]]  # a row's number in the file, and its cells

_SAMPLE_ROWS = 200
_BATCH_ROWS = 500  # few enough lists at a time to spare the garbage collector
_NO_UNIT = re.compile(r"[<>]\s*[\d.].*|#.*|n\.?d\.?|bdl|<?lo[dq]|err(or)?|bad", re.IGNORECASE)
_ROW_NAMES = ("sample", "name", "id", "country", "site", "station")


def find_table(
    records: Iterator[Record], header: bool | None, separator: str | None = None
) -> Sheet:
    """Return the table in `records`; whether it has a `header` is found out if None."""
    records = (record for record in records if any(map(str.strip, record[1])))
    head = list(islice(records, _SAMPLE_ROWS))
    if not head:
        raise ValueError("The table is empty.")
    rows = [cells for _, cells in head]
    numeric = _numeric_columns(rows)
    place, start = _find_start(head, numeric, header)
    names = rows[place] if place is not None else [""] * max(map(len, rows[start:]), default=0)
    if place is not None and names[0].startswith("#") and len(names[0]) > 1:  # as NumPy writes it
        names = [names[0].removeprefix("# "), *names[1:]]
    elif names[:1] == ["#"] and all(len(row) < len(names) for row in rows[start:]):
        names = names[1:]
    if separator == " " and any(len(row) < len([*filter(None, names)]) for row in rows[start:]):
        raise ValueError(
            "Spaces part the cells, but there are more names than cells in a row. Take the spaces "
            "out of the names and write NA for gaps, or save the table with commas."
        )
    if place is None and header is None and start and separator == "," and len(names) == 2:
        raise ValueError(
            f"Is {rows[0][0]!r} a title over two columns, or the name of one column with decimal "
            "commas? Pass --no-header for the first, or --separator ';' for the second."
        )
    notes = [skipped(*head[i], "above the data") for i in range(start) if i != place]
    if place is None:
        notes.append(
            "No row names the columns, so they are numbered. If the first does, pass --header."
        )
    cells, lines = _collect(chain(head[start:], records), unique_names(names), notes)
    sheet = Sheet(cells, lines, separator, notes)
    if place is not None:
        _drop_repeated_headers(sheet, names)
    drop_summaries(sheet, [column for column in numeric if column < cells.width])
    blank = (
        c.name
        for c, name in zip(sheet.cells, names, strict=True)
        if not name.strip() and _is_blank(c)
    )
    sheet.cells = sheet.cells.drop(list(blank))
    if place is None:  # so that empty columns at the side do not shift the numbers
        sheet.cells.columns = unique_names([""] * sheet.cells.width)
    if sheet.cells.is_empty():
        raise ValueError("The table has no rows under its header.")
    return sheet


def _numeric_columns(rows: Sequence[list[str]]) -> list[int]:
    """Return the columns in which most values are numbers, judging by the later rows."""
    columns = zip_longest(*rows[len(rows) // 2 :], fillvalue="")
    values = ([cell for cell in column if not is_missing(cell)] for column in columns)
    return [i for i, cells in enumerate(values) if 2 * sum(map(is_number_like, cells)) > len(cells)]


def _kinds(row: list[str], numeric: Sequence[int]) -> tuple[int, int]:
    """Return how many numbers and how many words a row has in the `numeric` columns."""
    cells = [row[i] for i in numeric if i < len(row) and not is_missing(row[i])]
    numbers = sum(map(is_number_like, cells))
    return numbers, len(cells) - numbers


def _find_start(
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
    worded = [
        i
        for i in range(next(full, len(rows)))
        if kinds[i][1] and kinds[i][1] >= kinds[i][0] and 2 * filled[i] > usual
    ]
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
    while start < len(rows) and kinds[start][1] and _is_units(rows[start], numeric):
        start += 1
    return place, start


def _is_units(row: list[str], numeric: Sequence[int]) -> bool:
    """Tell a row of units from a row of data with faulty cells, such as "<0.5" or "n.d."."""
    cells = [row[i].strip() for i in numeric if i < len(row)]
    return not any(_NO_UNIT.fullmatch(c) or (is_number_like(c) and c != "1") for c in cells)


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


def _collect(
    records: Iterator[Record], names: list[str], notes: list[str]
) -> tuple[pl.DataFrame, pl.Series]:
    """Return the cells as columns of text, and the rows' numbers."""
    width, parts, short = len(names), [], []
    lines: list[int] = []
    rows_a_batch = max(_BATCH_ROWS, width)
    while batch := list(islice(records, rows_a_batch)):
        for line, cells in batch:
            if len(cells) < width:
                short.append(line)
                cells += [""] * (width - len(cells))
            elif len(cells) > width and any(map(str.strip, cells[width:])):
                raise ValueError(
                    f"Row {line} has {len(cells)} cells, but the table has {width} columns. "
                    "Look for a separator or decimal comma inside a cell, or a missing column name."
                )
        numbers, rows = zip(*batch, strict=True)
        lines += numbers
        parts.append(
            pl.DataFrame(
                [
                    pl.Series(n, c, pl.String)
                    for n, c in zip(names, zip(*rows, strict=False), strict=False)
                ]
            )
        )
    if short:
        notes.append(
            f"Rows with too few cells end in missing values: {len(short):,}, from row {short[0]}."
        )
    empty = pl.DataFrame(schema=dict.fromkeys(names, pl.String))
    return pl.concat(parts or [empty], rechunk=True), pl.Series(lines, dtype=pl.Int64)


def _drop_repeated_headers(sheet: Sheet, names: list[str]) -> None:
    repeats = np.logical_and.reduce(
        [(c == n).to_numpy() for c, n in zip(sheet.cells, names, strict=True)]
    )
    if repeats.any():
        sheet.notes.append(f"Skipped {repeats.sum()} repeats of the header.")
        sheet.drop_rows(repeats)


def _is_blank(column: pl.Series) -> bool:
    return bool((column.str.strip_chars() == "").all())
