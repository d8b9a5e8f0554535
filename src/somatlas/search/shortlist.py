"""The search in plain torch for distances that have a `Form`, on any device."""

from __future__ import annotations

from functools import cache, cached_property

import torch
from torch import Tensor

from somatlas.data.rows import Chunk
from somatlas.distances import SQUARED_FORMS, Distance, Form
from somatlas.distances.correlation import Correlation
from somatlas.grid import Grid
from somatlas.search.contract import TIE, Matches, NeuronSums, Search
from somatlas.search.generic import GenericSearch, lowest_costs

_EPSILON = 2.0**-53
# Up to so many differences, a GPU takes them all rather than wait to learn which rows are in doubt.
_UNSCREENED_CELLS = 2**25
_FLAT = 1e-6  # a variance below this share of the squares has lost too many digits to be screened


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


class CorrelationSearch(ShortlistSearch):
    """Hands complete rows to a search of chords, and shortlists those with gaps itself."""

    of_chords: type[Search] = ShortlistSearch

    def __init__(self, grid: Grid, distance: Distance, prototypes: Tensor, n_rows: int) -> None:
        super().__init__(grid, distance, prototypes, n_rows)
        # Heskes's rule brings a Euclidean distance, which the other search serves as it is.
        plain = distance.for_complete_rows() if isinstance(distance, Correlation) else distance
        self._inner = self.of_chords(grid, plain, prototypes, n_rows)

    def match(self, chunk: Chunk, second: bool = False) -> Matches:
        """Return the best neuron of each row, and the `second` best if asked."""
        if not chunk.gaps or self._inner.distance is self.distance:
            return self._inner.match(chunk, second)
        if not chunk.values.is_cpu:  # to split the rows, the host would have to wait
            return super().match(chunk, second)
        gaps = chunk.values.sum(dim=1).isnan()
        neurons = gaps.new_empty(2, len(gaps), dtype=torch.int64)
        matches = Matches(neurons[0], neurons[1], self.prototypes.new_empty(len(gaps)))
        for search, chosen, gappy in (
            (self._inner.match, ~gaps, False),
            (super().match, gaps, True),
        ):
            if chosen.any():
                part = chunk._replace(values=chunk.values[chosen], weights=None, gaps=gappy)
                for whole, found in zip(matches, search(part, second), strict=True):
                    whole[chosen] = found
        return matches

    def sums(self, chunk: Chunk, matches: Matches, gaps: bool) -> NeuronSums:
        """Return the sums of a chunk."""
        return self._inner.sums(chunk, matches, gaps)

    def squares(self, chunk: Chunk, matches: Matches) -> Tensor:
        """Return each neuron's weighted sum of ``(x - w)^2``, feature by feature."""
        return self._inner.squares(chunk, matches)

    def shortlist(self, rows: Tensor, gaps: bool, count: int) -> tuple[Tensor, Tensor] | None:
        """Score by ``-r``. A row is centred already, so only the prototypes' variances are new."""
        if not rows.is_cpu and rows.numel() * len(self.prototypes) <= _UNSCREENED_CELLS:
            return None
        gain, weights = self.distance.gain, self.distance.scaling.weights
        present = rows.isnan().logical_not_().double()
        level = present * weights.sqrt() / (present @ weights).sqrt_()[:, None]
        scaled, points, squared = rows.nan_to_num(0.0).mul_(gain), *self._points_and_squares
        squares, means = present @ squared, level @ points
        variances = squares.addcmul(means, means, value=-1)
        # The least share of the squares that centring leaves. Errors grow with its reciprocal.
        left = torch.div(variances, squares, out=squares).amin(dim=1)
        scores = (scaled @ points).div_(variances.sqrt_())
        highest, neurons = scores.topk(count + 1, dim=1)
        off_centre = (scaled * level).sum(dim=1).abs_()  # by rounding alone
        slack = (32 * (rows.shape[1] + 8) * _EPSILON + 4 * off_centre) / left + 4 * (TIE - 1)
        return neurons[:, :count], (left > _FLAT) & (highest[:, -2] - highest[:, -1] > slack)

    @cached_property
    def _points_and_squares(self) -> tuple[Tensor, Tensor]:
        points = (self.prototypes * self.distance.gain).T
        return points, points.square()


@cache
def correlation_search(of_chords: type[Search]) -> type[Search]:
    """Return the `CorrelationSearch` whose complete rows go to this search."""
    return type(CorrelationSearch.__name__, (CorrelationSearch,), {"of_chords": of_chords})
