"""Reading arrays, lists, frames and tensors, and giving results back in kind."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from dataclasses import dataclass
from importlib import import_module
from typing import Any, Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import sparse
from torch import Tensor

from somatlas.data.chunks import is_stream, refuse_ambiguous

Values = NDArray[Any] | Tensor  # a tensor only when it is not on the CPU

HOST_ONLY = ("mps",)  # devices without float64, whose tensors are worked on as copies on the host

_SPARSE = "Sparse input is not supported. Pass dense data: X.toarray(), or X.to_dense()."
_COMPLEX = "Complex data not supported. Pass the real and imaginary parts as separate columns."


class NoRowsError(ValueError):
    """The input is empty."""


class Passes(Protocol):
    """What a table needs to know of the stream that it begins; see `stream.Stream`."""

    length: int | None

    def in_order(self) -> bool: ...
    def require_order(self, *, needed_by: str) -> None: ...


@dataclass(frozen=True)
class Table:
    """A user's two-dimensional numeric input, not copied where that can be avoided."""

    source: Any
    values: Values
    columns: Sequence[Any] | None = None
    stream: Passes | None = None  # if set, `source` is its first chunk and `values` its first block

    def column_name(self, index: int) -> str:
        """Return how messages refer to a column."""
        return f"column {index if self.columns is None else repr(self.columns[index])}"

    def in_order(self) -> bool:
        """Return whether every pass yields the rows in one order. To tell may take another pass."""
        return self.stream is None or self.stream.in_order()

    def require_order(self, needed_by: str) -> None:
        """Refuse rows whose order changes between passes: now, or as they are read."""
        if self.stream is not None:
            self.stream.require_order(needed_by=needed_by)

    def select(self, index: slice | NDArray[np.int64]) -> Any:
        """Return some of the rows, with their column names."""
        if _is_frame(self.source, "pandas"):
            return self.source.iloc[index]
        return self.values[index] if self.columns is None else self.source[index]

    def result(self, values: Tensor) -> Any:
        """Return `values` as a tensor beside a tensor input, and otherwise as NumPy."""
        if not isinstance(self.source, Tensor):
            return values.cpu().numpy()
        double = self.source.dtype == torch.float64 and self.source.device.type not in HOST_ONLY
        if values.is_floating_point() and not double:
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


def as_table(X: Any, name: str = "X", numbered_categories: bool = False) -> Table:
    """Check that `X` is a non-empty, dense table of numbers; messages call it `name`.

    With `numbered_categories`, categories that are named by numbers count as those numbers.
    """
    if isinstance(X, Table) and X.stream is None:
        return X
    refuse_ambiguous(X, name if name.isidentifier() else "chunk", chunks_allowed=False)
    if isinstance(X, Table) or is_stream(X):
        raise ValueError(
            f"{name} must be one table here, not chunks of one. Pass an array, a frame or a memory "
            "map, or make this call for each chunk."
        )
    if not numbered_categories:
        _refuse_categories(X, name)
    if _is_arrow(X):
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
        remedy = _how_to_reshape(X, name if name.isidentifier() else "chunk", len(shape))
        raise ValueError(
            f"{name} must be a 2D table, got shape {shape}. Reshape your data: {remedy}."
        )
    if shape[1] == 0:
        raise ValueError(f"X has 0 feature(s) (shape={shape}) while a minimum of 1 is required.")
    return table


def to_array(values: Any, name: str) -> NDArray[Any]:
    """Return `values` as NumPy. A masked number becomes NaN, and any other masked value None."""
    _refuse_holders(values, name)
    if isinstance(values, list | tuple):
        if any(issubclass(kind, np.ma.MaskedArray) for kind in set(map(type, values))):
            values = [to_array(v, name) if np.ma.isMaskedArray(v) else v for v in values]
        return np.asarray(values)
    array = np.asanyarray(values)  # a netCDF variable turns into a masked array
    if not np.ma.is_masked(array):
        return np.asarray(array)
    gap: Any = np.nan if array.dtype.kind in "fiubc" else None
    return np.where(np.ma.getmaskarray(array), gap, np.asarray(array))


def working_dtype(values: Values) -> torch.dtype:
    """Return float32 where it holds the values exactly, and otherwise float64."""
    single = torch.float32 if isinstance(values, Tensor) else np.float32
    return torch.float32 if values.dtype == single or values.dtype.itemsize <= 2 else torch.float64


def as_one_row(X: Any) -> Any:
    """Return a vector, or a pandas Series of named values, as a table of one row."""
    _refuse_holders(X, "X")
    refuse_ambiguous(X)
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
        return to_array(values, name).astype(np.float64)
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
        raise ValueError(
            f"{name} must be finite and not negative, with no value missing or masked. Use 0 to "
            f"leave a {per} out."
        )
    if not (all_zero or values.any()):
        raise ValueError(f"{name} is zero for every {per}. At least one weight must be positive.")
    return values


