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
from somatlas.data.table import Values
from somatlas.grid import Floats, Indices


@dataclass(frozen=True)
class StreamRows(Rows):
    """Rows that can only be passed over, block by block. Samples come from a `pool` of them."""

    pool: tuple[Values, Floats | None] | None = None  # rows, and the weight that each stands for
    # These replace a block's weights in turn, by its content: a loader may shuffle on every pass.
    weighers: tuple[Callable[[Rows], Floats | None], ...] = ()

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
            part = self._part(block, None if self.weights is None else self.weights[span], start)
            # A loader that shuffles and drops its last batch brings rows that no survey has seen.
            if self.gaps is not None:
                gapped = list(replace(part.raw(), gaps=None).map(lambda chunk: chunk.gaps))
                if any(gapped) and not self.gaps:
                    raise ValueError(
                        "X yields missing values that its first pass did not have. It must yield "
                        "the same rows on each pass; on a DataLoader, turn drop_last off."
                    )
            yield part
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
        # A row stays while its key is under a falling limit, so heavy rows stay longest.
        rng, limit = np.random.default_rng(0), np.inf
        kept: list[tuple[Any, Floats, Floats]] = []
        for part in self.parts():
            weights = np.ones(len(part)) if part.weights is None else part.weights
            keys = rng.random(len(part)) / weights.clip(min=1e-300)
            kept.append(_under(limit, part.table.values, weights, keys))
            if sum(values.nbytes for values, _, _ in kept) > 2 * stream.BLOCK_BYTES:
                limit = np.median(np.concatenate([keys for _, _, keys in kept]))
                kept = [_under(limit, *piece) for piece in kept]
        values = stream.drain([piece[0] for piece in kept])
        weights = np.concatenate([piece[1] for piece in kept])
        if limit == np.inf:
            return replace(self._part(values, self.weights), team=self.team)
        stand_for = np.where(weights > 0, np.maximum(weights, 1 / limit), 0)
        return replace(self, pool=(values, None if self.weights is None else stand_for))

    def sample(self, count: int, rng: np.random.Generator) -> Rows:
        """Return `count` rows drawn evenly from the pool, or all of it if there are no more."""
        if count < self.n_counted:
            return super().sample(count, rng)
        return replace(self._pooled, team=self.team, known=self.known)

    def without(self, lost: Indices, weigh: Callable[[Rows], Floats | None]) -> Rows:
        """Give weight 0 to the rows `lost`. `weigh` does the same to any piece, by its content."""
        weighers = *self.weighers, weigh
        if self.weights is not None:
            weights = super().without(lost, weigh).weights
            return replace(self, weighers=weighers, weights=weights, known=None)
        left = self.own.active - len(lost)
        return replace(self, weighers=weighers, known=(Count(left, left, True),) * self.team.size)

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

    def _part(self, values: Values, weights: Floats | None, start: int = 0) -> Rows:
        part = Rows(
            replace(self.table, values=values),
            self.device,
            weights,
            self.prepare,
            self.gaps,
            start=start,
            hide=self.hide,
        )
        for weigh in self.weighers:
            part = replace(part, weights=weigh(part))
        return part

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
