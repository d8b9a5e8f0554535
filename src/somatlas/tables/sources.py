"""Opening a file of any format. Those whose cells have types are read here."""

import datetime
import gzip
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

from somatlas.tables import batches
from somatlas.tables.batches import Batch, Layout, Source
from somatlas.tables.header import find_layout
from somatlas.tables.options import DoubtError, Options
from somatlas.tables.spelling import listed, plain
from somatlas.tables.text import open_text

_BOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_DAMAGE = pl.exceptions.PolarsError, CalamineError, EOFError, zlib.error, gzip.BadGzipFile


def open_source(path: Path, options: Options) -> Source:
    """Return the table in a file, whose suffix says its format."""
    if not path.exists() or path.is_dir():
        raise FileNotFoundError(f"There is no file {path}.")
    openers: dict[str, Callable[[Path, Options], Source]] = dict.fromkeys(_BOOKS, _open_workbook)
    openers |= {".parquet": _open_parquet, ".pq": _open_parquet, ".npy": _open_array}
    with _readable(path):
        source = openers.get(path.suffix.lower(), open_text)(path, options)

    def read(as_typed: bool) -> Iterator[Batch]:
        with _readable(path):
            yield from batches.ahead(source.batches(as_typed))

    return source._replace(batches=read)


@contextmanager
def _readable(path: Path) -> Iterator[None]:
    """Name the file, whichever library finds it damaged."""
    try:
        yield
    except UnicodeError as error:
        raise DoubtError(f"{path}: {error}. Pass --encoding cp1252 or whichever it has.") from error
    except _DAMAGE as error:
        cause, suffix = str(error).partition("\n")[0], path.suffix.lower()
        raise ValueError(f"{path} cannot be read as a {suffix} file: {cause}") from error


def _open_parquet(path: Path, _: Options) -> Source:
    scan = pl.scan_parquet(path, glob=False)
    # A slice decodes only its own rows, where collect_batches holds whole row groups.
    names, length = scan.collect_schema().names(), scan.select(pl.len()).collect().item()
    return _sliced(names, length, lambda *span: scan.slice(*span).collect().get_columns())


def _open_array(path: Path, _: Options) -> Source:
    try:
        array = np.load(path, mmap_mode="r")
    except ValueError as error:
        raise ValueError(f"{path} is not a .npy file of numbers, or is truncated.") from error
    if array.dtype.names and array.ndim == 1:
        names, views = list(array.dtype.names), [array[name] for name in array.dtype.names]
    elif array.ndim in (1, 2) and array.dtype.kind in "biuf" and array.size:
        views = list(array.reshape(len(array), -1).T)
        names = [""] * len(views)
    else:
        raise ValueError(f"{path} needs rows of numbers, not {array.dtype} of shape {array.shape}.")

    def read(start: int, count: int) -> Iterator[pl.Series]:
        for view in views:
            least = {"f": np.float32, "b": np.uint8}.get(view.dtype.kind, view.dtype)
            yield pl.Series(np.array(view[start:][:count], np.promote_types(view.dtype, least)))

    return _sliced(names, len(array), read)


def _sliced(names: list[str], length: int, read: Callable[[int, int], Any]) -> Source:
    """Return a table of which ``read(start, count)`` gives any part."""
    size = max(batches.BATCH_CELLS // max(len(names), 1), 1)

    def simple(name: str, cells: pl.Series) -> pl.Series:
        if cells.dtype.is_nested() or cells.dtype == pl.Binary:
            raise ValueError(f"Column {name!r} holds lists or bytes. Save it as plain columns.")
        if cells.dtype == pl.Duration:
            return cells.dt.total_microseconds() / 1e6
        typed = cells.dtype.is_numeric() or cells.dtype in (pl.Date, pl.Datetime)
        return cells if typed else cells.cast(pl.String)

    def each(_: bool) -> Iterator[Batch]:
        for start in range(0, length, size):
            cells = [simple(n, c.alias("")) for n, c in zip(names, read(start, size), strict=True)]
            yield Batch(cells, np.arange(start, min(start + size, length)) + 1)

    return Source(Layout(names), each, is_sheet=False)


def _open_workbook(path: Path, options: Options) -> Source:
    book = CalamineWorkbook.from_path(path)
    open_sheet = cache(partial(book.get_sheet_by_name, load_merged_cells=False))
    if options.sheet is None:
        visible = (s.name for s in book.sheets_metadata if s.visible == SheetVisibleEnum.Visible)
        sheets = {title: open_sheet(title) for title in visible}
        # A cover sheet of a few remarks is no rival to the table.
        titles = [t for t, sheet in sheets.items() if sheet.height > 2 and sheet.width > 1]
        titles = titles or [t for t, sheet in sheets.items() if sheet.height]
    else:
        titles = [title for title in book.sheet_names if plain(title) == plain(options.sheet)]
    if len(titles) != 1:
        raise DoubtError(f"Pass --sheet NAME to choose among {listed(book.sheet_names)}.")
    sheet = open_sheet(titles[0])
    columns = map(_as_text, zip(*sheet.to_python(), strict=True))
    records = list(enumerate(map(list, zip(*columns, strict=True)), (sheet.start or (0,))[0] + 1))
    layout = find_layout(records[:300], options)
    batch = Batch.of([r for r in records if r[0] >= layout.first_row], len(layout.names))
    return Source(layout, lambda _: iter([batch]))


def _as_text(column: tuple[Any, ...]) -> list[str]:
    """Return a workbook's cells as text that can be read in one way only."""
    timed = any(isinstance(cell, datetime.datetime) for cell in column)

    def text(cell: Any) -> str:
        if timed and type(cell) is datetime.date:  # a workbook does not tell midnight from a day
            return f"{cell} 00:00:00"
        if not isinstance(cell, float):
            return str(cell)
        digits = repr(cell).removesuffix(".0")
        in_doubt = digits[-4:-3] == "." and "e" not in digits  # 1.125 may be 1,125
        return f"{digits}0" if in_doubt else digits

    return [*map(text, column)]
