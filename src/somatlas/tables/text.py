"""Text files, parsed a block at a time."""

import codecs
import csv
import gzip
import io
import re
from collections.abc import Iterator
from functools import partial
from itertools import zip_longest
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from charset_normalizer import from_bytes

from somatlas.tables.batches import Batch, Record, Source, ahead
from somatlas.tables.dialects import esom_layout, find_separator, som_pak_layout
from somatlas.tables.header import find_layout
from somatlas.tables.options import Options

BLOCK_BYTES = 2**24
_HEAD_BYTES, _LONGEST_LINE = 2**22, 2**26
_CODECS = ["utf_8", "utf_16", "cp1252"]  # the first that fits
_GAPS = ["", "NA", "n/a", "N/A", "null", "?", "#N/A"]
_PLAIN = re.compile(r"-?(0|[1-9]\d{0,14})(\.\d*)?(e[+-]?\d+)?")


def open_text(path: Path, options: Options) -> Source:
    """Return the table in a text file."""
    binary: Any = partial(gzip.open if path.suffix.lower() == ".gz" else open, path, "rb")
    if not path.is_file():  # a pipe can be read only once
        binary = partial(io.BytesIO, path.read_bytes())
    with binary() as file:
        start = file.read(_HEAD_BYTES)
    start = start if len(start) < _HEAD_BYTES else start[: start.rfind(b"\n") // 2 * 2]
    fitting = [match.encoding for match in from_bytes(start, cp_isolation=_CODECS, threshold=99)]
    if not (codec := options.encoding or min(fitting, key=_CODECS.index, default=None)):
        raise ValueError(f"{path} is not a text table. Save it as CSV in UTF-8, xlsx or Parquet.")

    def blocks(size: int) -> Iterator[bytes]:
        with binary() if codec == "utf_8" else codecs.EncodedFile(binary(), "utf_8", codec) as file:
            yield from iter(partial(_block, file, size), b"")

    head = next(blocks(max(2**18, 16 * start.find(b"\n"))), b"").decode()
    lines = io.StringIO(head).readlines()[:300]
    if foreign := esom_layout(lines) or som_pak_layout(lines):
        (layout, separator), skip, rows = foreign, foreign[0].first_row - 1, []
    else:
        separator = options.separator or find_separator(lines)
        reader = _reader(_tidy("".join(lines).encode(), separator), separator, strict=False)
        rows = [(cells, reader.line_num) for cells in reader]
        records = [(number, cells) for number, (cells, _) in enumerate(rows, 1)]
        quoted = 2 * sum(line.startswith('"') for line in lines) > len(lines)
        layout = find_layout(records, options, separator == "," and not quoted)
        skip, rows = [([], 0), *rows][layout.first_row - 1][1], rows[layout.first_row - 1 :]
    columns = zip_longest(layout.names, *(cells for cells, _ in rows[:50]), fillvalue="")
    pointed = separator == "," and options.decimal != ","
    types = [_type_of({*cells} - {*_GAPS}, pointed) for _, *cells in columns][: len(layout.names)]

    def batches(as_typed: bool) -> Iterator[Batch]:
        first, left = layout.first_row, skip
        for block in ahead(blocks(BLOCK_BYTES)):
            block, left = _tidy(block.split(b"\n", left)[-1], separator), 0
            if layout.som_pak:  # where x is a gap, and # begins a comment
                block = re.sub(rb"(?<!\S)x(?!\S)", b"NA", re.sub(rb"(?m)^#.*", b"", block))
            first += len(block) - len(block := block.lstrip(b"\n"))
            kinds = [pl.String] * len(types) if as_typed else types
            batch = _by_polars(block, first, separator, kinds)
            yield (batch := batch or _by_rows(block, first, separator, len(types)))
            first += len(batch.rows)

    return Source(layout, batches, separator)


def _type_of(cells: set[str], pointed: bool) -> Any:
    """Return the type to parse a column as at once. If `pointed`, 1.250 likely has decimals."""
    if not cells or not all(map(_PLAIN.fullmatch, cells)):
        return pl.String
    if not (dotted := [cell for cell in cells if "." in cell]):
        return pl.Int64
    in_doubt = all(re.fullmatch(r"-?[1-9]\d{0,2}\.\d{3}", cell) for cell in dotted)
    return pl.String if in_doubt and (not pointed or len(dotted) < len(cells)) else pl.Float64


def _by_polars(block: bytes, first: int, separator: str, types: list[Any]) -> Batch | None:
    """Parse a block in which every row has all its cells, and quotation marks are regular."""
    if b'"' in block and f'{separator} "'.encode() in block:
        return None
    schema, strings = {str(i): kind for i, kind in enumerate(types)}, [pl.String] * len(types)
    gaps = _GAPS if types != strings else None
    try:  # Polars takes the number of cells from the first row
        frame = pl.read_csv(
            block, has_header=False, separator=separator, schema=schema, null_values=gaps
        )
    except pl.exceptions.PolarsError:
        return _by_polars(block, first, separator, strings) if gaps else None
    if frame.to_series(-1).null_count():  # Polars pads short rows without a word
        empty = frame.select(pl.all_horizontal(pl.all().is_null()).sum()).item()
        if empty and gaps:  # a row of NA is no empty one
            return _by_polars(block, first, separator, strings)
        marks = np.count_nonzero(np.frombuffer(block, np.uint8) == ord(separator))
        if marks < (len(types) - 1) * (len(frame) - empty):
            return None
    return Batch([column.alias("") for column in frame], np.arange(len(frame)) + first)


def _by_rows(block: bytes, first: int, separator: str, width: int) -> Batch:
    """Parse a block that Polars refuses, to forgive what can be, and else to name the row."""
    records: list[Record] = []
    try:
        records.extend(enumerate(_reader(block, separator, strict=True), first))
    except csv.Error as error:
        row = first + len(records)
        raise ValueError(f"Row {row} has a quotation mark that is not closed: {error}.") from error
    return Batch.of(records, width)


def _reader(block: bytes, separator: str, strict: bool) -> Any:
    lines = io.StringIO(block.decode())
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)


def _tidy(block: bytes, separator: str) -> bytes:
    """Where spaces part the cells, leave just one between each two."""
    if separator != " " or not any(odd in b"\n" + block for odd in (b"  ", b"\t", b"\n ", b" \n")):
        return block
    return re.sub(rb"(?m)^ | $", b"", re.sub(rb'("[^"]*")|[ \t]+', lambda m: m[1] or b" ", block))


def _block(file: Any, size: int) -> bytes:
    """Return the next whole rows, ended by line feeds. One inside quotation marks ends no row."""
    parts = [file.read(size).removeprefix(codecs.BOM_UTF8)]
    quotes = parts[0].count(b'"') if b'"' in parts[0] else 0
    # After so many lines, an odd quotation mark is rather one for inches.
    while parts[-1] and len(parts) < 1000 and (quotes % 2 or not parts[-1].endswith(b"\n")):
        parts.append(file.readline(_LONGEST_LINE))
        quotes += parts[-1].count(b'"')
        if len(parts[-1]) >= _LONGEST_LINE:
            raise ValueError(f"A line has over {_LONGEST_LINE:,} bytes. Is the file a table?")
    if b"\0" in (block := b"".join(parts)):
        raise ValueError("The file has a NUL character, so it is damaged or not a text table.")
    return block.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in block else block
