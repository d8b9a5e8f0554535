"""Dropping what comes with a header: its repeats, and the units and limits under it."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from somatlas.cli.header import is_units
from somatlas.cli.sheet import Sheet
from somatlas.cli.summaries import drop_noted, kind_of_label, label_place

Row = tuple[str, ...]


def drop_headings(
    sheet: Sheet, header: list[str], above: Sequence[list[str]], numeric: Sequence[int]
) -> None:
    """Drop the repeats of the `header` and of the rows `above` the data, and rows of limits."""
    cells = sheet.cells

    def padded(row: list[str]) -> Row:
        return (*row, *[""] * cells.width)[: cells.width]

    same = [(column == name).to_numpy() for column, name in zip(cells, padded(header), strict=True)]
    repeats = np.flatnonzero(np.logical_and.reduce(same)).tolist()
    known, echoes, limits = set(map(padded, above)), set(repeats), []
    for place in (-1, *repeats):
        before = place - 1
        while before >= 0 and before not in echoes and cells.row(before) in known:
            echoes.add(before)
            before -= 1
        for after in range(place + 1, len(cells)):
            row = cells.row(after)
            if place >= 0 and row in known:
                echoes.add(after)
            elif kind_of_label(row, numeric):
                limits.append(after)
            elif place < 0 and limits and is_units(row, numeric):
                # Only here: other units further down would change what the numbers mean.
                known.add(row)
                limits.append(after)
            else:
                break
    if repeats:
        more = len(echoes) - len(repeats)
        also = f", with {more:,} repeated rows of titles or units" if more else ""
        sheet.notes.append(f"Skipped {len(repeats):,} repeats of the header{also}.")
    drop_noted(sheet, _confirmed(sheet, limits, echoes, known, numeric), echoes)


def _confirmed(
    sheet: Sheet, places: list[int], echoes: set[int], units: set[Row], numeric: Sequence[int]
) -> list[int]:
    """Return the rows at `places` whose label is not that of any data, such as a limit order."""
    if not places:
        return []
    data = sheet.cells.filter(~np.isin(np.arange(len(sheet.cells)), [*places, *echoes]))
    rows = {place: sheet.cells.row(place) for place in places}

    def is_apart(row: Row) -> bool:
        column = label_place(row) or 0
        return len(data) > 1 and row[column] not in data.to_series(column)

    apart = {row for row in set(rows.values()) if is_apart(row)}
    kinds = {place: kind_of_label(row, numeric) for place, row in rows.items() if row in apart}
    return [
        place
        for place, row in rows.items()
        if row in units
        or kinds.get(place) == "certain"
        or kinds.get(place) == "possible" == (kinds.get(place - 1) or kinds.get(place + 1))
    ]
