"""Telling of the levels that a model has not seen: one line for each column."""

from __future__ import annotations

import sys
from collections import Counter

from somatlas.cli.console import say
from somatlas.cli.features import Features
from somatlas.tables import Batch

_MOST_NAMED = 5


class UnknownLevels:
    """Counts the cells of unknown levels, a batch at a time."""

    def __init__(self, features: Features) -> None:
        self._features, self._counts = features, Counter[str]()
        self._examples: dict[str, list[str]] = {}

    def add(self, batch: Batch) -> None:
        """Take in the next batch."""
        table = self._features.table
        for feature, category in self._features.categories.items():
            name = self._features.columns[feature]
            cells = category.unknown(batch.cells[table.columns[name].place], table.options)
            if len(cells):
                self._counts[name] += len(cells)
                new = cells.unique(maintain_order=True).head(_MOST_NAMED + 1)
                examples = dict.fromkeys([*self._examples.get(name, []), *new])
                self._examples[name] = list(examples)[: _MOST_NAMED + 1]

    def warn(self) -> None:
        """Print what was found on standard error."""
        for name, count in self._counts.items():
            named = ", ".join(repr(text[:60]) for text in self._examples[name][:_MOST_NAMED])
            more = " and more" if len(self._examples[name]) > _MOST_NAMED else ""
            say(
                f"Warning: Column {name!r} has levels that the model has not seen, in {count:,} "
                f"row{'s' * (count > 1)}: {named}{more}. They count as missing values.",
                sys.stderr,
            )
