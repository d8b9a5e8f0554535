"""Finding the header and the first row of data among a file's first rows."""

import re
from collections.abc import Sequence
from itertools import pairwise, zip_longest
from statistics import median_high

import numpy as np

from somatlas.tables.batches import Layout, Record
from somatlas.tables.options import DoubtError, Options, among
from somatlas.tables.spelling import MISSING, is_number_like, is_unit, plain, shown

# A failed measurement, or an accountant's amount, makes its row one of data.
_FAILED = re.compile(
    r"(?i)#\w+[!?/].*|n\.?d\.?|bdl|<.*|lo[dq]|err(or)?|bad\b.*|off|-?inf|\W+n/a\W+"
    r"|\(?[$€£] ?[-\d].*|\(\d[\d,.]+\)"
)
_ROW_NAMES = ("", "sample", "name", "id", "country", "site", "station")


class _Head:
    """A file's first rows, without the empty ones and those that the user skips."""

    def __init__(self, records: Sequence[Record], options: Options) -> None:
        skipped = among(np.array([number for number, _ in records]), options.skip_rows)
        kept = [r for r, skip in zip(records, skipped, strict=True) if shown(r[1]) and not skip]
        if not kept:
            raise ValueError("The table is empty.")
        self.lines = [number for number, _ in kept]
        self.rows = [[cell.strip() for cell in row] for _, row in kept]
        self.filled, later = [sum(map(bool, row)) for row in self.rows], len(kept) // 2
        self.usual = median_high(self.filled[later:])
        self.width = median_high(map(len, self.rows[later:]))
        self._gaps = {*MISSING, *(w for w in options.missing_words if not is_number_like(w))}
        kinds = map(self._split, zip_longest(*self.rows[later:][-20:], fillvalue=""))
        self.numeric = [i for i, (numbers, words) in enumerate(kinds) if len(numbers) > len(words)]

    def _split(self, cells: Sequence[str]) -> tuple[list[str], list[str]]:
        cells = [cell for cell in cells if plain(cell) not in self._gaps]
        return [*filter(is_number_like, cells)], [c for c in cells if not is_number_like(c)]

    def split(self, i: int) -> tuple[list[str], list[str]]:
        """Return the numbers and the words that row `i` has in the columns of numbers."""
        return self._split([self.rows[i][j] for j in self.numeric if j < len(self.rows[i])])

    def row(self, i: int) -> str:
        """Return how a message refers to row `i`."""
        return f"{self.lines[i]} ({shown(self.rows[i])!r})"

    def is_data(self, i: int) -> bool:
        """Return whether a row is full, and has numbers where the others have."""
        numbers, words = self.split(i)
        return len(numbers) > len(words) and self.filled[i] >= self.usual

    def names_given(self, i: int) -> int:
        """Return how many columns of numbers a row could name; 0 if it could not be a header."""
        numbers, words = self.split(i)
        failed = [*filter(_FAILED.fullmatch, words)]
        worded = len(words) >= len(numbers) and 2 * len(failed) < len(words)
        return len({*words, *numbers}) if worded and 2 * self.filled[i] > self.usual else 0

    def is_units(self, i: int) -> bool:
        """Return whether a row holds units: by their spelling, or as words without a label."""
        (numbers, words), row = self.split(i), self.rows[i]
        if set(numbers) - {"1"} or any(map(_FAILED.fullmatch, words)):
            return False
        labels = {plain(c).strip("[]():-") for j, c in enumerate(row) if j not in self.numeric}
        spelled = 2 * sum(map(is_unit, words)) >= len(words) > 0 or labels & {"unit", "units"}
        return bool(spelled) or set(row) <= {"", "-", *(words if labels == {""} else ())}

    def first_data(self) -> int:
        """Return the first row that is no title: it fills most columns, or has a number in one."""
        first = next(i for i, count in enumerate(self.filled) if 2 * count > self.usual)
        numbered = (i for i in range(first) if self.split(i)[0] and len(self.rows[i]) >= self.usual)
        return next(numbered, first)


def find_layout(records: Sequence[Record], options: Options, bare_commas: bool = False) -> Layout:
    """Return the layout of the first `records`. With `bare_commas`, one could be a decimal mark."""
    head, header, short = _Head(records, options), None, None
    if options.header is not False:
        short = _short_header(head, bare_commas)
        header = _header(head, options.header) if short is None else short
    rows, kept = head.rows, among(np.array(head.lines), options.keep_rows)
    start = head.first_data() if header is None else header + 1
    while header is not None and start < len(rows) and head.is_units(start) and not kept[start]:
        start += 1
    if kept[:start].any() and header is not None:
        raise DoubtError(f"Row {head.row(header)} is the header, unless you pass --no-header.")
    if (start := int(np.append(kept[:start], True).argmax())) == len(rows):
        raise ValueError("The table has no rows under its header.")
    notes = [f"Skipped row {head.row(i)}: a title or units." for i in range(start) if i != header]
    if header is None:
        names = [""] * max(map(len, rows[start:]))
        notes.append("No row names the columns, so they are numbered. If one does, pass --header.")
    elif short is not None:
        names = ["row name", *rows[header]]
        notes.append("The header is one cell short, so the first column holds the rows' names.")
    else:  # NumPy writes the header as a comment
        names = [rows[header][0].removeprefix("# "), *rows[header][1:]]
        names = names[names[0] == "#" and head.width < len(names) :]
    return Layout(names, head.lines[start - 1] + 1 if start else 1, rows[:start], notes)