def _is_frame(X: Any, library: str) -> bool:
    module = sys.modules.get(library)
    return module is not None and isinstance(X, module.DataFrame)


def _is_arrow(X: Any) -> bool:
    return type(X).__module__.startswith("pyarrow") and hasattr(X, "column_names")


def _from_tensor(X: Tensor) -> Values:
    if X.layout != torch.strided:
        raise TypeError(_SPARSE)
    if X.is_complex():
        raise ValueError(_COMPLEX)
    X = X.detach()
    if X.device.type in HOST_ONLY:
        X = X.cpu()
    if X.device.type != "cpu":
        return X
    return (X.float() if X.dtype == torch.bfloat16 else X).numpy()


def _from_array(X: Any, name: str) -> NDArray[Any]:
    if type(X) is not np.ndarray and sparse.issparse(X):
        raise TypeError(_SPARSE)
    _refuse_holders(X, name)
    try:
        values = to_array(X, name)
    except ValueError as error:
        raise ValueError(f"Every row of {name} must have the same length: {error}") from error
    if values.dtype.kind == "c":
        raise ValueError(_COMPLEX)
    if values.dtype.kind not in "fiub" and values.ndim == 2:
        as_given = isinstance(X, np.ndarray) or values.dtype == object
        cells = values if as_given else np.asarray(X, dtype=object)
        _refuse_columns(name, [i for i, column in enumerate(cells.T) if _holds_text(column)])
        values = values.astype(np.float64)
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


def _how_to_reshape(X: Any, name: str, ndim: int) -> str:
    if hasattr(X, "iloc"):
        return "frame.iloc[[i]] for one row, or frame[[name]] for one feature"
    array = name if isinstance(X, np.ndarray | Tensor) else f"np.asarray({name})"
    if ndim < 2:
        return f"{array}.reshape(-1, 1) for one feature, or {array}.reshape(1, -1) for one row"
    return (
        f"{array}.reshape(len({name}), -1) if each {name}[i] is one row, such as an image or a "
        f"field, or {array}.reshape(-1, {array}.shape[-1]) if the last axis holds the features, "
        "such as the colours of a pixel"
    )


def _refuse_holders(X: Any, name: str) -> None:
    """Refuse what can give a table, but leaves open which one or in which order."""
    polars, variable = sys.modules.get("polars"), name if name.isidentifier() else "chunk"
    if polars is not None and isinstance(X, polars.LazyFrame):
        raise ValueError(
            f"{name} is a LazyFrame, whose rows may come in another order on each run. Pass "
            f"{variable}.collect(), and keep that frame to match the results to."
        )
    if hasattr(type(X), "obsm") and hasattr(type(X), "to_df"):
        raise ValueError(
            f"{name} is an AnnData, which holds several tables. Pass {variable}.to_df() for its "
            f'main one, or {variable}.obsm["X_pca"] or the like for an embedding.'
        )


def _refuse_categories(X: Any, name: str) -> None:
    """Refuse columns of categories, whose numbers are names and would be averaged."""
    if _is_frame(X, "pandas"):
        columns = [X.columns[i] for i, t in enumerate(X.dtypes.tolist()) if _is_category(t)]
        columns = [key.item() if isinstance(key, np.generic) else key for key in columns]
        encoded = f"pd.get_dummies(X, columns={columns})"
    elif _is_frame(X, "polars"):
        polars = sys.modules["polars"]
        columns = [key for key, t in X.schema.items() if t in (polars.Categorical, polars.Enum)]
        encoded = f"X.to_dummies({columns})"
    elif _is_arrow(X):
        columns = [field.name for field in X.schema if _is_category(field.type)]
        encoded = f"pl.from_arrow(X).to_dummies({columns})"
    else:
        return
    if columns:
        raise ValueError(
            f"{name} must be numeric, but there are categories in column {_listed(columns)}. "
            f"Pass {encoded} to give each category a column of its own. Or drop such columns, "
            "or cast them to numbers if they are quantities."
        )


def _is_category(dtype: Any) -> bool:
    """Return whether a pandas or Arrow type is one of categories."""
    return hasattr(dtype, "ordered") or hasattr(getattr(dtype, "pyarrow_dtype", None), "ordered")


def _listed(columns: Sequence[Any]) -> str:
    return ", ".join(map(repr, columns[:8])) + (", ..." if len(columns) > 8 else "")


def _refuse_columns(name: str, columns: Sequence[Any]) -> None:
    if columns:
        raise ValueError(
            f"{name} must be numeric, but there is text or a date in column {_listed(columns)}. "
            "Drop such columns, or convert or encode them as numbers."
        )
