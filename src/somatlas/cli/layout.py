"""Finding the table among a sheet's titles, units, empty rows and totals."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from itertools import chain, islice, zip_longest
from statistics import median_high

import numpy as np
import polars as pl

from somatlas.cli.sheet import Sheet, is_missing, is_number_like, plain, unique_names

Record = tuple[int, list[str]]  # a row's number in the file, and its cells

_SAMPLE_ROWS = 200
_BATCH_ROWS = 500  # few enough lists at a time to spare the garbage collector
_MOST_FOOTER_ROWS = 6
_SUMMARY = re.compile(
    r"((grand|sub) ?)?totals?|totaal|totale|sum(me|a)?|somme|gesamt(summe)?|mean|average|avg"
    r"|median|min(imum)?|max(imum)?|st(d|dev)|sd|count"
)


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
    place, start = _find_start(rows, numeric, header)
    names = rows[place] if place is not None else [""] * max(map(len, rows[start:]), default=0)
    if place is None and header is None and start and separator == "," and len(names) == 2:
        raise ValueError(
            f"Is {rows[0][0]!r} a title over two columns, or the name of one column with decimal "
            "commas? Pass --no-header for the first, or --separator ';' for the second."
        )
    notes = [_skipped(*head[i], "above the data") for i in range(start) if i != place]
    if place is None:
        notes.append(
            "No row names the columns, so they are numbered. If the first does, pass --header."
        )
    cells, lines = _collect(chain(head[start:], records), unique_names(names), notes)
    sheet = Sheet(cells, lines, separator, notes)
    if place is not None:
        _drop_repeated_headers(sheet, names)
    _drop_footer(sheet, [column for column in numeric if column < cells.width])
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
    rows: Sequence[list[str]], numeric: Sequence[int], header: bool | None
) -> tuple[int | None, int]:
    """Return the place of the header, if there is one, and that of the first row of data."""
    filled = [sum(bool(cell.strip()) for cell in row) for row in rows]
    usual = median_high(filled[len(rows) // 2 :])
    kinds = [_kinds(row, numeric) for row in rows]
    broad = next(i for i, count in enumerate(filled) if 2 * count > usual)
    if header is False:
        return None, broad
    # Titles may hold a number or two, so the data starts with the first full row of numbers.
    full = (i for i, (numbers, words) in enumerate(kinds) if numbers > words and filled[i] >= usual)
    data = next(full, len(rows))
    worded = [
        i
        for i in range(data)
        if kinds[i][1] and kinds[i][1] >= kinds[i][0] and 2 * filled[i] > usual
    ]
    if worded:
        place = max(worded, key=filled.__getitem__)
    elif header or not numeric or _names_by_numbers(rows[broad:], numeric):
        place = broad
    else:
        return None, broad
    start = place + 1
    while (
        start < len(rows)
        and kinds[start][1] > kinds[start][0]
        and _is_units(rows[start], kinds[start], numeric)
    ):
        start += 1
    return place, start


def _is_units(row: list[str], kinds: tuple[int, int], numeric: Sequence[int]) -> bool:
    """Tell a row of units from a row of data whose cells are faulty, such as "<0.5"."""
    values = any(re.match(r"[<>]\s*[\d.]", row[i].strip()) for i in numeric if i < len(row))
    return not values and kinds[0] <= 1


def _names_by_numbers(rows: Sequence[list[str]], numeric: Sequence[int]) -> bool:
    """Return whether a first row such as 0, 1, 2 or 400, 402, 404 names the columns."""
    if len(rows) < 3:
        return False
    if 0 < _kinds(rows[0], numeric)[1] <= 2 and not is_number_like(rows[0][numeric[0]]):
        return True  # a named row number or id, followed by numbered columns

    def evenly_rising(row: list[str]) -> bool:
        try:
            steps = np.diff([float(row[i].replace(",", ".")) for i in numeric if row[i].strip()])
        except (ValueError, IndexError):
            return False
        long_enough = len(steps) >= 4 or (len(steps) >= 1 and row[numeric[-1]] == str(len(steps)))
        return bool(long_enough and steps.min() > 0 and steps.max() < 1.2 * steps.min())

    return evenly_rising(rows[0]) and not any(map(evenly_rising, rows[1:20]))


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
        sheet.cells, sheet.lines = sheet.cells.filter(~repeats), sheet.lines.filter(~repeats)


def _drop_footer(sheet: Sheet, numeric: Sequence[int]) -> None:
    """Drop totals and remarks from the end."""
    for _ in range(_MOST_FOOTER_ROWS):
        if len(sheet.cells) < 3:
            return
        last = list(sheet.cells.row(-1))
        words = [
            i for i, cell in enumerate(last) if not is_missing(cell) and not is_number_like(cell)
        ]
        alone = sheet.cells.width > 2 and sum(bool(cell.strip()) for cell in last) == 1
        remark = (
            alone
            and words
            and (
                words[0] in numeric
                or " " in last[words[0]].strip()
                or not last[words[0]].strip()[0].isalnum()
            )
        )
        labelled = any(
            _SUMMARY.fullmatch(plain(last[i]).rstrip(":. "))
            and (sheet.cells.to_series(i) == last[i]).sum() == 1
            for i in words[:1]
        )
        if not (remark or labelled or _sums_the_rest(sheet.cells, numeric)):
            return
        sheet.notes.append(_skipped(sheet.lines[-1], last, "below the data"))
        sheet.cells, sheet.lines = sheet.cells[:-1], sheet.lines[:-1]


def _sums_the_rest(cells: pl.DataFrame, numeric: Sequence[int]) -> bool:
    """Return whether most numbers in the last row are the totals of their columns."""
    totals = others = 0
    for place in numeric:
        if is_missing(cells[-1, place]):
            continue
        values = cells.to_series(place).str.strip_chars().str.replace(",", ".", literal=True)
        numbers = np.nan_to_num(
            values.cast(pl.Float64, strict=False).to_numpy(), posinf=0, neginf=0
        )
        total = np.count_nonzero(numbers) > 3 and np.isclose(
            numbers[:-1].sum(), numbers[-1], rtol=1e-3, atol=0
        )
        totals, others = totals + bool(total), others + (not total)
        if others > 3 and not totals:
            break
    return totals > others and (totals > 1 or len(cells) > 8)


def _is_blank(column: pl.Series) -> bool:
    return bool((column.str.strip_chars() == "").all())


def _skipped(line: int, cells: list[str], where: str) -> str:
    text = ", ".join(cell.strip() for cell in cells if cell.strip())
    return f"Skipped row {line}, {where}: {text[:60] + '...' * (len(text) > 60)!r}"
