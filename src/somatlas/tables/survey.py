"""What one pass over a column shows."""

from collections import Counter

import numpy as np
import polars as pl

from somatlas.tables.batches import Batch
from somatlas.tables.cells import Floats, labels, parse
from somatlas.tables.dates import DateLayouts
from somatlas.tables.options import Options
from somatlas.tables.spelling import MISSING

_SAMPLE, _MOST_WORDS, _MOST_LIMITS = 2000, 20, 50


class Evidence:
    """How often a column shows each sign, and where first. Arrays have a row for each mark."""

    def __init__(self, name: str, place: int) -> None:
        self.name, self.place = name, place
        self.counts: Counter[str] = Counter()
        self.first: dict[str, tuple[int, str]] = {}  # a row's number, and its cell
        self.words: list[str] = []  # the first few different ones
        self.low, self.high, self.total = np.full(2, np.inf), np.full(2, -np.inf), np.zeros(2)
        self.sample: Floats = np.empty((2, 0))  # even, and of all numbers if they are few
        self.limits: set[float] = set()  # what cells such as <0.5 were read as
        self.layouts: DateLayouts | None = None
        self.dtypes: set[pl.DataType] = set()
        self._step = 1

    @property
    def share(self) -> float:
        """The share of the values that are numbers."""
        return self.counts["number"] / max(self.counts["number"] + self.counts["word"], 1)

    def add(self, batch: Batch, options: Options) -> None:
        """Take in the next batch."""
        cells, (values, signs) = batch.cells[self.place], parse(batch, self.place, options)
        self.dtypes.add(cells.dtype)
        for sign, mask in signs.items():
            if count := int(np.count_nonzero(mask)):
                self.counts[sign] += count
                first = int(mask.argmax())
                self.first.setdefault(sign, (int(batch.rows[first]), str(cells[first]).strip()))
        if cells.dtype == pl.String and signs["word"].any():
            found = cells.gather(np.flatnonzero(signs["word"])[:200]).str.strip_chars()
            self.words = [*dict.fromkeys([*self.words, *found])][:_MOST_WORDS]
            self.layouts = self.layouts or DateLayouts(self.words)
            if self.layouts.fitting:
                self.layouts.add(labels(cells, options, MISSING))
        if not signs["number"].any():
            return
        present = slice(None) if signs["number"].all() else signs["number"]
        numbers = [each[present] for each in values[: 1 if values[0] is values[1] else 2]]
        self.low = np.fmin(self.low, [np.fmin.reduce(each) for each in numbers])
        self.high = np.fmax(self.high, [np.fmax.reduce(each) for each in numbers])
        self.total += [each.sum() for each in numbers]
        while self.counts["number"] > self._step * _SAMPLE:
            self._step, self.sample = 2 * self._step, self.sample[:, ::2]
        self.sample = np.c_[self.sample, [numbers[0][:: self._step], numbers[-1][:: self._step]]]
        if "limit" in signs and len(self.limits) < _MOST_LIMITS:
            self.limits.update(np.unique([each[signs["limit"]] for each in values]).tolist())

    def cell(self, sign: str) -> str:
        """Return where a sign first shows, for a message."""
        (row, text), more = self.first[sign], self.counts[sign] - 1
        others = f" (and {more:,} more)" if more > 0 else ""
        return f"Row {row}, column {self.name!r}: {text!r}{others}"
