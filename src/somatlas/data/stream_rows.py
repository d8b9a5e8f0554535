"""The rows of a stream that is too long to keep."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from somatlas.data import stream
from somatlas.data.rows import Chunk, Count, Rows
from somatlas.data.statistics import survey
from somatlas.data.table import Values
from somatlas.grid import Floats, Indices


@dataclass(frozen=True)
class StreamRows(Rows):
    """Rows that can only be passed over, block by block. Samples come from a `pool` of them."""

    pool: tuple[Values, Indices] | None = None  # an even draw of the rows, and their numbers
    weigh: Callable[[Rows], Floats | None] | None = None  # replaces the weights of a block

    def __len__(self) -> int:
        """Return the number of rows, or of those read so far if no pass has ended."""
        return self._stream.length or len(self.table.values)

    def parts(self) -> Iterator[Rows]:
        """Yield the rows as consecutive pieces that can be read in any order."""
        start = 0
        for block in self._stream:
            span = slice(start, start + len(block))
            if self.weights is not None:
                self._require_weights_fit(block, span)
            yield self._part(block, span, start)
            start = span.stop

    def gather(
        self,
        task: Callable[[Chunk], Tensor],
        shape: tuple[int, ...] = (),
        dtype: torch.dtype = torch.float64,
        size: int | None = None,
    ) -> Tensor:
        """Return ``task(chunk)`` for all rows as one tensor, with `shape` for each row."""
        return torch.cat([part.to(self.home, dtype, copy=True) for part in self.map(task, size)])

    def resident(self) -> Rows:
        """Count the rows in a pass, keeping all if they are few, and otherwise a pool."""
        if self.pool is not None:
            return self
        rng, share = np.random.default_rng(0), 1.0
        kept: list[tuple[Any, Indices]] = []
        for part in self.parts():
            drawn = np.flatnonzero(rng.random(len(part)) < share)
            kept.append((part.table.values[drawn], part.start + drawn))
            if sum(values.nbytes for values, _ in kept) > 2 * stream.BLOCK_BYTES:
                share /= 2
                kept = [(v[half], i[half]) for v, i in kept for half in [rng.random(len(i)) < 0.5]]
        values, index = stream.drain([v for v, _ in kept]), np.concatenate([i for _, i in kept])
        if share == 1:
            return replace(self._part(values, index), team=self.team)
        return replace(self, pool=(values, index))

    def sample(self, count: int, rng: np.random.Generator) -> Rows:
        """Return `count` rows drawn evenly from the pool, or all of it if there are no more."""
        if count < self.n_counted:
            return super().sample(count, rng)
        return replace(self._pooled, team=self.team, known=self.known)

    def without(self, lost: Indices, deciding: Tensor) -> Rows:
        """Give weight 0 to the rows `lost`, which have none of the `deciding` features."""
        if self.weights is not None:
            return super().without(lost, deciding)

        def weigh(part: Rows) -> Floats | None:  # by content: a loader may shuffle on every pass
            return survey(replace(part, prepare=self.prepare), deciding)[0].weights

        left = self.own.active - len(lost)
        return replace(self, weigh=weigh, known=(Count(left, left, True),) * self.team.size)

    def _at(self, places: Floats) -> Rows:
        pool = self._pooled
        found = pool._at(places * (pool.mass / self.own.mass)) if pool.n_active else pool._none()
        return replace(found, team=self.team)

    def _none(self) -> Rows:
        return replace(self._pooled._none(), team=self.team)

    @cached_property
    def _pooled(self) -> Rows:
        assert self.pool is not None
        return self._part(*self.pool)

    @property
    def _stream(self) -> stream.Stream:
        assert self.table.stream is not None
        return self.table.stream

    def _part(self, values: Values, index: slice | Indices, start: int = 0) -> Rows:
        part = Rows(
            replace(self.table, values=values),
            self.device,
            None if self.weights is None else self.weights[index],
            self.prepare,
            self.gaps,
            start=start,
            screen=self.screen,
        )
        return part if self.weigh is None else replace(part, weights=self.weigh(part))

    def _require_weights_fit(self, block: Values, span: slice) -> None:
        assert self.weights is not None
        if span.stop > len(self.weights) or self._stream.length not in (None, len(self.weights)):
            raise ValueError(
                f"sample_weight has {len(self.weights):,} values, but X yields "
                f"{self._stream.length or 'more'} rows. Pass one value per row."
            )
        if not span.start:
            now, before = (torch.as_tensor(b[:64]).nan_to_num() for b in (block, self.table.values))
            if not now.equal(before):
                raise ValueError(
                    "X yields its rows in another order on each pass, so sample_weight cannot be "
                    "matched to them. Turn its shuffling off."
                )
