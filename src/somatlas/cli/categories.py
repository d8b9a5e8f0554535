"""Columns of categories, as people type them: "Male" and "male " are one level."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

import polars as pl

from somatlas.tables import Mask, Options, Table, labels, plain

MOST_LEVELS = 1000  # that a map takes
_MOST_SPELLINGS = 5 * MOST_LEVELS
_FLAGS = {"true": 1, "yes": 1, "t": 1, "y": 1, "false": 0, "no": 0, "f": 0, "n": 0}


class Category:
    """Reads cells as the `levels` of a model, which are text, numbers or True and False."""

    def __init__(self, levels: Iterable[Any]) -> None:
        self.levels = list(levels)
        self._is_text = any(isinstance(level, str) for level in self.levels)
        own = [level for level in self.levels if isinstance(level, str) == self._is_text]
        self._exact = {str(level).strip(): level for level in own}
        self._alike = {plain(str(level)): level for level in own}
        numbered = [(_as_number(str(level)), level) for level in own]
        # Among other levels, a word such as F does not mean False.
        only_those = all(number is not None for number, _ in numbered)
        self._numbered: dict[float | None, Any] = {
            number: level
            for number, level in numbered
            if number is not None and (only_those or plain(str(level)) not in _FLAGS)
        }

    def read(self, cells: pl.Series, options: Options) -> pl.Series:
        """Return each cell's level, with null for a gap or an unknown level."""
        text = cells.cast(pl.String)
        found = self._levels_of(text, options)
        dtype = pl.String if self._is_text else pl.Float64
        levels = [v if v is None or self._is_text else float(v) for v in found.values()]
        if not found:
            return text.cast(dtype)
        return text.replace_strict(list(found), pl.Series(levels, dtype=dtype), default=None)

    def unknown(self, cells: pl.Series, options: Options) -> pl.Series:
        """Return the cells that are neither a level nor a gap."""
        return labels(cells.filter(self.read(cells, options).is_null()), options).drop_nulls()

    def _levels_of(self, text: pl.Series, options: Options) -> dict[str, Any]:
        typed = text.unique().drop_nulls()
        pairs = zip(typed, labels(typed, options), strict=True)
        return {cell: self._level_of(cell, is_gap=label is None) for cell, label in pairs}

    def _level_of(self, cell: str, is_gap: bool) -> Any:
        if (level := self._exact.get(cell.strip())) is not None or is_gap:
            return level  # a model from Python may have a level such as NA
        return self._alike.get(plain(cell), self._numbered.get(_as_number(cell)))


def _as_number(text: str) -> float | None:
    """Return the number that a cell spells; yes is 1 and no is 0."""
    with suppress(ValueError):
        return float(text)
    return _FLAGS.get(plain(text))


def count_levels(table: Table, names: list[str], chosen: Mask) -> dict[str, Counter[str]]:
    """Count each level's `chosen` rows. In a column of very many levels, counting stops early."""
    spellings, start = {name: Counter[str]() for name in names}, 0
    for batch in table.batches() if names else ():
        rows = pl.Series(chosen[start : start + len(batch.rows)])
        start += len(rows)
        if not (left := [name for name in names if len(spellings[name]) <= _MOST_SPELLINGS]):
            break
        for name in left:
            text = table.values(batch, name).alias("").filter(rows).drop_nulls()
            spellings[name].update(dict(text.value_counts().head(_MOST_SPELLINGS + 1).rows()))
    return {name: _by_level(counts) for name, counts in spellings.items()}


def _by_level(spellings: Mapping[str, int]) -> Counter[str]:
    """Add up the spellings of each level, under the commonest one."""
    usual, counts = dict[str, str](), Counter[str]()
    for text in sorted(spellings, key=lambda text: (-spellings[text], text)):
        counts[usual.setdefault(plain(text), text)] += spellings[text]
    return counts
