"""The frames of pandas, Polars and Arrow, as numbers and codes of levels."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from importlib import import_module
from typing import Any

import numpy as np
from numpy.typing import NDArray

from somatlas.data.levels import Levels, pandas_levels, polars_levels
from somatlas.resources import ordered_map, own_threads

COMPLEX = "Complex data not supported. Pass the real and imaginary parts as separate columns."

_THREADS_FROM_ROWS = 50_000

Coded = tuple[NDArray[Any], dict[int, Levels]]


def is_frame(X: Any, library: str) -> bool:
    """Return whether `X` is a DataFrame of a `library`, without importing that."""
    module = sys.modules.get(library)
    return module is not None and isinstance(X, module.DataFrame)


def is_ann_data(X: Any) -> bool:
    """Return whether `X` is an AnnData."""
    return hasattr(type(X), "obsm") and hasattr(type(X), "var_names")


def from_arrow(X: Any) -> Any:
    """Return an Arrow table as a Polars frame, and anything else as it is."""
    if not (type(X).__module__.startswith("pyarrow") and hasattr(X, "column_names")):
        return X
    polars = import_module("polars")
    index = (X.schema.pandas_metadata or {}).get("index_columns", [])
    X = X.drop_columns(
        [
            name
            for name in index
            if str(name).startswith("__index_level_") and name in X.column_names
        ]
    )
    frame = polars.from_arrow(X)
    for place, column in enumerate(X.columns):
        if hasattr(column.type, "ordered"):  # Polars drops the order, and categories of numbers
            whole = column.combine_chunks() if hasattr(column, "chunks") else column
            levels = polars.Enum(polars.from_arrow(whole.dictionary).cast(polars.String))
            own = frame.to_series(place).cast(polars.String)
            frame.replace_column(
                place, own.cast(levels if column.type.ordered else polars.Categorical)
            )
    return frame


def from_pandas(X: Any, name: str, numbers_only: bool) -> Coded:
    """Return the values of a pandas frame, and the levels of its categories."""
    dtypes = X.dtypes.tolist()
    if any(dtype.kind == "c" for dtype in dtypes):
        raise ValueError(COMPLEX)
    doubtful = [i for i, dtype in enumerate(dtypes) if dtype.kind not in "fiu"]
    plain = [dtype for dtype in dtypes if isinstance(dtype, np.dtype) and dtype.kind in "fiub"]
    if not doubtful and len(plain) == len(dtypes):
        return X.to_numpy(dtype=np.result_type(np.float32, *set(dtypes))), {}
    numeric = sum(dtype.kind in "fiu" for dtype in plain) + len(doubtful) == len(dtypes)
    dtype = np.result_type(np.float32, *set(plain)) if numeric else np.dtype(np.float64)
    values, levels, refused = np.empty(X.shape, dtype, order="F"), {}, []
    columns = [column for _, column in X.items()]
    for i, (column, found) in enumerate(_with_levels(columns, pandas_levels, numbers_only)):
        if found:
            levels[i], values[:, i] = found
        elif column.dtype.kind not in "fiub" and holds_text(column.dropna().array):
            refused.append(column.name)
        else:
            values = values if i not in doubtful else values.astype(np.float64, copy=False)
            values[:, i] = column.to_numpy(dtype=np.float64, na_value=np.nan)
    _refuse(name, refused, numbers_only)
    return values, levels


def from_polars(X: Any, name: str, numbers_only: bool) -> Coded:
    """Return the same of a Polars frame."""
    polars, dtypes = sys.modules["polars"], X.dtypes
    if all(dtype.is_float() for dtype in dtypes):
        return X.to_numpy(), {}
    values, levels, refused = np.empty(X.shape, order="F"), {}, []
    for i, (column, found) in enumerate(_with_levels(X.get_columns(), polars_levels, numbers_only)):
        if found:
            levels[i], values[:, i] = found
        elif column.dtype.is_numeric() or column.dtype in (polars.Boolean, polars.Null):
            values[:, i] = column.alias("").cast(polars.Float64).to_numpy()
        else:
            refused.append(column.name)
    _refuse(name, refused, numbers_only)
    return values, levels


def _with_levels(columns: list[Any], read: Callable[[Any], Any], skip: bool) -> list[Any]:
    """Return each column with what `read` finds in it. Long columns are shared among threads."""
    if skip or not columns or len(columns[0]) < _THREADS_FROM_ROWS:
        return [(column, None if skip else read(column)) for column in columns]
    with own_threads():
        return list(zip(columns, ordered_map(read, columns), strict=True))


def holds_text(column: Any) -> bool:
    """Return whether a column holds text or dates, which a cast would misread or garble."""
    if column.dtype.kind in "USMmV":
        return True
    return any(isinstance(cell, str | bytes) or hasattr(cell, "isoformat") for cell in column)


def listed(columns: Sequence[Any]) -> str:
    """Return the first few `columns`, for a message."""
    return ", ".join(map(repr, columns[:8])) + (", ..." if len(columns) > 8 else "")


def _refuse(name: str, columns: Sequence[Any], numbers_only: bool) -> None:
    if columns:
        wanted, found = (
            ("be numeric", "text or a date")
            if numbers_only
            else ("hold numbers or categories", "a date or another kind of object")
        )
        raise ValueError(
            f"{name} must {wanted}, but there is {found} in column {listed(columns)}. "
            "Drop such columns, or convert them to numbers."
        )
