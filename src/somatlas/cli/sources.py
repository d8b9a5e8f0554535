"""Opening a table's file."""

from __future__ import annotations

import csv
import datetime
import gzip
import io
import zlib
from collections.abc import Iterator
from functools import cache, partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from charset_normalizer import from_bytes
from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

from somatlas.cli.layout import Record, find_table
from somatlas.cli.sheet import Sheet, is_number_like, listed, plain, unique_names

MOST_BYTES = 2**31  # of text, after unpacking
_WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_SEPARATORS = "\t;|, "
_SAMPLE_LINES = 200


def read_sheet(
    path: Path, separator: str | None = None, header: bool | None = None, sheet: str | None = None
) -> Sheet:
    """Read the table in a file; the options that are None are found out."""
    if not path.exists() or path.is_dir():
        raise FileNotFoundError(f"There is no file {path}.")
    suffix = path.suffix.lower()
    try:
        if suffix in (".parquet", ".pq"):
            return _typed(pl.read_parquet(path, glob=False))
        if suffix == ".npy":
            return _from_array(path)
        if suffix in _WORKBOOKS:
            return find_table(_workbook_records(path, sheet), header)
        text = _read_text(path)
    except (
        pl.exceptions.PolarsError,
        CalamineError,
        EOFError,
        zlib.error,
        gzip.BadGzipFile,
    ) as error:
        cause = str(error).partition("\n")[0]
        raise ValueError(f"{path} cannot be read as a {suffix} file: {cause}") from error
    if separator is None:
        separator = _find_separator(text)
    elif separator in ("tab", "\\t"):
        separator = "\t"
    if len(separator) != 1:
        raise ValueError(f"--separator must be one character or 'tab', got {separator!r}.")
    return find_table(_text_records(text, separator), header, separator)


def _typed(frame: pl.DataFrame) -> Sheet:
    if nested := [
        name for name, kind in frame.schema.items() if kind.is_nested() or kind == pl.Binary
    ]:
        raise ValueError(f"Column {listed(nested)} holds lists or bytes. Save it as plain columns.")
    frame.columns = unique_names(frame.columns)
    worded = [c.cast(pl.String) for c in frame if c.dtype in (pl.Categorical, pl.Enum, pl.Boolean)]
    worded += [c.dt.total_microseconds() / 1e6 for c in frame if c.dtype == pl.Duration]
    return Sheet(frame.with_columns(worded), pl.Series(np.arange(1, len(frame) + 1)))


def _from_array(path: Path) -> Sheet:
    try:
        array = np.load(path, mmap_mode="r")
    except ValueError as error:
        raise ValueError(f"{path} is not a .npy file of numbers, or is truncated.") from error
    if array.dtype.names and array.ndim == 1:
        return _typed(pl.DataFrame({name: array[name] for name in array.dtype.names}))
    if array.ndim not in (1, 2) or array.dtype.kind not in "biuf" or not array.size:
        raise ValueError(
            f"{path} must hold rows of numbers, not {array.dtype} of shape {array.shape}."
        )
    kind = np.promote_types(array.dtype, np.float32 if array.dtype.kind == "f" else np.uint8)
    columns = np.array(array.reshape(len(array), -1).T, dtype=kind, order="C")
    return _typed(pl.DataFrame(dict(zip(unique_names([""] * len(columns)), columns, strict=True))))


def _read_text(path: Path) -> str:
    opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
    with opener(path, "rb") as file:
        content = file.read(MOST_BYTES + 1)
    if len(content) > MOST_BYTES:
        raise ValueError(f"{path} holds over {MOST_BYTES // 2**30} GB of text. Save it as Parquet.")
    decoded = from_bytes(
        content, cp_isolation=["ascii", "utf_8", "utf_16", "cp1252"], threshold=1.0
    ).best()
    if decoded is None or "\0" in (text := str(decoded)):
        raise ValueError(f"{path} is not a text table. Save it as CSV in UTF-8, xlsx or Parquet.")
    return text.removeprefix("\ufeff")


def _find_separator(text: str) -> str:
    """Return the mark that frees the most digits as numbers, or else that cuts the most lines."""
    lines = list(islice(filter(str.strip, io.StringIO(text[: 2**19], newline=None)), _SAMPLE_LINES))

    def merit(separator: str) -> tuple[int, int]:
        try:
            rows = list(csv.reader(lines, delimiter=separator, skipinitialspace=True))
        except csv.Error:
            return -1, 0
        cut = [cells for cells in rows if len(cells) > 1]
        digits = sum(sum(map(str.isdigit, c)) for cells in cut for c in cells if is_number_like(c))
        return digits, 2 * len(cut) * (separator != " ") + (separator == ",")

    return max(_SEPARATORS, key=merit)


def _text_records(text: str, separator: str) -> Iterator[Record]:
    lines = io.StringIO(text, newline="")
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    line = 1
    try:
        for cells in reader:
            yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise ValueError(
            f"Row {line} has a quotation mark that is not closed properly: {error}."
        ) from error


def _workbook_records(path: Path, name: str | None) -> Iterator[Record]:
    book = CalamineWorkbook.from_path(path)
    open_sheet = cache(partial(book.get_sheet_by_name, load_merged_cells=False))
    if name is None:
        visible = (s.name for s in book.sheets_metadata if s.visible == SheetVisibleEnum.Visible)
        # A cover sheet of a few remarks is no rival to the table.
        sizes = {title: open_sheet(title) for title in visible}
        titles = [t for t, s in sizes.items() if s.height > 2 and s.width > 1] or [
            t for t, s in sizes.items() if s.height
        ]
    else:
        titles = [title for title in book.sheet_names if plain(title) == plain(name)]
    if len(titles) != 1:
        raise ValueError(
            f"Choose a sheet of {path} with --sheet. It has {listed(book.sheet_names)}."
        )
    worksheet = open_sheet(titles[0])
    first = (worksheet.start or (0, 0))[0] + 1
    return enumerate(([_as_text(cell) for cell in row] for row in worksheet.to_python()), first)


def _as_text(cell: Any) -> str:
    if not isinstance(cell, float):
        return cell.isoformat(" ") if isinstance(cell, datetime.datetime) else str(cell)
    text = repr(cell).removesuffix(".0")
    return text + "0" * (text[-4:-3] == "." and "e" not in text)  # 1.125 could be read as 1,125
