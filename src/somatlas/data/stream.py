"""Input that comes in chunks, such as a DataLoader, read a bounded block at a time."""

from __future__ import annotations

import zlib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from somatlas.data import chunks
from somatlas.data.levels import Levels, float_codes, numbers_as_levels, whole_codes
from somatlas.data.table import NoRowsError, Table, as_table, on_host, still_empty, working_dtype

Values = NDArray[Any] | Tensor

BLOCK_BYTES = 2**26
ONE_SHOT = (
    "X yields its chunks only once, and this call passes over them several times. Pass an object "
    "whose __iter__ starts again, such as a DataLoader or somatlas.Chunks of a list, or learn "
    "from one chunk at a time: `for chunk in X: som.partial_fit(chunk)`."
)


def read_input(X: Any, repeatedly: bool = False) -> Table:
    """Read a table, or begin to read a stream, which may be needed `repeatedly`."""
    if isinstance(X, Table):
        return X
    chunks.refuse_ambiguous(X)
    if not chunks.is_stream(X):
        return as_table(X)
    if repeatedly and chunks.is_one_shot(X):
        raise ValueError(ONE_SHOT)
    stream = Stream(X, repeatedly)
    return replace(stream.first, values=stream.head, stream=stream, levels=stream.levels)


def read_in_order(X: Any, needed_by: str, repeatedly: bool = False) -> Table:
    """Like `read_input`, for rows that something is to be matched to by position."""
    table = read_input(X, repeatedly)
    table.require_order(needed_by)
    return table


