"""The wrapper that makes one rank's rows a shard of a source that all ranks share."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Self

import numpy as np
from torch import Tensor

from somatlas.data.rows import Block, Count, R, Rows, Shape
from somatlas.distributed.ranks import Ranks, attempt
from somatlas.grid import Floats, Indices


class ShardedRows(Rows):
    """One rank's `local` rows, which may be none. The shards lie end to end, in order of rank."""

    def __init__(self, local: Rows, ranks: Ranks, counts: list[Count] | None = None) -> None:
        self._local, self._ranks = local, ranks
        self._counts = counts or ranks.share(lambda: local.count)
        self.table, self.device, self.weights = local.table, local.device, local.weights
        self.gaps, self.prepare, self.hide = local.gaps, local.prepare, local.hide
        self.errors, self.amounts_for = local.errors, local.amounts_for

    def __len__(self) -> int:
        return len(self._local)

    @property
    def count(self) -> Count:
        active, mass, whole = zip(*self._counts, strict=True)
        return Count(sum(active), sum(mass), all(whole))

    @property
    def local_share(self) -> float:
        return self._local.count.mass / self.count.mass

    def blocks(self) -> Iterator[Block]:
        return self._local.blocks()

    def changed(self, **fields: Any) -> Self:
        return type(self)(self._local.changed(**fields), self._ranks, self._counts)

    def without(self, lost: Indices, weigh: Callable[[Rows], Floats | None]) -> Rows:
        return ShardedRows(self._local.without(lost, weigh), self._ranks)

    def at(self, places: Floats) -> Rows:
        masses, rank = np.array([count.mass for count in self._counts]), self._ranks.rank
        starts = masses.cumsum() - masses
        by_rank = np.split(places, places.searchsorted(starts[1:]))
        own = by_rank[rank] - starts[rank] if masses[rank] else places[:0]
        counts = [Count.of(len(part), None) for part in by_rank]
        return ShardedRows(self._local.at(own), self._ranks, counts)

    def at_hand(self) -> Rows:
        return ShardedRows(self._local.at_hand(), self._ranks, self._counts)

    def collect(self, task: Callable[[], R]) -> list[R]:
        return self._ranks.share(task)

    def agree_on(self, values: Tensor) -> Tensor:
        return self._ranks.broadcast(values)

    def total(self, terms: Iterable[Sequence[Tensor]], shapes: Sequence[Shape]) -> list[Tensor]:
        """Add up in one all-reduce, which also counts the ranks whose `terms` raised an error."""
        own, failure = attempt(lambda: self._local.total(terms, shapes))
        parts = [part.to(self._ranks.device) for part in own or self._local.total([], shapes)]
        *totals, failures = self._ranks.add([*parts, parts[0].new_tensor(failure is not None)])
        if failures:
            self._ranks.share(lambda: _raise(failure))
        return [total.to(self.device) for total in totals]


def _raise(failure: Exception | None) -> None:
    if failure:
        raise failure
