"""Finding the table among a sheet's titles, units, empty rows and totals."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import chain, islice

import polars as pl

from somatlas.cli.header import Record, find_short_header, find_start, numeric_columns
from somatlas.cli.headings import drop_headings
from somatlas.cli.sheet import Sheet, unique_names
from somatlas.cli.summaries import drop_summaries, skipped

_SAMPLE_ROWS = 200
_BATCH_ROWS = 500  # few enough lists at a time to spare the garbage collector


def find_table(
    records: Iterator[Record],
    header: bool | None,
    separator: str | None = None,
    quoted: bool = False,
) -> Sheet:
    """Return the table in `records`; whether it has a `header` is found out if None.

    `quoted` tells that the rows began with a quotation mark.
    """
    records = (record for record in records if any(map(str.strip, record[1])))
    head = list(islice(records, _SAMPLE_ROWS))
    if not head:
        raise ValueError("The table is empty.")
    rows = [cells for _, cells in head]
    numeric = numeric_columns(rows)
    short = (
        None
        if header is False
        else find_short_header(rows, numeric, separator == "," and not quoted)
    )
    place, start = find_start(head, numeric, header) if short is None else (short, short + 1)
    names = rows[place] if place is not None else [""] * max(map(len, rows[start:]), default=0)
    if short is not None:
        names = ["row name", *names]
    elif place is not None and names[0].startswith("#") and len(names[0]) > 1:  # as NumPy writes it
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
    if short is not None:
        notes.append("The header is one cell short, so the first column holds the rows' names.")
    if place is None:
        notes.append(
            "No row names the columns, so they are numbered. If the first does, pass --header."
        )
    cells, lines = _collect(chain(head[start:], records), unique_names(names), notes)
    sheet = Sheet(cells, lines, separator, notes)
    numeric = [column for column in numeric if column < cells.width]
    if place is not None:
        drop_headings(sheet, rows[place], rows[:start], numeric)
    drop_summaries(sheet, numeric)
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


def _is_blank(column: pl.Series) -> bool:
    return bool((column.str.strip_chars() == "").all())
