"""Input that comes in chunks, such as a DataLoader, read a bounded block at a time."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np
import torch
from torch import Tensor

from somatlas.data.table import NoRowsError, Table, Values, is_stream, read_table, working_dtype

BLOCK_BYTES = 2**26
ONE_SHOT = (
    "X yields its chunks only once, and this call passes over them several times. Pass an object "
    "whose __iter__ starts again, such as a DataLoader or a list of chunks, or learn from one "
    "chunk at a time: `for chunk in X: som.partial_fit(chunk)`."
)


def read_input(X: Any, repeatedly: bool = False) -> Table:
    """Read a table, or begin to read a stream, which may be needed `repeatedly`."""
    if isinstance(X, Table):
        return X
    if not is_stream(X):
        return read_table(X)
    if repeatedly and isinstance(X, Iterator):
        raise ValueError(ONE_SHOT)
    shapes = {getattr(chunk, "shape", ()) for chunk in X} if isinstance(X, list | tuple) else set()
    if len(shapes) == 1 and len(set(*shapes)) == 1 and len(X) > 1:
        raise ValueError(
            f"X is a list of {len(X):,} square tables. If each is one row, such as an image, pass "
            "np.reshape(X, (len(X), -1)); if they are chunks of rows, np.concatenate(X)."
        )
    stream = Stream(X)
    return replace(stream.first, values=stream.head, stream=stream)


class Stream:
    """Passes over chunks. The first is begun at once, to learn the columns."""

    def __init__(self, source: Iterable[Any]) -> None:
        self._source = source
        self.length: int | None = None  # known once a pass has ended
        tables = _tables(source)
        if (first := next(tables, None)) is None:
            raise NoRowsError("X has no rows: it yields no chunk that holds any.")
        self.first = first
        blocks = self._blocks(chain([first], tables))
        self.head = next(blocks)
        self._begun: Iterator[Values] | None = chain([self.head], blocks)

    def __iter__(self) -> Iterator[Values]:
        begun, self._begun = self._begun, None
        return begun or self._again()

    def require_order(self, block: Values | None = None) -> None:
        """Refuse a source whose first `block`, by default of a new pass, is not as it was."""
        if block is None:
            block = self.head if isinstance(self._source, Iterator) else next(self._again())
        now, before = (torch.as_tensor(rows[:64]).nan_to_num() for rows in (block, self.head))
        if not now.equal(before):
            raise ValueError(
                "X yields its rows in another order on each pass, so sample_weight cannot be "
                "matched to them. Turn its shuffling off."
            )

    def _again(self) -> Iterator[Values]:
        return self._blocks(_tables(self._source))

    def _blocks(self, tables: Iterator[Table]) -> Iterator[Values]:
        parts: list[Values] = []
        count = size = 0
        for table in tables:
            self._require_same_columns(table, count)
            values = table.values
            count += len(values)
            if self.length is not None and count > self.length:
                break
            step = max(BLOCK_BYTES // (64 * values.shape[1]), 1)
            for start in range(0, len(values), step):
                if size >= BLOCK_BYTES:
                    yield drain(parts)
                    size = 0
                # A copy, since the source may fill the same buffer with its next chunk.
                parts.append(_copy(values[start : start + step], self.first.values))
                size += parts[-1].nbytes
        if not count:
            raise ValueError(ONE_SHOT)
        if self.length not in (None, count):
            raise ValueError(
                f"X yielded {self.length:,} rows on its first pass, and "
                f"{'more' if count > self.length else f'{count:,}'} on a later one. It must yield "
                "the same rows on each pass; to learn from rows as they arrive, use partial_fit."
            )
        self.length = count
        yield drain(parts)

    def _require_same_columns(self, table: Table, row: int) -> None:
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
        paired = len(getattr(first, "shape", ())) >= 2  # a DataLoader yields [X] or [X, y]
        try:
            yield read_table(first if paired else chunk, "Each chunk of X")
        except NoRowsError:
            continue


def _copy(values: Values, like: Values) -> Values:
    dtype = working_dtype(values)
    if isinstance(like, Tensor) and like.device.type != "mps":  # which has no float64
        return torch.asarray(values, dtype=dtype, device=like.device, copy=True)
    values = values.cpu().numpy() if isinstance(values, Tensor) else values
    return np.array(values, np.float32 if dtype == torch.float32 else np.float64, order="C")
