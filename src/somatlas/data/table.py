"""Reading arrays, lists, frames and tensors, and giving results back in kind."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import dataclass
from importlib import import_module
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import sparse
from torch import Tensor

if TYPE_CHECKING:
    from somatlas.data.stream import Stream

Values = NDArray[Any] | Tensor  # a tensor only when it is not on the CPU

_SPARSE = "Sparse input is not supported. Pass dense data: X.toarray(), or X.to_dense()."
_COMPLEX = "Complex data not supported. Pass the real and imaginary parts as separate columns."


class NoRowsError(ValueError):
    """The input is empty."""


@dataclass(frozen=True)
class Table:
    """A user's two-dimensional numeric input, not copied where that can be avoided."""

    source: Any
    values: Values
    columns: Sequence[Any] | None = None
    stream: Stream | None = None  # if set, `source` is its first chunk and `values` its first block

    def column_name(self, index: int) -> str:
        """Return how messages refer to a column."""
        return f"column {index if self.columns is None else repr(self.columns[index])}"

    def select(self, index: slice | NDArray[np.int64]) -> Any:
        """Return some of the rows, with their column names."""
        if _is_frame(self.source, "pandas"):
            return self.source.iloc[index]
        return self.values[index] if self.columns is None else self.source[index]

    def result(self, values: Tensor) -> Any:
        """Return `values` as a tensor beside a tensor input, and otherwise as NumPy."""
        if not isinstance(self.source, Tensor):
            return values.cpu().numpy()
        if values.is_floating_point() and self.source.dtype != torch.float64:
            values = values.float()
        return values.to(self.source.device)

    def like_source(self, values: Tensor) -> Any:
        """Return new `values` for every cell, in a frame if the input was one."""
        result = self.result(values)
        if _is_frame(self.source, "pandas"):
            index, columns = self.source.index, self.source.columns
            return sys.modules["pandas"].DataFrame(result, index=index, columns=columns)
        if _is_frame(self.source, "polars"):
            return sys.modules["polars"].DataFrame(result, schema=self.columns, orient="row")
        return result

    def with_gaps_filled(self, filled: Tensor) -> Any:
        """Like `like_source`, but what had no gap keeps its type as well as its value."""
        if isinstance(self.source, Tensor):
            return filled.to(self.source.dtype).to(self.source.device)
        result = self.like_source(filled)
        if self.columns is None:
            dtype = np.asarray(self.values).dtype
            return result.astype(dtype) if dtype.kind == "f" else result
        whole = np.flatnonzero(~np.isnan(self.values).any(axis=0)).tolist()
        if _is_frame(self.source, "polars"):
            return result.with_columns(self.source.to_series(index) for index in whole)
        for index in whole:
            result.isetitem(index, self.source.iloc[:, index].array.copy())
        return result


def read_table(X: Any, name: str = "X") -> Table:
    """Check that `X` is a non-empty, dense table of numbers; messages call it `name`."""
    if isinstance(X, Table) and X.stream is None:
        return X
    if isinstance(X, Table) or is_stream(X):
        raise ValueError(
            f"{name} must be one table here, not chunks of one. Pass an array, a frame or a memory "
            "map, or make this call for each chunk."
        )
    if type(X).__module__.startswith("pyarrow") and hasattr(X, "column_names"):
        X = import_module("polars").from_arrow(X)
    if isinstance(X, Tensor):
        table = Table(X, _from_tensor(X))
    elif _is_frame(X, "pandas"):
        table = Table(X, _from_pandas(X, name), list(X.columns))
    elif _is_frame(X, "polars"):
        table = Table(X, _from_polars(X, name), X.columns)
    else:
        table = Table(X, _from_array(X, name))
    shape = tuple(table.values.shape)
    if shape[:1] == (0,):
        raise NoRowsError(f"{name} has no rows: 0 sample(s) (shape={shape}). Pass at least one.")
    if len(shape) != 2:
        remedy = (
            "frame.iloc[[i]] for one row, or frame[[name]] for one feature"
            if hasattr(X, "iloc")
            else "X.reshape(-1, 1) for one feature, X.reshape(1, -1) for one row, or "
            "X.reshape(-1, X.shape[-1]) for an image"
        )
        raise ValueError(
            f"{name} must be a 2D table, got shape {shape}. Reshape your data: {remedy}."
        )
    if shape[1] == 0:
        raise ValueError(f"X has 0 feature(s) (shape={shape}) while a minimum of 1 is required.")
    return table


def is_stream(X: Any) -> bool:
    """Return whether `X` yields chunks of a table, rather than being one."""
    if isinstance(X, Sequence):  # a list of rows is a table, and so is a list of lists
        first = X[0] if len(X) else None
        first = first[0] if isinstance(first, list | tuple) and first else first
        return len(getattr(first, "shape", ())) == 2
    whole = hasattr(X, "__array__") or hasattr(X, "shape") or isinstance(X, Mapping | Set)
    return not whole and isinstance(X, Iterable)