def _header(head: _Head, promised: bool | None) -> int | None:
    """Return the place of the header, if there is one."""
    count = len(head.rows)
    data = next(filter(head.is_data, range(count)), count) if head.numeric else 0
    named = [i for i in range(data) if head.names_given(i)]
    if named := [i for i in named if not head.rows[i][0].startswith("# ")] or named[-1:]:
        # Of those that name the most columns and are no units, those after the last empty row.
        named = [i for i in named if i == named[0] or not head.is_units(i)]
        named = [i for i in named if head.names_given(i) == max(map(head.names_given, named))]
        first, *rest = (i for i in named if head.lines[i] - i == head.lines[named[-1]] - named[-1])
        if rivals := [i for i in rest if head.rows[i] != head.rows[first] and not head.split(i)[0]]:
            raise DoubtError(
                f"Row {head.row(first)} or row {head.row(rivals[0])} could name the columns. Pass "
                f"--skip-rows {head.lines[rivals[0]]} or --skip-rows {head.lines[first]} to choose."
            )
        return first
    for i in range(data + 1, min(data + 4, count - 1)):
        if not head.split(i)[0] and head.names_given(i) > max(len(head.numeric) - 2, 1):
            raise DoubtError(
                f"Row {head.row(i)} looks like a header, but the numbers above it look like data. "
                f"Pass --skip-rows 1-{head.lines[i - 1]} to leave them out, or --no-header."
            )
    first = head.first_data()
    return first if promised or not head.numeric or _names_by_numbers(head, first) else None


def _names_by_numbers(head: _Head, first: int) -> bool:
    """Return whether a first row such as 0, 1, 2 or 400, 402, 404 names the columns, or ask."""

    def value(row: list[str], place: int) -> float:
        try:
            return float(row[place].replace(",", "."))
        except (ValueError, IndexError):
            return np.nan

    rows = head.rows[first : first + 21]
    table = np.array([[value(row, place) for place in head.numeric] for row in rows])
    top, rest = table[0, np.isfinite(table[0])], table[1:, np.isfinite(table[0])]
    steps = np.diff(top) * np.sign(top[-1:] - top[:1])
    if len(rest) < 2 or not len(steps) or steps.min() <= 0:
        return False
    if (np.abs(np.abs(np.diff(rest)) / steps - 1) < 0.2).all(axis=1).mean() > 0.2:
        return False  # other rows run like that too
    low, high = np.fmin.reduce(rest), np.fmax.reduce(rest)
    far = (np.abs(top - (low + high) / 2) > 3 * (high - low)).all()
    even = steps.max() < 1.01 * steps.min() and (len(steps) > 1 or top.tolist() == [0, 1])
    unlike = len(steps) > 2 and not (top % 1).any() and np.mean(rest % 1 > 0) > 0.9
    years = (abs(top - 2000) < 100).all() and np.mean(abs(rest - 2000) < 100) < 0.5
    sorted_alone = len(steps) > 3 and (np.diff(rest) * np.diff(top) > 0).all(axis=1).mean() < 0.2
    if len(steps) > 1 and ((even and (far or unlike)) or (far and head.split(first)[1])):
        return True
    headed = plain(rows[0][0]) in _ROW_NAMES and rows[0][0] != rows[1][0]
    if even or far or years or sorted_alone or headed:
        raise DoubtError(f"Is row {head.row(first)} names or data? Pass --header or --no-header.")
    return False


def _short_header(head: _Head, bare_commas: bool) -> int | None:
    """Return the place of a header that has no cell over the rows' names, as R writes it."""
    start = next(i for i, row in enumerate(head.rows) if len(row) >= head.width)
    names = head.rows[start - 1]
    columns = list(zip(*(row for row in head.rows[start:] if len(row) == head.width), strict=True))
    if not start or len(names) != head.width - 1 or not all(names) or head.split(start)[1]:
        return None
    named_already = plain(names[0]) in _ROW_NAMES and head.numeric[:1] == [1]
    unique, trailing = len(set(columns[0])) == len(columns[0]), not any(columns[-1])
    pointed = any("." in cell and is_number_like(cell) for column in columns for cell in column)
    digits = [all(cell.lstrip("+-").isdigit() for cell in column) for column in columns]
    cut_number = bare_commas and not pointed and any(map(all, pairwise(digits)))
    other = named_already or trailing or cut_number or is_number_like(names[-1])
    return start - 1 if unique and not other else None
