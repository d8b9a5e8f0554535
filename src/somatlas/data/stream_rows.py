"""The rows of a stream that is too long to keep."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch

from somatlas.data import stream
from somatlas.data.devices import Work, choose_device
from somatlas.data.rows import Count, Rows, Transform
from somatlas.data.stream import Values
from somatlas.data.table import Table, read_weights
from somatlas.data.table_rows import TableRows
from somatlas.grid import Floats, Indices


@dataclass(frozen=True)
class StreamRows(Rows):
    """Rows that can only be passed over, block by block. Samples come from a `pool` of them."""

    table: Table
    device: torch.device
    weights: Floats | None = None
    prepare: Transform | None = None
    gaps: bool | None = None
    hide: Transform | None = None
    pool: tuple[Values, Floats | None] | None = None  # rows, and the weight that each stands for
    # These replace a block's weights in turn, by its content: a loader may shuffle on every pass.
    weighers: tuple[Callable[[Rows], Floats | None], ...] = ()
    n_lost: int = 0  # how many rows they give weight 0
    amounts_for: str | None = None

    def __len__(self) -> int:
        """Return the number of rows, or of those read so far if no pass has ended."""
        return self._stream.length or len(self.table.values)

    @cached_property
    def count(self) -> Count:
        return Count.of(len(self) - self.n_lost, self.weights)

    def blocks(self) -> Iterator[TableRows]:
        start = 0
        for values in self._stream:
            span = slice(start, start + len(values))
            if self.weights is not None:
                self._require_weights_fit(values, span)
            block = self._block(values, None if self.weights is None else self.weights[span], start)
            # A loader that shuffles and drops its last batch brings rows that no scan has seen.
            if self.gaps is not None:
                gapped = list(block.changed(prepare=None, gaps=None).map(lambda chunk: chunk.gaps))
                if any(gapped) and not self.gaps:
                    raise ValueError(
                        "X yields missing values that its first pass did not have. It must yield "
                        "the same rows on each pass; on a DataLoader, turn drop_last off."
                    )
            yield block
            start = span.stop

    def changed(self, **fields: Any) -> Self:
        return replace(self, **fields)

    def without(self, lost: Indices, weigh: Callable[[Rows], Floats | None]) -> Rows:
        weights, weighers = self.weights, (*self.weighers, weigh)
        if weights is not None:
            weights = weights.copy()
            weights[lost] = 0
        return replace(self, weights=weights, weighers=weighers, n_lost=self.n_lost + len(lost))

    def at(self, places: Floats) -> Rows:
        pool = self._pooled
        return pool.at(places * (pool.count.mass / self.count.mass) if len(places) else places)

    def at_hand(self) -> Rows:
        return self._pooled

    def resident(self) -> Rows:
        """Count the rows in a pass, keeping all if they are few, and otherwise a pool."""
        if self.pool is not None:
            return self
        # A row stays while its key is under a falling limit, so heavy rows stay longest.
        rng, limit = np.random.default_rng(0), np.inf
        kept: list[tuple[Any, Floats, Floats]] = []
        for block in self.blocks():
            weights = np.ones(len(block)) if block.weights is None else block.weights
            keys = rng.random(len(block)) / weights.clip(min=1e-300)
            kept.append(_under(limit, block.table.as_given().values, weights, keys))
            if sum(values.nbytes for values, _, _ in kept) > 2 * stream.BLOCK_BYTES:
                limit = np.median(np.concatenate([keys for _, _, keys in kept]))
                kept = [_under(limit, *piece) for piece in kept]
        values = stream.drain([piece[0] for piece in kept])
        weights = np.concatenate([piece[1] for piece in kept])
        if limit == np.inf:
            return self._block(values, self.weights)
        stand_for = np.where(weights > 0, np.maximum(weights, 1 / limit), 0)
        return replace(self, pool=(values, None if self.weights is None else stand_for))

    @cached_property
    def _pooled(self) -> TableRows:
        assert self.pool is not None
        return self._block(*self.pool)

    @property
    def _stream(self) -> stream.Stream:
        assert isinstance(self.table.stream, stream.Stream)
        return self.table.stream

    def _block(self, values: Values, weights: Floats | None, start: int = 0) -> TableRows:
        table, reading = self.table.with_block(values), (self.prepare, self.gaps, self.hide)
        block = TableRows(
            table, self.device, weights, *reading, start=start, amounts_for=self.amounts_for
        )
        for weigh in self.weighers:
            block = replace(block, weights=weigh(block))
        return block

    def _require_weights_fit(self, block: Values, span: slice) -> None:
        assert self.weights is not None
        if span.stop > len(self.weights) or self._stream.length not in (None, len(self.weights)):
            raise ValueError(
                f"sample_weight has {len(self.weights):,} values, but X yields "
                f"{self._stream.length or 'more'} rows. Pass one value per row."
            )
        if not span.start:
            self._stream.require_order(block)


def _under(limit: float, values: Any, weights: Floats, keys: Floats) -> tuple[Any, Floats, Floats]:
    index = np.flatnonzero(keys < limit)
    return values[index], weights[index], keys[index]


def open_rows(
    table: Table, device: Any, weights: Any = None, work: Work | None = None, all_zero: bool = False
) -> Rows:
    """Return the source that suits `table`, on the device that the parameter `device` asks for.

    "auto" weighs moving the rows against the `work`, if there is any that a GPU could speed up.
    `weights` are the user's, and may be `all_zero`.
    """
    assert table.encoding or not table.levels  # codes are no numbers
    whole = table.stream is None or table.stream.length == len(table.values)
    if weights is not None:
        count = len(table.values) if whole else np.prod(np.shape(weights), dtype=int)
        weights = read_weights(weights, count, "sample_weight", "row", all_zero)
        if whole:
            table.require_order("sample_weight")
    chosen = choose_device(device, table.values, work)
    return (TableRows if whole else StreamRows)(table, chosen, weights)