def working_dtype(values: Values) -> torch.dtype:
    """Return float32 where it holds the values exactly, and otherwise float64."""
    single = torch.float32 if isinstance(values, Tensor) else np.float32
    return torch.float32 if values.dtype == single or values.dtype.itemsize <= 2 else torch.float64


def as_one_row(X: Any) -> Any:
    """Return a vector, or a pandas Series of named values, as a table of one row."""
    if is_stream(X) or len(X.shape if hasattr(X, "shape") else np.shape(X)) != 1:
        return X
    if hasattr(X, "iloc"):
        return X.to_frame().T
    return X[None] if isinstance(X, Tensor | np.ndarray) else [X]


def read_numbers(values: Any, name: str) -> NDArray[np.float64]:
    """Return a float64 copy of an argument that holds numbers."""
    if isinstance(values, Tensor):
        values = values.detach().cpu().double().numpy()
    try:
        return np.asarray(values).astype(np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must hold numbers only: {error}") from error


def read_weights(
    weights: Any, count: int, name: str, per: str, all_zero: bool = False
) -> NDArray[np.float64]:
    """Check `count` non-negative weights, one `per` row or feature, which may be `all_zero`."""
    values = read_numbers(weights, name)
    if values.ndim == 0:
        values = np.full(count, values)
    if values.shape != (count,):
        raise ValueError(f"{name} needs one value per {per}, shape ({count},); got {values.shape}.")
    if not np.isfinite(values).all() or (values < 0).any():
        raise ValueError(f"{name} must be finite and not negative. Use 0 to leave a {per} out.")
    if not (all_zero or values.any()):
        raise ValueError(f"{name} is zero for every {per}. At least one weight must be positive.")
    return values


def _is_frame(X: Any, library: str) -> bool:
    module = sys.modules.get(library)
    return module is not None and isinstance(X, module.DataFrame)


def _from_tensor(X: Tensor) -> Values:
    if X.layout != torch.strided:
        raise TypeError(_SPARSE)
    if X.is_complex():
        raise ValueError(_COMPLEX)
    X = X.detach()
    if X.device.type != "cpu":
        return X
    return (X.float() if X.dtype == torch.bfloat16 else X).numpy()


def _from_array(X: Any, name: str) -> NDArray[Any]:
    if type(X) is not np.ndarray and sparse.issparse(X):
        raise TypeError(_SPARSE)
    try:
        values = np.asarray(X)
    except ValueError as error:
        raise ValueError(f"Every row of {name} must have the same length: {error}") from error
    if values.dtype.kind == "c":
        raise ValueError(_COMPLEX)
    if values.dtype.kind not in "fiub" and values.ndim == 2:
        cells = values if isinstance(X, np.ndarray) else np.asarray(X, dtype=object)
        _refuse_columns(name, [i for i, column in enumerate(cells.T) if _holds_text(column)])
        values = values.astype(np.float64)
    if isinstance(X, np.ma.MaskedArray):
        values = np.where(np.ma.getmaskarray(X), np.nan, values)
    return values


def _from_pandas(X: Any, name: str) -> NDArray[Any]:
    dtypes = X.dtypes.tolist()
    if any(dtype.kind == "c" for dtype in dtypes):
        raise ValueError(_COMPLEX)
    doubtful = [i for i, dtype in enumerate(dtypes) if dtype.kind not in "fiub"]
    _refuse_columns(
        name, [X.columns[i] for i in doubtful if _holds_text(X.iloc[:, i].dropna().array)]
    )
    values: NDArray[Any]
    if not doubtful and all(isinstance(dtype, np.dtype) for dtype in dtypes):
        values = X.to_numpy(dtype=np.result_type(np.float32, *set(dtypes)))
    else:
        values = np.empty(X.shape, order="F")
        for i in range(X.shape[1]):
            values[:, i] = X.iloc[:, i].to_numpy(dtype=np.float64, na_value=np.nan)
    return values


def _from_polars(X: Any, name: str) -> NDArray[Any]:
    polars = sys.modules["polars"]
    allowed = (polars.Boolean, polars.Null)
    schema = X.schema
    _refuse_columns(
        name, [key for key, t in schema.items() if not (t.is_numeric() or t in allowed)]
    )
    if not all(dtype.is_float() for dtype in schema.values()):
        X = X.cast(polars.Float64)
    values: NDArray[Any] = X.to_numpy()
    return values


def _holds_text(column: Any) -> bool:
    """Return whether a column holds text or dates, which a cast would misread or garble."""
    if column.dtype.kind in "USMmV":
        return True
    return any(isinstance(cell, str | bytes) or hasattr(cell, "isoformat") for cell in column)


def _refuse_columns(name: str, columns: Sequence[Any]) -> None:
    if columns:
        shown = ", ".join(map(repr, columns[:8])) + (", ..." if len(columns) > 8 else "")
        raise ValueError(
            f"{name} must be numeric, but there is text or a date in column {shown}. "
            "Drop such columns, or convert or encode them as numbers."
        )
