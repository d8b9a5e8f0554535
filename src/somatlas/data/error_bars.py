"""Values with error bars. A difference is measured in the value's own standard deviations."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from somatlas.data.fields import Field, is_data_array
from somatlas.data.rows import ErrorBars, Rows
from somatlas.data.table import Table, as_table, on_host, read_numbers
from somatlas.data.table_rows import TableRows
from somatlas.grid import Floats

_TYPICAL_ROWS, _TYPICAL_CELLS = 4096, 2**18  # the most that the median error is taken over
_SMALLEST = 1e-100  # so that a square of differences in such units cannot overflow


def with_errors(rows: Rows, errors: Any, unit: Tensor) -> Rows:
    """Return `rows` with the user's `errors`, to be matched under a scaling with this `unit`."""
    if errors is None:
        return rows
    encoding = rows.table.encoding
    if not isinstance(rows, TableRows):
        raise ValueError("errors= needs X as one table, not as chunks. A memory map will do.")
    if encoding and (encoding.levels or encoding.floors):
        raise ValueError(
            "errors= is for plain numbers, but this map has categories or logarithms. For a "
            "logarithm, pass np.log(X) and errors / X."
        )
    errors = _in_order(errors, rows.table)
    shape = len(rows), rows.n_features
    given = (
        on_host(as_table(errors, "errors").values)
        if np.ndim(errors) > 1
        else read_numbers(errors, "errors")
    )
    if encoding and encoding.field and np.shape(errors) == encoding.field.shape:
        given = given.ravel()
    if given.shape not in (shape, (), shape[1:], (shape[0], 1), (1, shape[1])):
        raise ValueError(
            f"errors must have the shape of X, {shape}, or one value for each column, or "
            f"{(shape[0], 1)} for each row; got {given.shape}."
        )
    deviations = np.broadcast_to(given, shape)
    if np.fmin.reduce(given, axis=None) <= _SMALLEST:
        _refuse_exact_values(rows, deviations)
    return replace(rows, errors=ErrorBars(deviations, unit))


def relative_errors(rows: Rows, unit: Tensor) -> Rows:
    """Return `rows` under a new `unit`, with the median error as 1: equal errors are then none."""
    assert rows.errors is not None
    sample = _sample(rows) / unit.cpu().numpy()
    median = 1.0 if np.isnan(sample).all() else float(np.nanmedian(sample))
    return rows.changed(errors=rows.errors._replace(unit=unit * median))


def _in_order(errors: Any, table: Table) -> Any:
    """Order errors that have the names of the columns, and check those that have coordinates."""
    if table.field and is_data_array(errors):
        one = errors.ndim == len(table.field.shape)
        table.field.check(
            Field.of_one(errors) if one else Field.of_one(errors[0]), "in X", "errors"
        )
    names = list(errors.keys() if hasattr(errors, "keys") else getattr(errors, "columns", ()))
    if table.columns is None or not set(names) & set(table.columns):
        return errors
    if not set(table.columns) <= set(names):
        missing = next(name for name in table.columns if name not in names)
        raise ValueError(f"errors has some of the columns of X by name, but not {missing!r}.")
    return (
        errors[list(table.columns)]
        if hasattr(errors, "columns")
        else [errors[name] for name in table.columns]
    )


def typical_errors(rows: Rows) -> Tensor:
    """Return each feature's median error, or 1 where it has none."""
    sample = _sample(rows)
    sample[:, np.isnan(sample).all(axis=0)] = 1
    return torch.from_numpy(np.nanmedian(sample, axis=0)).to(rows.device)


def _sample(rows: Rows) -> Floats:
    """Return the errors of evenly spaced rows, with NaN for those that do not count."""
    assert rows.errors is not None
    deviations = rows.errors.deviations
    count = min(_TYPICAL_ROWS, 1 + _TYPICAL_CELLS // deviations.shape[1])
    own = np.asarray(deviations[:: 1 + len(deviations) // count], np.float64)
    sample = np.concatenate(rows.collect(lambda: own))
    return np.where(np.isfinite(sample) & (sample > 0), sample, np.nan)


def _refuse_exact_values(rows: TableRows, deviations: Any) -> None:
    """Refuse an error of zero or less, unless its value is missing anyway."""
    for column in np.flatnonzero((deviations <= _SMALLEST).any(axis=0)).tolist():
        if (wrong := (deviations[:, column] <= _SMALLEST) & ~np.isnan(rows.column(column))).any():
            row = int(wrong.argmax())
            raise ValueError(
                f"errors must be above 0, got {deviations[row, column]:g} in row {row}, "
                f"{rows.table.column_name(column)}. Use NaN or infinity to mark a value as missing."
            )
