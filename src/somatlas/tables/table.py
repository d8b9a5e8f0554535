"""A file as a table: which rows are data, and how each column is read."""

from collections.abc import Iterable, Iterator
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from somatlas.tables.batches import Batch
from somatlas.tables.cells import labels, parse, without
from somatlas.tables.codes import find_codes
from somatlas.tables.dates import to_dates
from somatlas.tables.options import DoubtError, Options, Rows, among, is_named
from somatlas.tables.readings import Column, Reading, decide
from somatlas.tables.sources import open_source
from somatlas.tables.spelling import MISSING, listed, plain, unique_names
from somatlas.tables.summaries import Candidate, add_candidates, find_summaries

KEPT_CELLS = 2**25  # a larger table is read anew on each pass


class Table:
    """A table of any length, checked in one pass and then read in batches."""

    def __init__(
        self, path: Path, options: Options, memory: Any = None, keep: bool = False
    ) -> None:
        """Open a file, to read it like the table whose `memory` is given, and to `keep` it."""
        memory = {"missing": [], "keep_values": [], "layout": {}, "columns": {}} | (memory or {})
        marks: Any = {key: memory[key] + vars(options)[key] for key in ("missing", "keep_values")}
        self.options = options = replace(options, **marks)
        try:
            self.source = open_source(path, options)
        except DoubtError:  # which may have been settled for the fit
            unsaid = {k: v for k, v in memory["layout"].items() if getattr(options, k) is None}
            self.source = open_source(path, replace(options, **unsaid))
        self._known = {plain(name): Reading(**each) for name, each in memory["columns"].items()}
        self._kept: list[Batch] = []
        self._most_cells = np.inf if keep else KEPT_CELLS
        self._dropped: dict[int, str] = {}  # a note for each row
        if (count := options.skip_footer) > 0:
            self._dropped = dict.fromkeys(self.row_numbers()[-count:].tolist(), "")
        if proved := self._survey(judge_rows=self.source.is_sheet):
            self._dropped |= proved
            self._kept = [b for b in map(self._only_data, self._kept) if len(b.rows)]
            self._survey(judge_rows=False)
        self._check_lengths()
        numeric = [c for c in self.columns.values() if c.kind == "number" and c.counts["number"]]
        find_codes(numeric, self.batches(), options)

    @property
    def is_kept(self) -> bool:
        """Whether the table is in memory, and not read anew on each pass."""
        return bool(self._kept)

    def require_readable(self, names: Iterable[str]) -> None:
        """Refuse these columns if a cell of theirs would have to be guessed or dropped."""
        for problem in filter(None, (self.columns[name].problem for name in names)):
            raise DoubtError(problem)

    def notes_on(self, names: Iterable[str]) -> list[str]:
        """Return what was done to the rows, and to these columns."""
        rows = [*self.source.layout.notes, *self._notes, *self._dropped.values()]
        return [*filter(None, rows), *(note for n in names for note in self.columns[n].notes)]

    def memory(self, names: Iterable[str]) -> dict[str, Any]:
        """Return how these columns were read, as plain values that a model can keep."""
        said, keys = vars(self.options), [each.name for each in fields(Reading)]
        return {key: said[key] for key in ("missing", "keep_values")} | {
            "layout": {key: said[key] for key in ("separator", "header", "sheet")},
            "columns": {n: {key: getattr(self.columns[n], key) for key in keys} for n in names},
        }

    def batches(self, as_typed: bool = False) -> Iterator[Batch]:
        """Yield the rows that are data; `as_typed`, with no text parsed as a number yet."""
        if self._kept and not (as_typed and self.source.separator):
            return iter(self._kept)
        self._repeats = 0
        return (b for b in map(self._only_data, self.source.batches(as_typed)) if len(b.rows))

    def row_numbers(self) -> Rows:
        """Return each row's number in the file."""
        return np.concatenate([np.empty(0, np.int64), *(batch.rows for batch in self.batches())])

    def frame(self, batch: Batch, names: Iterable[str]) -> pl.DataFrame:
        """Return some columns of a batch as numbers, dates and text."""
        return pl.DataFrame([self.values(batch, name).alias(name) for name in names])

    def values(self, batch: Batch, name: str) -> pl.Series:
        """Return one column of a batch, without its name. One with a problem stays text."""
        column = self.columns[name]
        cells = batch.cells[column.place]
        if column.kind in ("text", "id") or column.problem:
            return labels(cells, self.options)
        if cells.dtype.is_temporal():
            return cells
        if column.dates and not column.share:
            return to_dates(labels(cells, self.options, MISSING), column.dates)
        values = parse(batch, column.place, self.options).values[column.mark]
        gaps = bool(column.codes) or column.counts["number"] < self.length
        numbers = pl.Series(without(values, cells, column.codes), nan_to_null=gaps)
        if column.dates:
            return to_dates(numbers, column.dates)
        if all(dtype.is_integer() for dtype in column.dtypes):  # with more digits than a float
            return cells.set(numbers.is_null(), None)
        return numbers.cast(pl.Int64) if column.is_whole else numbers

    def _only_data(self, batch: Batch) -> Batch:
        """Return a batch without the rows that are empty, repeat a heading, or are left out."""
        dropped = among(batch.rows, self.options.skip_rows) | np.isin(batch.rows, [*self._dropped])
        for heading in set(map(tuple, self.source.layout.headings)):
            repeats = batch.equal_to(heading) & ~among(batch.rows, self.options.keep_rows)
            dropped, self._repeats = dropped | repeats, self._repeats + int(repeats.sum())
        return batch.without(dropped | batch.equal_to(()) if self.source.is_sheet else dropped)

    def _survey(self, judge_rows: bool) -> dict[int, str]:
        """Look at every cell, decide how each column is read, and return the rows to leave out."""
        layout, options, kept = self.source.layout, self.options, list[Batch]()
        names = enumerate(unique_names(given := layout.names))
        columns = [Column(n, i, self._known.get(plain(n), Reading())) for i, n in names]
        self.length, self._ragged, candidates = 0, dict[int, int](), dict[int, Candidate]()
        for batch in self.batches():
            for column in columns:
                column.add(batch, options)
            if judge_rows:
                add_candidates(candidates, batch, options)
            self._ragged |= batch.lengths
            self.length += len(batch.rows)
            kept = [*kept, batch] if self.length * len(columns) <= self._most_cells else []
        if not self.length:
            raise ValueError("The table has no rows under its header.")
        shown = (c for c in columns if given[c.place] or c.counts or not self.source.is_sheet)
        self._kept, self.columns = kept, {c.name: c for c in shown}  # without nameless, empty ones
        decide(columns, options, self.source.separator)
        for column in (columns[place] for place in layout.unused):
            wanted = column.before.kind or is_named(column.name, options.use)
            column.kind = "id" if column.kind == "number" and not wanted else column.kind
        return find_summaries(candidates, columns, self.length, options) if judge_rows else {}

    def _check_lengths(self) -> None:
        """Refuse a row whose cells cannot be matched to the columns, and note the others."""
        width, spaced = len(self.source.layout.names), self.source.separator == " "
        needed = self.source.layout.som_pak or width * spaced  # any cell could be the missing one
        for row, length in self._ragged.items():
            if not needed <= length <= width:
                cause = "a gap, or a space in a name" if spaced else "a stray separator"
                raise DoubtError(
                    f"Row {row} has {length} cells, but the table has {width} columns. Look for "
                    f"{cause} or decimal comma, or pass --skip-rows {row} to leave it out."
                )
        self._notes = [f"Skipped {self._repeats:,} repeats of the header."] if self._repeats else []
        if (short := list(self._ragged)) and not needed:
            self._notes.append(f"Short rows end in missing values: {listed(short, 5)}.")
