"""Columns of categories: their levels, and a code for each row's level."""

from __future__ import annotations

import sys
from numbers import Number
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from somatlas.grid import Floats

MOST_LEVELS = 1000
_FEW_LEVELS = 10  # so few are never taken for ids or for measurements


class Levels(NamedTuple):
    """The levels of one column. A row's code is the place of its level in `values`."""

    values: tuple[Any, ...]
    ordered: bool = False
    declared: bool = False  # by the column's type, where plain text has none
    in_two_orders: bool = False  # whether chunks of the column disagree about its order

    @property
    def is_flag(self) -> bool:
        """Whether these are the False and True of a boolean column."""
        return self.ordered and self.values == (False, True) and self.values[0] is False

    def places(self, others: tuple[Any, ...]) -> NDArray[np.int64]:
        """Return the code of each of the `others`, or -1. A last -1 serves the code of a gap."""
        own = {level: code for code, level in enumerate(self.values)}
        return np.array([*(own.get(level, -1) for level in others), -1])

    def joined(self, other: Levels) -> Levels:
        """Return these levels under the same codes, followed by the new ones of `other`."""
        values = tuple(dict.fromkeys(self.values + other.values))
        agree = self.ordered == other.ordered and (not self.ordered or self.values == other.values)
        muddled = self.in_two_orders or other.in_two_orders or not agree
        return Levels(values, self.ordered, self.declared, muddled)

    def settled(self) -> Levels:
        """Return the levels in an order that does not depend on that of the rows."""
        return Levels(
            self.values if self.ordered else tuple(sorted(self.values, key=sort_key)), self.ordered
        )


FLAG = Levels((False, True), ordered=True, declared=True)


def sort_key(label: Any) -> tuple[str, Any]:
    """Order labels of mixed types: numbers first, then each other type by itself."""
    return ("" if isinstance(label, int | float | np.number) else type(label).__name__), label


def whole_codes(codes: NDArray[Any]) -> NDArray[np.int64]:
    """Return a table's column of codes as integers, with -1 for a gap."""
    whole: NDArray[np.int64] = np.fmax(codes, -1).astype(np.int64)
    return whole


def float_codes(codes: NDArray[Any]) -> Floats:
    """Return integer codes as a table holds them, with NaN for -1."""
    return np.where(codes < 0, np.nan, codes)


def numbers_as_levels(numbers: NDArray[Any]) -> tuple[Levels, Floats]:
    """Read a column of numbers as categories that are named by them."""
    distinct = np.unique(numbers[numbers == numbers])
    codes = np.where(numbers == numbers, distinct.searchsorted(numbers), np.nan)
    return Levels(tuple(distinct.tolist())), codes


def pandas_levels(column: Any) -> tuple[Levels, Floats] | None:
    """Return the levels and codes of a Series; None unless it holds text, flags or categories."""
    if column.dtype.kind in "fiumM":
        return None
    if hasattr(getattr(column.dtype, "pyarrow_dtype", None), "ordered"):
        column = column.array.__arrow_array__().to_pandas()
    if hasattr(column.dtype, "ordered"):
        values, ordered = column.cat.categories.tolist(), bool(column.dtype.ordered)
        return _without_blanks(Levels(tuple(values), ordered, True), column.array.codes)
    if column.dtype.kind != "b":
        try:
            codes, distinct = column.factorize()
        except TypeError:  # such as lists, which have no hash
            return None
        values = distinct.tolist()
        if any(isinstance(value, str) for value in values):
            plain = all(isinstance(value, str | Number) for value in values)
            return _without_blanks(Levels(tuple(values)), codes) if plain else None
        if not values or not all(isinstance(value, bool | np.bool_) for value in values):
            return None
    return FLAG, column.to_numpy(dtype=np.float64, na_value=np.nan)


def polars_levels(column: Any) -> tuple[Levels, Floats] | None:
    """Return the same for a Polars Series. An Enum is ordered, as Polars defines it."""
    polars, dtype = sys.modules["polars"], column.dtype
    column = column.alias("")  # Polars reads some names as patterns
    if dtype == polars.Boolean:
        return FLAG, column.cast(polars.Float64).to_numpy()
    if dtype in (polars.String, polars.Categorical):
        column = column.cast(polars.Enum(column.unique().drop_nulls().cast(polars.String).sort()))
    elif dtype != polars.Enum:
        return None
    levels = Levels(tuple(column.dtype.categories), dtype == polars.Enum, dtype != polars.String)
    return _without_blanks(levels, column.to_physical().cast(polars.Int32).fill_null(-1).to_numpy())


def _without_blanks(levels: Levels, codes: NDArray[Any]) -> tuple[Levels, Floats]:
    """Make a gap of blank text, and drop the unordered levels that no row has."""
    kept = np.array([not isinstance(v, str) or bool(v.strip()) for v in levels.values], bool)
    if levels.declared and not levels.ordered:
        used = np.zeros(len(kept) + 1, bool)
        used[codes] = True
        kept &= used[:-1]
    values = tuple(value for value, keep in zip(levels.values, kept, strict=True) if keep)
    new_codes = np.append(np.where(kept, kept.cumsum() - 1, np.nan), np.nan)
    return levels._replace(values=values), new_codes[codes]


def require_few_levels(levels: Levels, n_values: float, column: str) -> None:
    """Refuse ids, free text and numbers kept as text. The `column` has `n_values` in all."""
    count = len(levels.values)
    if levels.in_two_orders:
        raise ValueError(
            f"The parts of X disagree about the order of the levels in {column}. Give all of them "
            "one ordered type that lists every level."
        )
    if not levels.declared:
        numerals = [text for text in map(str, levels.values[:MOST_LEVELS]) if _is_numeral(text)]
        measured = count > _FEW_LEVELS or not all(text.strip().isdigit() for text in numerals)
        if measured and 2 * len(numerals) > min(count, MOST_LEVELS):
            raise ValueError(
                f"X has numbers as text in {column}, such as {numerals[0]!r}. Convert it to "
                "numbers; or drop it if they are ids, or give it a categorical type if they name "
                "categories."
            )
    if count > MOST_LEVELS or (not levels.ordered and count > max(n_values / 2, _FEW_LEVELS)):
        raise ValueError(
            f"X has {count:,} different values in {column}, such as {levels.values[0]!r:.60}, so "
            "it holds ids or free text, not categories. Drop that column, or merge its rare "
            f"levels: it may have {MOST_LEVELS:,} at most, and one for every two rows."
        )


def _is_numeral(text: str) -> bool:
    try:
        float(text.replace(",", "."))
    except ValueError:
        return False
    return any(map(str.isdigit, text))
