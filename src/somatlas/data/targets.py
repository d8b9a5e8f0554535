"""Reading what users know about their rows: labels and numeric targets."""

from __future__ import annotations

from numbers import Real
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from somatlas.data.levels import sort_key
from somatlas.data.table import as_table, read_weights, to_array
from somatlas.grid import Floats, Indices

_MOST_NUMBERED_CLASSES = 30


def as_array(y: Any, name: str = "y") -> NDArray[Any]:
    """Return a column or a table as NumPy, by position, whatever its index. Masks are gaps."""
    if isinstance(y, Tensor):
        return (y.float() if y.dtype == torch.bfloat16 else y).detach().cpu().numpy()
    if isinstance(y, str):
        raise ValueError(f"{name} must hold a value for each row, not a name. Pass table[{y!r}].")
    if isinstance(y, list | tuple) and type(np.ma.masked) in set(map(type, y)):
        y = [None if item is np.ma.masked else item for item in y]
    values = to_array(y, name)
    # NumPy would turn the numbers and gaps of a list into text, to match its other items.
    mixed = isinstance(y, list | tuple) and values.dtype.kind == "U" and values.ndim == 1
    return np.array(y, dtype=object) if mixed and set(map(type, y)) - {str, np.str_} else values


def read_targets(y: Any, count: int) -> Floats:
    """Return `count` rows of numeric targets, (n,) or (n, k) as given; NaN is a missing target."""
    y = as_array(y)[None] if isinstance(y, Real) else y
    frame = hasattr(y, "shape") and hasattr(y, "columns")  # a LazyFrame has no shape
    one_column = not frame and as_array(y).ndim == 1
    if one_column:
        y = y.to_frame() if hasattr(y, "to_frame") else as_array(y)[:, None]
    table = as_table(y, "y", numbers_only=True)
    values = as_array(table.values).astype(np.float64, copy=False)
    _require_length(values, count)
    if np.isinf(values).any():
        raise ValueError("y contains infinity. Replace it with NaN to mark it as missing.")
    return values[:, 0] if one_column else values


def read_labels(y: Any, count: int, name: str = "y") -> tuple[NDArray[Any], Indices]:
    """Return the distinct labels in order, and each row's place among them; -1 if it has none."""
    values = as_array(y, name)
    values = values[:, 0] if values.shape[1:] == (1,) else values
    if values.ndim != 1:
        raise ValueError(f"{name} must be one column of labels, got shape {values.shape}.")
    _require_length(values, count, name)
    if isinstance(y, np.ma.MaskedArray):  # read apart from its gaps, a label keeps its type
        codes, shown = np.full(count, -1, np.int64), y.compressed()
        classes, codes[~np.ma.getmaskarray(y).ravel()] = read_labels(np.asarray(shown), len(shown))
        return classes, codes
    if values.dtype.kind not in "OUST":
        present = values == values
        classes = np.unique(values[present])
        return classes, np.where(present, classes.searchsorted(values), -1)
    items = values.tolist()  # hashing text is many times faster than sorting it
    places = dict.fromkeys(items, -1)
    named = [label for label in places if label is not None and _equals_itself(label)]
    kind: Any = getattr(y, "dtype", None)
    named.sort(key=kind.categories.get_loc if getattr(kind, "ordered", False) else sort_key)
    places.update(zip(named, range(len(named)), strict=True))
    codes = np.fromiter(map(places.__getitem__, items), np.int64, count)
    return np.fromiter(named, object).astype(values.dtype), codes


def row_weights(sample_weight: Any, count: int) -> Floats | None:
    """Return the checked weights of `count` rows, if there are any."""
    if sample_weight is None:
        return None
    return read_weights(sample_weight, count, "sample_weight", "row")


def _require_length(values: NDArray[Any], count: int, name: str = "y") -> None:
    if len(values) != count:
        raise ValueError(
            f"{name} has {len(values):,} rows, but the rows that it describes number {count:,}. "
            f"Pass X and {name} of the same length."
        )


def _equals_itself(label: Any) -> bool:
    """Return False for NaN, NaT and pandas' NA, whose comparison is not even a bool."""
    same = label == label
    return isinstance(same, bool | np.bool_) and bool(same)


def is_categorical(y: Any) -> bool:
    """Return whether `y` reads as labels: text, flags, categories, or a few whole numbers."""
    values = as_array(y)
    if values.shape[1:] not in ((), (1,)):
        return False
    if "categor" in str(getattr(y, "dtype", "")).lower() or values.dtype.kind == "b":
        return True
    try:
        numbers = read_targets(y, len(values))
    except (TypeError, ValueError):
        return True
    distinct = np.unique(numbers[~np.isnan(numbers)])
    few = len(distinct) <= min(_MOST_NUMBERED_CLASSES, max(len(values) // 2, 2))
    return few and not (distinct % 1).any()


def separate_targets(y: Any) -> list[Any]:
    """Return the columns of a frame that has labels among several, and any other `y` whole."""
    if not hasattr(y, "columns") or len(y.columns) < 2:
        return [] if y is None else [y]
    columns = [y[name] for name in y.columns]
    worded = any(as_array(column).dtype.kind not in "biuf" for column in columns)
    return columns if worded else [y]


def target_names(y: Any, count: int = 1) -> list[str]:
    """Return a name for each of the `count` columns of `y`."""
    if hasattr(y, "columns"):
        return [str(name) for name in y.columns]
    name = getattr(y, "name", None)
    if count == 1:
        return ["target" if name in (None, "") else str(name)]
    return [f"target {number}" for number in range(count)]