class Stream:
    """Passes over chunks. The first is begun at once, to learn the columns.

    Unless the source declares its order, each pass takes a checksum of all its rows, which shows
    whether they came as they did before.
    """

    def __init__(self, source: Iterable[Any], repeatedly: bool = False) -> None:
        self._source, self._repeatedly = source, repeatedly
        self.length: int | None = None  # known once a pass has ended
        self._declared_order = chunks.declared_order(source)
        self._checksums: list[int] = []  # of the passes that have ended
        self._order_needed_by: str | None = None
        self._n_bytes = 0  # of one pass
        tables = _tables(source)
        if (first := next(tables, None)) is None:
            raise NoRowsError("X has no rows: it yields no chunk that holds any.")
        self.first = first
        self.levels: dict[int, Levels] = {}  # of all the chunks so far. A code never changes
        self._blank = np.arange(first.values.shape[1])  # the columns without a value so far
        blocks = self._blocks(chain([first], tables))
        self.head = next(blocks)
        self._begun: Iterator[Values] | None = chain([self.head], blocks)

    def __iter__(self) -> Iterator[Values]:
        begun, self._begun = self._begun, None
        return begun or self._blocks(_tables(self._source))

    def in_order(self) -> bool:
        """Return whether all passes yield the rows in one order, making two if that is in doubt."""
        if self._declared_order is not None:
            return self._declared_order
        while len(self._checksums) < 2:
            count = checksum = 0
            for piece in self._pieces(_tables(self._source)):
                count, checksum = count + len(piece), _add_to_checksum(checksum, piece)
                if self.length is not None and count > self.length:
                    break
            if not count:  # an iterator in disguise, which has one pass, so one order
                return True
            self._checksums.append(checksum)
        return len(set(self._checksums)) == 1

    def require_order(self, block: Values | None = None, needed_by: str = "sample_weight") -> None:
        """Refuse a source whose order changes: now, or else at the end of the pass that shows it.

        The first `block` of a later pass may show it sooner.
        """
        self._order_needed_by = needed_by
        if block is not None and not self._declared_order:
            count = min(len(block), len(self.head), 64)
            if _add_to_checksum(0, block[:count]) != _add_to_checksum(0, self.head[:count]):
                raise self._disorder()
        self._check_order()

    def _check_order(self) -> None:
        """Refuse a changing order if it is needed, unless a pass that is yet to come will tell."""
        if self._order_needed_by is None:
            return
        if self._declared_order is None and len(self._checksums) < 2:
            read_again = self._repeatedly and self._n_bytes > 2 * BLOCK_BYTES  # too long to keep
            if self.length is None or read_again:
                return
        if not self.in_order():
            raise self._disorder()

    def _disorder(self) -> ValueError:
        return ValueError(
            "X yields its rows in another order on each pass, or other rows, so "
            f"{self._order_needed_by} cannot be matched to them. Turn its shuffling off, as with "
            "DataLoader(..., shuffle=False), or pass the rows as one table."
        )

    def _blocks(self, tables: Iterator[Table]) -> Iterator[Values]:
        parts: list[Values] = []
        count = size = n_bytes = checksum = 0
        for piece in self._pieces(tables):
            count += len(piece)
            if self.length is not None and count > self.length:
                break
            if size >= BLOCK_BYTES:
                yield drain(parts)
                size = 0
            parts.append(piece)
            size, n_bytes = size + piece.nbytes, n_bytes + piece.nbytes
            if self._declared_order is None:
                checksum = _add_to_checksum(checksum, piece)
        if not count:
            raise ValueError(ONE_SHOT)
        if self.length not in (None, count):
            raise ValueError(
                f"X yielded {self.length:,} rows on its first pass, and "
                f"{'more' if count > self.length else f'{count:,}'} on a later one. It must yield "
                "the same rows on each pass; to learn from rows as they arrive, use partial_fit."
            )
        self.length, self._n_bytes = count, n_bytes
        self._checksums.append(checksum)
        self._check_order()
        yield drain(parts)

    def _pieces(self, tables: Iterator[Table]) -> Iterator[Values]:
        """Yield small copies of the rows, since the source may refill its buffer."""
        count = 0
        for table in tables:
            self._require_same_columns(table, count)
            values = self._recoded(table, count)
            count += len(values)
            step = max(BLOCK_BYTES // (64 * values.shape[1]), 1)
            for start in range(0, len(values), step):
                yield _copy(values[start : start + step], self.first.values)

    def _recoded(self, table: Table, row: int) -> Any:
        """Return the values of a chunk, with its categories under the codes of the stream."""
        values: Any = table.values
        blank, self._blank = self._blank, still_empty(values, self._blank)
        columns = sorted(self.levels.keys() | table.levels.keys())
        values = np.array(on_host(values), np.float64) if columns else values
        for column in columns:
            own, codes = table.levels.get(column), values[:, column]
            if np.isnan(codes).all():
                continue
            if column not in self.levels and column not in blank:
                if own and own.is_flag:  # these codes are its numbers
                    continue
                raise ValueError(
                    f"The chunk of X that starts at row {row:,} has text or categories in "
                    f"{table.column_name(column)}, where earlier chunks had numbers."
                )
            if own is None:
                own, codes = numbers_as_levels(codes)
                known = self.levels[column]
                self.levels[column] = (
                    known.joined(own) if -1 in known.places(own.values)[:-1] else known
                )
            else:
                self.levels[column] = self.levels.get(column, own).joined(own)
            values[:, column] = float_codes(
                self.levels[column].places(own.values)[whole_codes(codes)]
            )
        return values

    def _require_same_columns(self, table: Table, row: int) -> None:
        if self.first.field and table.field:
            self.first.field.check(table.field, "in the first chunk")
        found, wanted = (t.columns or t.values.shape[1] for t in (table, self.first))
        if found != wanted:
            raise ValueError(
                f"The chunk of X that starts at row {row:,} has the columns {found}, but the first "
                f"had {wanted}. Every chunk needs the same columns, in the same order."
            )


def drain(parts: list[Any]) -> Values:
    """Return the rows of `parts` as one block, and empty the list."""
    block: Values = torch.cat(parts) if isinstance(parts[0], Tensor) else np.concatenate(parts)
    parts.clear()
    return block


def _tables(source: Iterable[Any]) -> Iterator[Table]:
    for chunk in source:
        first = chunk[0] if isinstance(chunk, list | tuple) and chunk else None
        if isinstance(chunk, Mapping) or (isinstance(first, Tensor) and first.ndim == 1):
            raise ValueError(
                "Each chunk of X must be a (rows, features) table, or a tuple that starts with "
                "one, but this is a dict or a list of vectors. A DataLoader makes such lists, "
                "column by column, of rows that are lists: give it a tensor, or a collate_fn."
            )
        chunks.refuse_labelled_sample(source, chunk)
        try:
            yield as_table(chunks.table_of(chunk), "Each chunk of X")
        except NoRowsError:
            continue


def _add_to_checksum(checksum: int, rows: Values) -> int:
    """Continue a checksum that depends on the order of the rows, and not on where they are cut."""
    on_host = rows.cpu().numpy() if isinstance(rows, Tensor) else rows
    return zlib.crc32(np.ascontiguousarray(on_host).data, checksum)


def _copy(values: Values, like: Any) -> Values:
    dtype = working_dtype(values)
    if isinstance(like, Tensor):
        return torch.asarray(values, dtype=dtype, device=like.device, copy=True)
    values = values.cpu().numpy() if isinstance(values, Tensor) else values
    return np.array(values, np.float32 if dtype == torch.float32 else np.float64, order="C")
