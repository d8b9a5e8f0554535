"""Reading arrays, lists, frames and tensors."""

from __future__ import annotations

import dataclasses
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import sparse
from torch import Tensor

from somatlas.data.chunks import is_stream, refuse_ambiguous
from somatlas.data.encoding import Encoding, Features
from somatlas.data.fields import Field
from somatlas.data.frames import (
    COMPLEX,
    from_arrow,
    from_pandas,
    from_polars,
    holds_text,
    is_ann_data,
    is_frame,
    listed,
)
from somatlas.data.levels import Levels
from somatlas.data.sparse import SparseValues, is_sparse_tensor
from somatlas.grid import Indices

Values = NDArray[Any] | Tensor | Features | SparseValues  # a tensor only when it is not on the CPU

HOST_ONLY = ("mps",)  # devices without float64, whose tensors are worked on as copies on the host


class NoRowsError(ValueError):
    """The input is empty."""


class Passes(Protocol):
    """What a table needs to know of the stream that it begins; see `stream.Stream`."""

    length: int | None

    def __iter__(self) -> Iterator[Any]: ...
    def in_order(self) -> bool: ...
    def require_order(self, *, needed_by: str) -> None: ...


@dataclass(frozen=True)
class Table:
    """A user's input as rows of numbers, not copied where that can be avoided.

    As it is read, a column of categories holds codes of its `levels`. Once it is `encoded`, its
    values are the features of a map.
    """

    source: Any
    values: Values
    columns: Sequence[Any] | None = None
    stream: Passes | None = None  # if set, `source` is its first chunk and `values` its first block
    levels: Mapping[int, Levels] = dataclasses.field(default_factory=dict)
    field: Field | None = None
    encoding: Encoding | None = None
    given: Any = None  # the values before they were encoded
    present: tuple[int, ...] | None = None  # the encoding's columns, if it lacks some

    @property
    def library(self) -> str | None:
        """The library of the frames that results with the same columns come in, if any."""
        if self.columns is None:
            return None
        return "polars" if is_frame(self.source, "polars") else "pandas"

    @property
    def index(self) -> Any:
        """The pandas index of the rows, if they have one."""
        if is_ann_data(self.source):
            return self.source.obs_names
        return self.source.index if is_frame(self.source, "pandas") else None

    @property
    def all_columns(self) -> Any:
        """The given values of an encoded table, with NaN in the columns that it lacks."""
        if self.encoding is None or self.present is None:
            return self.given
        values = np.full((len(self.given), self.encoding.n_columns), np.nan, order="F")
        values[:, self.present] = self.given
        return values

    def encoded(self, encoding: Encoding, present: tuple[int, ...] | None = None) -> Table:
        """Return the table with the features of an `encoding` that has been checked to suit it."""
        own = self.columns, self.stream, self.levels, self.field
        table = Table(self.source, self.values, *own, encoding, self.values, present)
        if encoding.is_plain and present is None:
            return table
        levels = {present[c] if present else c: found for c, found in self.levels.items()}
        values: Values = Features(encoding, on_host(table.all_columns), levels)
        if isinstance(self.values, Tensor):
            values = torch.from_numpy(np.asarray(values)).to(self.values.device)
        return replace(table, values=values)

    def as_given(self) -> Table:
        """Undo `encoded`."""
        if self.given is None:
            return self
        return Table(self.source, self.given, self.columns, self.stream, self.levels, self.field)

    def with_block(self, given: Any) -> Table:
        """Return another block of the same stream, encoded as this one is."""
        block = replace(self.as_given(), values=given)
        return block if self.encoding is None else block.encoded(self.encoding, self.present)

    def column_name(self, index: int) -> str:
        """Return how messages refer to a column of `values`."""
        if self.encoding is not None and (self.encoding.named or self.encoding.field):
            return f"column {self.encoding.column_names[self.encoding.owners[index]]!r}"
        if self.encoding is not None:
            return f"column {self.encoding.column_names[self.encoding.owners[index]]}"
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
        if is_frame(self.source, "pandas"):
            return self.source.iloc[index]
        if self.columns is not None or (self.field and self.field.dims):
            return self.source[index]
        values = self.as_given().values[index]
        return values.reshape(-1, *self.field.shape) if self.field else values

    def result(self, values: Tensor) -> Any:
        """Return `values` as a tensor beside a tensor input, and otherwise as NumPy."""
        if not isinstance(self.source, Tensor):
            return values.cpu().numpy()
        double = self.source.dtype == torch.float64 and self.source.device.type not in HOST_ONLY
        if values.is_floating_point() and not double:
            values = values.float()
        return values.to(self.source.device)


