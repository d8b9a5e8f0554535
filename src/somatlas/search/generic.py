"""The search that needs only a distance's formula: it measures every neuron."""

from __future__ import annotations

import torch
from torch import Tensor

from somatlas.data.rows import Chunk
from somatlas.search.contract import TIE, Matches, Search


class GenericSearch(Search):
    """Works in plain torch on any device, a bounded block of rows at a time."""

    def match(self, chunk: Chunk, second: bool = False) -> Matches:
        count = min(1 + second, self.grid.n_neurons)
        size = max(self._block_cells // self.grid.n_neurons, 16)
        if chunk.precisions is None:
            parts = [self._best(rows, chunk.gaps, count) for rows in chunk.values.split(size)]
        else:
            blocks = zip(chunk.values.split(size), chunk.precisions.split(size), strict=True)
            parts = [
                lowest_costs(self.costs(rows, chunk.gaps, None, own), count) for rows, own in blocks
            ]
        neurons, cost = (torch.cat(part) for part in zip(*parts, strict=True))
        coverage = self.distance.scaling.coverage(chunk.values) if chunk.gaps else None
        if coverage is not None:
            neurons.masked_fill_((coverage == 0)[:, None], -1)
        if self.distance.form is None and not ((cost >= 0) | (neurons[:, 0] < 0)).all():
            advice = " NaN marks a missing value in the rows that it gets." * chunk.gaps
            raise ValueError(f"The metric returned NaN or less than 0.{advice}")
        runner_up = neurons[:, 1] if count == 2 else torch.full_like(neurons[:, 0], -1)
        return Matches(neurons[:, 0], runner_up, self.distance.finish(cost, coverage))

    def _best(self, rows: Tensor, gaps: bool, count: int) -> tuple[Tensor, Tensor]:
        """Return each row's best `count` neurons, and its least cost."""
        return lowest_costs(self.costs(rows, gaps), count)


def lowest_costs(costs: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Return the places of each row's `count` lowest costs, first of a tie first, and the least."""
    least = costs.amin(dim=1, keepdim=True)
    places = (costs <= least * TIE).byte().argmax(dim=1, keepdim=True)
    if count == 2:
        others, _ = lowest_costs(costs.scatter(1, places, torch.inf), 1)
        places = torch.cat([places, others], dim=1)
    return places, least[:, 0]
