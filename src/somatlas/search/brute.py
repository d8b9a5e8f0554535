"""The search in plain torch, for any device: bounded blocks of all distances."""

from __future__ import annotations

from functools import cached_property

import torch
from torch import Tensor

from somatlas.data.rows import Chunk
from somatlas.search.contract import TIE, Matches, Search

_EPSILON = 2.0**-53
# Up to so many differences, a GPU takes them all rather than wait to learn which rows are in doubt.
_UNSCREENED_CELLS = 2**25


class BruteSearch(Search):
    """Shortlist neurons by a quick score, then decide by the definition."""

    def match(self, chunk: Chunk, second: bool = False) -> Matches:
        """Return the best neuron of each row, and the `second` best if asked."""
        count = min(1 + second, self.grid.n_neurons)
        step = self._block_rows(chunk.gaps)
        parts = [self._match(rows, chunk.gaps, count) for rows in chunk.values.split(step)]
        neurons, cost = (torch.cat(part) for part in zip(*parts, strict=True))
        coverage = self.metric.coverage(chunk.values) if chunk.gaps else None
        if coverage is not None:
            neurons.masked_fill_((coverage == 0)[:, None], -1)
        runner_up = neurons[:, 1] if count == 2 else torch.full_like(neurons[:, 0], -1)
        return Matches(neurons[:, 0], runner_up, self.metric.finish(cost, coverage))

    def shortlist(self, rows: Tensor, gaps: bool, count: int) -> tuple[Tensor, Tensor] | None:
        """Return `count` or more neurons a row, and which rows' best `count` are surely there."""
        if not rows.is_cpu and rows.numel() * len(self.prototypes) <= _UNSCREENED_CELLS:
            return None
        centred = (rows - self._centre).mul_(self.metric.gain)
        if self.metric.squared:
            scores = self._product_scores(centred, gaps)
            size = centred.nan_to_num(0.0).square_().sum(dim=1)
        elif gaps:
            return None
        else:
            order = 1.0 if self.metric.name == "manhattan" else torch.inf
            scores, size = torch.cdist(centred, self._centred, p=order), centred.abs().sum(dim=1)
        lowest, neurons = scores.topk(count + 1, dim=1, largest=False)
        last, rival = lowest[:, count - 1], lowest[:, count]
        slack = (32 * (rows.shape[1] + 8) * _EPSILON + 2 * (TIE - 1)) * (size + last.abs())
        return neurons[:, :count], rival - last > slack

    def _block_rows(self, gaps: bool) -> int:
        """Return how many rows to shortlist at a time."""
        return max(self._block_cells // self.grid.n_neurons, 16)

    def _match(self, rows: Tensor, gaps: bool, count: int) -> tuple[Tensor, Tensor]:
        screened = self.shortlist(rows, gaps, count) if count < len(self.prototypes) else None
        if screened is None:
            return self._settle(rows, gaps, count)
        shortlist, sure = screened
        shortlist = shortlist.sort(dim=1).values
        places, cost = lowest_costs(self.costs(rows, gaps, shortlist), count)
        neurons = shortlist.gather(1, places)
        if not sure.all():
            doubtful = sure.logical_not().nonzero()[:, 0]
            neurons[doubtful], cost[doubtful] = self._settle(rows[doubtful], gaps, count)
        return neurons, cost

    def _settle(self, rows: Tensor, gaps: bool, count: int) -> tuple[Tensor, Tensor]:
        """Return the best `count` neurons and the least cost of rows that have no shortlist."""
        return lowest_costs(self.costs(rows, gaps), count)

    def _product_scores(self, centred: Tensor, gaps: bool) -> Tensor:
        """Return costs up to a constant for each row, as ``|w|^2 - 2 x.w``."""
        if not gaps:
            return torch.addmm(self._norms, centred, self._centred.T, alpha=-2)
        norms = centred.isnan().logical_not_().double() @ self._centred.square().T
        centred = centred.nan_to_num(0.0)
        if not self.metric.angular:
            return norms.addmm_(centred, self._centred.T, alpha=-2)
        return (centred @ self._centred.T).mul_(-2).div_(norms.sqrt_()).nan_to_num_(0.0, 0.0, 0.0)

    @cached_property
    def _centre(self) -> Tensor:
        mean = self.prototypes.mean(dim=0)
        return torch.zeros_like(mean) if self.metric.angular else mean

    @cached_property
    def _centred(self) -> Tensor:
        return (self.prototypes - self._centre).mul_(self.metric.gain)

    @cached_property
    def _norms(self) -> Tensor:
        norms = self._centred.square().sum(dim=1)
        return torch.ones_like(norms) if self.metric.angular else norms


def lowest_costs(costs: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Return the places of each row's `count` lowest costs, first of a tie first, and the least."""
    least = costs.amin(dim=1, keepdim=True)
    places = (costs <= least * TIE).byte().argmax(dim=1, keepdim=True)
    if count == 2:
        others, _ = lowest_costs(costs.scatter(1, places, torch.inf), 1)
        places = torch.cat([places, others], dim=1)
    return places, least[:, 0]