def as_table(X: Any, name: str = "X", numbers_only: bool = False) -> Table:
    """Check that `X` is a table that is not empty; messages call it `name`.

    With `numbers_only` it must be flat, and categories must be named by the numbers that they are.
    """
    if isinstance(X, Table) and X.stream is None:
        return X
    variable = name if name.isidentifier() else "chunk"
    refuse_ambiguous(X, variable, chunks_allowed=False)
    if isinstance(X, Table) or is_stream(X):
        raise ValueError(
            f"{name} must be one table here, not chunks of one. Pass an array, a frame or a memory "
            "map, or make this call for each chunk."
        )
    table = _read(from_arrow(X), name, numbers_only)
    shape = tuple(table.values.shape)
    if shape[:1] == (0,):
        raise NoRowsError(f"{name} has no rows: 0 sample(s) (shape={shape}). Pass at least one.")
    if len(shape) < 2 or (numbers_only and len(shape) > 2):
        remedy = _how_to_reshape(X, variable)
        raise ValueError(
            f"{name} must be a 2D table, got shape {shape}. Reshape your data: {remedy}."
        )
    if 0 in shape:
        raise ValueError(f"X has 0 feature(s) (shape={shape}) while a minimum of 1 is required.")
    if (field := Field.of(X, shape)) is None:
        return table
    flat: Any = table.values
    return Table(X, flat.reshape(shape[0], -1), field=field)


def _read(X: Any, name: str, numbers_only: bool) -> Table:
    if isinstance(X, Tensor):
        return Table(X, _from_tensor(X))
    for library, read in (("pandas", from_pandas), ("polars", from_polars)):
        if is_frame(X, library):
            values, levels = read(X, name, numbers_only)
            return Table(X, values, list(X.columns), levels=levels)
    if is_ann_data(X):
        if X.X is None:
            raise ValueError(f"{name} is an AnnData without X. Pass one of its layers or obsm.")
        return Table(X, _from_array(X.X, name), X.var_names.tolist())
    return Table(X, _from_array(X, name))


def on_host(values: Any) -> NDArray[Any]:
    """Return a table's values, or a part of them, as NumPy."""
    if isinstance(values, Tensor):
        return values.cpu().to(working_dtype(values)).numpy()
    return np.asarray(values)


def still_empty(values: Any, columns: Indices) -> Indices:
    """Return those of the `columns` that have no value. One full row is enough to tell."""
    start, size = 0, 1
    while len(columns) and start < len(values):
        part = on_host(values[start : start + size])
        columns = columns[(part != part).all(axis=0)[columns]]
        start, size = start + size, min(8 * size, max(2**20 // values.shape[1], 1))
    return columns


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


def _from_tensor(X: Tensor) -> Values:
    if X.is_complex():
        raise ValueError(COMPLEX)
    if is_sparse_tensor(X):
        return SparseValues.of_tensor(X)
    X = X.detach()
    if X.device.type in HOST_ONLY:
        X = X.cpu()
    if X.device.type != "cpu":
        return X
    return (X.float() if X.dtype == torch.bfloat16 else X).numpy()


def _from_array(X: Any, name: str) -> Values:
    if type(X) is not np.ndarray and sparse.issparse(X):
        if X.dtype.kind == "c":
            raise ValueError(COMPLEX)
        return SparseValues(X)
    _refuse_holders(X, name)
    try:
        values = to_array(X, name)
    except ValueError as error:
        raise ValueError(
            f"Every row of {name} must have the same length; pad short ones with NaN: {error}"
        ) from error
    if values.dtype.kind == "c":
        raise ValueError(COMPLEX)
    if values.dtype.kind not in "fiub" and values.ndim >= 2:
        as_given = isinstance(X, np.ndarray) or values.dtype == object
        cells = values if as_given else np.asarray(X, dtype=object)
        columns: Any = cells.reshape(len(cells), -1).T if cells.size else []
        if worded := [i for i, column in enumerate(columns) if holds_text(column)]:
            raise ValueError(
                f"{name} must be numeric, but there is text or a date in column {listed(worded)}. "
                "Drop such columns, or convert them to numbers. Text can go in as a column of a "
                "pandas or Polars frame."
            )
        values = values.astype(np.float64)
    return values


def _how_to_reshape(X: Any, name: str) -> str:
    if hasattr(X, "iloc"):
        return "frame.iloc[[i]] for one row, or frame[[name]] for one feature"
    array = (
        name if isinstance(X, np.ndarray | Tensor) or sparse.issparse(X) else f"np.asarray({name})"
    )
    return f"{array}.reshape(-1, 1) for one feature, or {array}.reshape(1, -1) for one row"


def _refuse_holders(X: Any, name: str) -> None:
    """Refuse what can give a table, but leaves open which one or in which order."""
    polars, variable = sys.modules.get("polars"), name if name.isidentifier() else "chunk"
    if polars is not None and isinstance(X, polars.LazyFrame):
        raise ValueError(
            f"{name} is a LazyFrame, whose rows may come in another order on each run. Pass "
            f"{variable}.collect(), and keep that frame to match the results to."
        )
    if hasattr(type(X), "to_dataarray"):
        raise ValueError(
            f"{name} is a Dataset, which holds several arrays. Pass one of them, or "
            f'{variable}.to_dataarray().transpose("time", ...) for all, with the rows first.'
        )
