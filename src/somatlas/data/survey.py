"""Learning what the columns are: their levels, which are empty, and which need logarithms."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from somatlas.data.encoding import Encoding
from somatlas.data.layers import listed_columns, read_layers
from somatlas.data.levels import MOST_LEVELS, Levels, require_few_levels
from somatlas.data.logarithms import floor_of, is_strongly_skewed
from somatlas.data.table import Table, on_host, still_empty
from somatlas.grid import Floats, Indices

_SAMPLE_ROWS, _SAMPLE_CELLS = (256, 10_000), 2**20


class Survey(NamedTuple):
    """What one process has found in its rows."""

    form: Encoding  # the columns' names or the rows' shape, and nothing else
    levels: Mapping[int, Levels]
    n_values: Mapping[int, int]  # in each column that has levels
    empty: Indices
    sample: Floats  # every so many rows, if logarithms are asked for

    @classmethod
    def of(cls, table: Table, log: Any) -> Survey:
        """Look at the rows. A long stream is read on only while anything is left open."""
        form, count = _form(table), table.values.shape[1]
        asked = _asked_logarithms(log, form)
        empty, n_values, sample = np.arange(count), Counter[int](), _Sample(count)
        for block in _blocks(table):
            empty = still_empty(block, empty)
            for column, levels in table.levels.items():
                n_values[column] += len(block) - int(np.isnan(block[:, column]).sum())
                if len(levels.values) > MOST_LEVELS:
                    require_few_levels(levels, np.inf, table.column_name(column))
            if log is not None:
                sample.add(block)
                _require_positive(block, asked, table)
            if not (len(empty) or table.levels or log is not None):
                break
        return cls(form, dict(table.levels), n_values, empty, sample.rows)


def learn_encoding(surveys: Sequence[Survey], log: Any, layers: Any) -> Encoding:
    """Return the encoding of the rows of all the `surveys`, under these parameters of `SOM`."""
    form, empty = surveys[0].form, surveys[0].empty
    for survey in surveys[1:]:
        empty = np.intersect1d(empty, survey.empty)
        if form.field and survey.form.field:
            form.field.check(survey.form.field, "on another rank")
    if len(empty) == form.n_columns:
        raise ValueError("X has only missing values, so there is no row to train on.")
    blank = set(empty.tolist())
    columns = sorted({column for survey in surveys for column in survey.levels} - blank)
    levels = {column: _joined_levels(surveys, column) for column in columns}
    floors = {}
    if log is not None:
        sample, asked = np.concatenate([s.sample for s in surveys]), _asked_logarithms(log, form)
        if categories := [column for column in asked if column in levels]:
            name = form.column_names[categories[0]]
            raise ValueError(f"log names {name!r}, which holds categories, not numbers.")
        if _is_auto(log):
            numbers = (column for column in range(form.n_columns) if column not in levels)
            asked = [column for column in numbers if is_strongly_skewed(sample[:, column])]
        floors = {column: floor_of(sample[:, column]) for column in asked if column not in blank}
    if not (levels or floors or blank or layers is not None):
        return form
    return replace(
        form,
        levels=levels,
        floors=floors,
        empty=tuple(empty.tolist()),
        layers=read_layers(layers, form),
    )


def _joined_levels(surveys: Sequence[Survey], column: int) -> Levels:
    name = f"column {surveys[0].form.column_names[column]!r}"
    filled = [survey for survey in surveys if column not in survey.empty]
    if not all(column in survey.levels for survey in filled):
        raise ValueError(f"X has categories in {name} on some ranks, and numbers on others.")
    levels = filled[0].levels[column]
    for survey in filled[1:]:
        levels = levels.joined(survey.levels[column])
    require_few_levels(levels, sum(survey.n_values[column] for survey in filled), name)
    return levels.settled()


def _form(table: Table) -> Encoding:
    if table.columns is None:
        return Encoding(table.values.shape[1], field=table.field)
    is_text = {isinstance(label, str) for label in table.columns}
    if len(is_text) > 1:
        raise TypeError(
            "Some column names of X are text and others are not. Make them all text: "
            "X.columns = X.columns.astype(str)."
        )
    columns = tuple(map(str, table.columns))
    name, count = Counter(columns).most_common(1)[0]
    if count > 1:
        raise ValueError(f"X has {count} columns named {name!r}. Give each its own name.")
    return Encoding(len(columns), columns, is_text == {True}, table.library)


def _is_auto(log: Any) -> bool:
    return isinstance(log, str) and log == "auto"


def _asked_logarithms(log: Any, form: Encoding) -> list[int]:
    if log is None or _is_auto(log):
        return []
    if isinstance(log, bool):
        raise ValueError(f'log must be a list of columns, "auto" or None, got {log!r}.')
    return sorted(set(listed_columns(log, form, "log")))


def _require_positive(block: Any, columns: list[int], table: Table) -> None:
    for column in columns:
        if (lowest := np.fmin.reduce(on_host(block[:, column]))) < 0:
            raise ValueError(
                f"log names {table.column_name(column)}, which has negative values such as "
                f"{lowest:g}. Set them to 0 or to NaN, or take that column out of log."
            )


def _blocks(table: Table) -> Iterator[Any]:
    yield table.values
    if table.stream is not None and table.stream.length != len(table.values):
        blocks = iter(table.stream)
        next(blocks)  # the pass has begun with that block
        yield from blocks


class _Sample:
    """Every first, second, fourth, ... row, however the rows are cut into blocks."""

    def __init__(self, n_columns: int) -> None:
        self.rows: Floats = np.empty((0, n_columns))
        self._most = 2 * int(np.clip(_SAMPLE_CELLS // n_columns, *_SAMPLE_ROWS))
        self._seen, self._step = 0, 1

    def add(self, block: Any) -> None:
        while self._seen + len(block) > self._most * self._step:
            self.rows, self._step = self.rows[::2], 2 * self._step
        taken = on_host(block[-self._seen % self._step :: self._step])
        self.rows, self._seen = np.concatenate([self.rows, taken]), self._seen + len(block)
