"""Features back in the form that the user's rows have: a frame, a field or an array."""

from __future__ import annotations

from importlib import import_module
from importlib.util import find_spec
from typing import Any

import numpy as np
import torch
from torch import Tensor

from somatlas.data.encoding import Encoding
from somatlas.data.fields import is_data_array
from somatlas.data.frames import is_frame
from somatlas.data.levels import Levels, whole_codes
from somatlas.data.table import Table, on_host
from somatlas.grid import Floats


def like_input(table: Table, features: Tensor) -> Any:
    """Return new `features` for the rows of an encoded `table`, in its units and its form."""
    encoding = _encoding(table)
    if encoding.is_plain:
        return by_column(table, features)
    values = encoding.to_columns(encoding.to_units(features.cpu().numpy()))
    if table.library is None:
        return by_column(table, torch.from_numpy(_as_numbers(encoding, values)))
    return _frame(encoding, values, table.library, _labels(table), table.index)


def by_column(table: Table, values: Tensor) -> Any:
    """Return a number for each row and column, in the form of `table`."""
    result = table.result(values)
    if table.library is not None:
        plain = Encoding(result.shape[1])
        return _frame(plain, result, table.library, _labels(table), table.index)
    if table.field is None:
        return result
    result = result.reshape(-1, *table.field.shape)
    return table.source.copy(data=result) if is_data_array(table.source) else result


def with_gaps_filled(table: Table, features: Tensor) -> Any:
    """Like `like_input`, but whatever was no gap keeps its value, and a full column its type."""
    encoding, given = _encoding(table), table.all_columns
    if not encoding.is_plain:
        values = encoding.to_columns(encoding.to_units(features.cpu().numpy()))
        keep = ~np.isnan(on_host(given))
        if table.library is None:
            values = _as_numbers(encoding, values)
        else:
            keep[:, list(encoding.levels)] = False  # those hold codes of other levels
        features = torch.from_numpy(np.where(keep, on_host(given), values))
    if table.library is not None:
        return _filled_frame(table, features.cpu().numpy())
    if isinstance(source := table.source, Tensor):
        return features.to(source.dtype).to(source.device).reshape(source.shape)
    result = by_column(table, features)
    return result.astype(given.dtype) if on_host(given).dtype.kind == "f" else result


def prototypes_like_input(encoding: Encoding, codebook: Floats) -> Any:
    """Return a codebook in the form of the rows that it was fitted on; see `SOM.prototypes`."""
    if encoding.columns is None:
        return encoding.field.on_grid(codebook.copy()) if encoding.field else codebook.copy()
    values = encoding.to_columns(codebook.reshape(-1, codebook.shape[2]))
    if encoding.library != "pandas" or not find_spec("pandas"):
        return _frame(encoding, values, "polars", list(encoding.columns))
    numbered = not encoding.named and all(map(str.isdigit, encoding.columns))
    return _frame(encoding, values, "pandas", list(map(int if numbered else str, encoding.columns)))


def _encoding(table: Table) -> Encoding:
    assert table.encoding is not None
    return table.encoding


def _labels(table: Table) -> Any:
    """Return the column labels of a result: the table's own, unless it lacks a layer."""
    encoding = _encoding(table)
    if table.present is None:
        return table.source.columns if is_frame(table.source, "pandas") else table.columns
    own = dict(zip(table.present, table.columns or (), strict=True))
    return [own.get(place, name) for place, name in enumerate(encoding.column_names)]


def _as_numbers(encoding: Encoding, values: Floats) -> Floats:
    """Replace codes by their levels, for an array. It can have only levels that are numbers."""
    for column, levels in encoding.levels.items():
        numbers = [level if isinstance(level, int | float) else np.nan for level in levels.values]
        values[:, column] = np.append(numbers, np.nan)[whole_codes(values[:, column])]
    return values


def _frame(encoding: Encoding, values: Floats, library: str, labels: Any, index: Any = None) -> Any:
    """Return a frame of `values`, in which a category's column holds codes."""
    module = import_module(library)
    if library == "polars":
        frame = module.DataFrame(values, schema=list(labels), orient="row")
        for column, levels in encoding.levels.items():
            frame.replace_column(
                column, _polars_column(levels, values[:, column]).alias(labels[column])
            )
        return frame
    frame = module.DataFrame(values, index=index, columns=labels)
    for column, levels in encoding.levels.items():
        frame.isetitem(column, _pandas_column(levels, values[:, column]))
    return frame


def _pandas_column(levels: Levels, codes: Floats) -> Any:
    pandas, gaps = import_module("pandas"), np.isnan(codes)
    if levels.is_flag:
        return pandas.arrays.BooleanArray(codes == 1, gaps) if gaps.any() else codes == 1
    categories = pandas.Index(list(levels.values), tupleize_cols=False)
    return pandas.Categorical.from_codes(whole_codes(codes), categories, levels.ordered)


def _polars_column(levels: Levels, codes: Floats) -> Any:
    polars = import_module("polars")
    known = polars.Series(list(levels.values), strict=False)
    if known.dtype == polars.String:
        known = known.cast(polars.Enum(known) if levels.ordered else polars.Categorical)
    return known.gather(polars.Series(codes, nan_to_null=True).cast(polars.UInt32))


def _filled_frame(table: Table, values: Floats) -> Any:
    encoding, source = _encoding(table), table.source
    assert table.library is not None
    result = _frame(encoding, values, table.library, _labels(table), table.index)
    if not is_frame(source, table.library):
        return result
    gaps = np.isnan(table.all_columns)
    for place, column in enumerate(table.present or range(encoding.n_columns)):
        unchanged = not gaps[:, column].any() or column in encoding.empty
        if not unchanged and place not in table.levels:
            continue
        if table.library == "polars":
            own = source.to_series(place)
            new = (
                own if unchanged else _polars_filled(own, result.to_series(column), gaps[:, column])
            )
            result.replace_column(column, new)
        else:
            own = source.iloc[:, place].array
            new = (
                own.copy()
                if unchanged
                else _pandas_filled(own, result.iloc[:, column], gaps[:, column])
            )
            result.isetitem(column, import_module("pandas").Series(new, result.index, new.dtype))
    return result


def _pandas_filled(own: Any, new: Any, gaps: Any) -> Any:
    """Fill the `gaps` of a column of categories, which keeps its type."""
    fillers = new.to_numpy(dtype=object, na_value=None)[gaps]
    if hasattr(own, "categories"):
        own = own.add_categories(
            [v for v in dict.fromkeys(fillers) if v is not None and v not in own.categories]
        )
    cells = own.to_numpy(dtype=object, na_value=None, copy=True)
    cells[gaps] = fillers
    return import_module("pandas").array(cells, own.dtype)


def _polars_filled(own: Any, new: Any, gaps: Any) -> Any:
    polars = import_module("polars")
    plain = polars.Boolean if own.dtype == polars.Boolean else polars.String
    filled = new.cast(plain).zip_with(polars.Series(gaps), own.alias("").cast(plain))
    fits = own.dtype != polars.Enum or set(filled.drop_nulls().unique()) <= set(
        own.dtype.categories
    )
    return (filled.cast(own.dtype) if fits else filled).alias(own.name)
