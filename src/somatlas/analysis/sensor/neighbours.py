"""Finding the past rows that are most like each query, among those that the map retrieves."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from somatlas.analysis.retrieval import RowIndex, query_chunk_size, retrieve_neurons
from somatlas.data.devices import CHUNK_CELLS, CPU, as_tensor
from somatlas.data.rows import Chunk
from somatlas.distances import Distance, Scaling
from somatlas.fitted_map import FittedMap
from somatlas.grid import Floats, Indices

_CANDIDATES = 4  # rows retrieved for each neighbour kept
_FOR_GAPS = 5  # times as many again for a query with gaps
_CROWDED = 10  # times a neuron's fair share of the rows; of more, the latest serve

# Gets the numbers of some queries, their neighbours' row numbers and distances, nearest first.
Task = Callable[[Indices, Indices, Floats], Floats]


@dataclass(frozen=True)
class Past:
    """The rows that have one target, oldest first.

    They have no gaps. Their first columns are those of the map, and any others are its lags.
    """

    fitted: FittedMap
    rows: Floats
    targets: Floats
    neurons: Indices
    index: RowIndex
    distance: Distance  # over all the columns

    @classmethod
    def of(cls, fitted: FittedMap, rows: Floats, targets: Floats, neurons: Indices) -> Past:
        """Keep the rows that have a target and a neuron, and index them by their `neurons`."""
        if not (known := ~np.isnan(targets) & (neurons >= 0)).all():
            rows, targets, neurons = rows[known], targets[known], neurons[known]
        own, n_lags = fitted.schema.scaling, rows.shape[1] // fitted.schema.n_features
        scaling = Scaling(*(part.repeat(n_lags) for part in (own.weights, own.origin, own.unit)))
        index = RowIndex.of(neurons, fitted.grid.n_neurons)
        return cls(fitted, rows, targets, neurons, index, fitted.distance.with_scaling(scaling))

    def __len__(self) -> int:
        return len(self.targets)

    @property
    def gain(self) -> Floats:
        """What each column's differences are multiplied by."""
        return self.distance.scaling.gain.numpy()

    def focused(self, focus: Floats) -> Past:
        """Return the same rows, with each column's weight in the distance multiplied by `focus`."""
        own = self.distance.scaling
        scaling = Scaling(own.weights * torch.from_numpy(focus), own.origin, own.unit)
        return replace(self, distance=self.distance.with_scaling(scaling))

    def before(self, stop: int) -> Past:
        """Return the first `stop` rows."""
        first = Past.of(self.fitted, self.rows[:stop], self.targets[:stop], self.neurons[:stop])
        return replace(first, distance=self.distance)

    def for_neighbours(self, queries: Floats, count: int, task: Task, width: int) -> Floats:
        """Return the `width` numbers that `task` makes of each query's `count` nearest rows.

        They are NaN for a query without a BMU.
        """
        n_neurons, count = self.fitted.grid.n_neurons, min(count, len(self))
        # An idle plant can put most of its history on one neuron, in rows that are all alike.
        index = self.index.latest(_CROWDED * max(count, len(self) // n_neurons))
        past, wanted = as_tensor(self.rows, CPU), _CANDIDATES * count
        step = max(2 * CHUNK_CELLS // (count * past.shape[1]), 1)
        result = np.full((len(queries), width), np.nan)
        schema = self.fitted.schema
        with self.fitted.searching(schema.as_features(queries[:, : schema.n_features])) as (
            search,
            rows,
        ):

            def answer(chunk: Chunk) -> None:
                # A row with gaps may belong to states that lie far apart on the map.
                gapped = chunk.values.isnan().any(dim=1).cpu().numpy() if chunk.gaps else False
                needed = wanted * np.where(gapped, _FOR_GAPS, 1)
                neurons = retrieve_neurons(search, chunk, index, 1, needed)
                found = np.flatnonzero(neurons[:, 0] >= 0)
                for start in range(0, len(found), step):
                    part = found[start : start + step]
                    own = part + chunk.span.start
                    asked = self.distance.prepare_rows(torch.from_numpy(queries[own]))
                    near = _nearest_rows(self.distance, asked, past, index, neurons[part], count)
                    result[own] = task(own, *(each.numpy() for each in near))

            size = query_chunk_size(1, _FOR_GAPS * wanted, n_neurons)
            # The models are fitted on the CPU. A GPU hands over many queries at a time.
            list(rows.map(answer, min(size, step) if rows.device == CPU else size))
        return result


def _nearest_rows(
    distance: Distance, queries: Tensor, past: Tensor, index: RowIndex, neurons: Indices, count: int
) -> tuple[Tensor, Tensor]:
    """Return the `count` nearest among the rows of each query's `neurons`, and their distances."""
    sizes = index.counts[neurons].sum(axis=1)
    step = max(8 * CHUNK_CELLS // (int(sizes.max()) * past.shape[1]), 1)
    gaps = bool(queries.isnan().any())
    parts = []
    for start in range(0, len(neurons), step):
        span = slice(start, start + step)
        flat, lengths = map(torch.from_numpy, index.rows_of(neurons[span]))
        own = queries[span].repeat_interleave(lengths, dim=0)
        costs = distance.cost(own, distance.prepare_codebook(past.index_select(0, flat)), gaps)
        filled = torch.arange(int(lengths.max()), device=lengths.device) < lengths[:, None]
        table = costs.new_full(filled.shape, torch.inf).masked_scatter_(filled, costs)
        least, place = table.topk(count, dim=1, largest=False)
        starts = lengths.cumsum(0) - lengths
        parts.append((flat[starts[:, None] + place], distance.as_length(distance.finish(least))))
    nearest, distances = zip(*parts, strict=True)
    return torch.cat(nearest), torch.cat(distances)
