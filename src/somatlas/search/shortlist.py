"""The search in plain torch for distances that have a `Form`, on any device."""

from __future__ import annotations

from functools import cached_property

import torch
from torch import Tensor

from somatlas.distances import SQUARED_FORMS, Form
from somatlas.search.contract import TIE
from somatlas.search.generic import GenericSearch, lowest_costs

_EPSILON = 2.0**-53
# Up to so many differences, a GPU takes them all rather than wait to learn which rows are in doubt.
_UNSCREENED_CELLS = 2**25


class ShortlistSearch(GenericSearch):
    """Shortlist neurons by a quick score, then decide by the definition."""

    def shortlist(self, rows: Tensor, gaps: bool, count: int) -> tuple[Tensor, Tensor] | None:
        """Return `count` or more neurons a row, and which rows' best `count` are surely there."""
        if not rows.is_cpu and rows.numel() * len(self.prototypes) <= _UNSCREENED_CELLS:
            return None
        centred = (rows - self._centre).mul_(self.distance.gain)
        if self.distance.form in SQUARED_FORMS:
            scores = self._product_scores(centred, gaps)
            size = centred.nan_to_num(0.0).square_().sum(dim=1)
        elif gaps:
            return None
        else:
            order = (self.distance.form or Form.SQUARES).norm
            scores, size = torch.cdist(centred, self._centred, p=order), centred.abs().sum(dim=1)
        lowest, neurons = scores.topk(count + 1, dim=1, largest=False)
        last, rival = lowest[:, count - 1], lowest[:, count]
        slack = (32 * (rows.shape[1] + 8) * _EPSILON + 2 * (TIE - 1)) * (size + last.abs())
        return neurons[:, :count], rival - last > slack

    def _best(self, rows: Tensor, gaps: bool, count: int) -> tuple[Tensor, Tensor]:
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
        return super()._best(rows, gaps, count)

    def _product_scores(self, centred: Tensor, gaps: bool) -> Tensor:
        """Return costs up to a constant for each row, as ``|w|^2 - 2 x.w``."""
        if not gaps:
            return torch.addmm(self._norms, centred, self._centred.T, alpha=-2)
        norms = centred.isnan().logical_not_().double() @ self._centred.square().T
        centred = centred.nan_to_num(0.0)
        if self.distance.form != Form.CHORD:
            return norms.addmm_(centred, self._centred.T, alpha=-2)
        return (centred @ self._centred.T).mul_(-2).div_(norms.sqrt_()).nan_to_num_(0.0, 0.0, 0.0)

    @cached_property
    def _centre(self) -> Tensor:
        mean = self.prototypes.mean(dim=0)
        return torch.zeros_like(mean) if self.distance.form == Form.CHORD else mean

    @cached_property
    def _centred(self) -> Tensor:
        return (self.prototypes - self._centre).mul_(self.distance.gain)

    @cached_property
    def _norms(self) -> Tensor:
        norms = self._centred.square().sum(dim=1)
        return torch.ones_like(norms) if self.distance.form == Form.CHORD else norms
