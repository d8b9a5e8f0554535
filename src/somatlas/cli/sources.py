"""Opening a table's file."""

from __future__ import annotations

import csv
import datetime
import gzip
import io
from collections.abc import Iterator
from functools import cache, partial
from pathlib import Path
from typing import Any

from charset_normalizer import from_bytes
from python_calamine import CalamineWorkbook, SheetVisibleEnum

from somatlas.cli.batches import Source
from somatlas.cli.damage import readable
from somatlas.cli.header import Record
from somatlas.cli.layout import find_table
from somatlas.cli.markers import Markers
from somatlas.cli.separators import find_separator, first_lines
from somatlas.cli.sheet import counting_as_missing, listed, plain
from somatlas.cli.typed import open_array, open_parquet

MOST_BYTES = 2**31  # of text, after unpacking
_WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")


def open_table(
    path: Path,
    separator: str | None = None,
    header: bool | None = None,
    sheet: str | None = None,
    missing: list[str] | None = None,
) -> Source:
    """Open the table in a file; the options that are None are found out.

    Cells that hold one of `missing` count as empty.
    """
    markers = Markers.of(missing or ())
    with counting_as_missing(markers):
        return _open(path, separator, header, sheet).marked(markers)


def _open(path: Path, separator: str | None, header: bool | None, sheet: str | None) -> Source:
    if not path.exists() or path.is_dir():
        raise FileNotFoundError(f"There is no file {path}.")
    suffix = path.suffix.lower()
    if suffix in (".parquet", ".pq"):
        return open_parquet(path)
    if suffix == ".npy":
        return open_array(path)
    with readable(path):
        if suffix in _WORKBOOKS:
            return Source.whole(find_table(_workbook_records(path, sheet), header))
        text = _read_text(path)
    lines = first_lines(text)
    if separator is None:
        separator = find_separator(lines)
    elif separator in ("tab", "\\t"):
        separator = "\t"
    if len(separator) != 1:
        raise ValueError(f"--separator must be one character or 'tab', got {separator!r}.")
    quoted = 2 * sum(line.startswith('"') for line in lines) > len(lines)
    return Source.whole(find_table(_text_records(text, separator), header, separator, quoted))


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
