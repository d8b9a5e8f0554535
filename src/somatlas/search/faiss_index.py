"""The search with FAISS making the shortlist."""

from __future__ import annotations

import faiss
import torch
from torch import Tensor

from somatlas.data.rows import Chunk
from somatlas.distances import Distance, Form
from somatlas.grid import Grid
from somatlas.search.shortlist import ShortlistSearch

_SPARE = 2  # further neurons asked for, so that a near tie seldom needs a full search
_UNDERFLOW = 1e-26  # more than is lost where tiny terms are flushed to zero
_LARGEST_SIZE = 1e30  # the scores of a larger row might overflow


class FaissSearch(ShortlistSearch):
    """Shortlist by FAISS's float32 search of centred points, then decide by the definition.

    Let `size` be a row's cost against the centre. A prototype at cost c is then no larger than
    ``2 (size + c)``, so the rounding of its score is a small multiple of ``size + c``. A neuron
    whose score is further than that behind the best ones cannot be among them.

    The torch search takes the rows that this leaves in doubt, and blocks of rows with gaps.
    """

    def __init__(self, grid: Grid, distance: Distance, prototypes: Tensor, n_rows: int) -> None:
        super().__init__(grid, distance, prototypes, n_rows)
        self._plain = ShortlistSearch(grid, distance, prototypes, n_rows)
        self._shrink = 1 / (self._centred.abs().max().item() or 1.0)  # into float32's range
        # Under cosine, a prototype without a direction is not ranked by its plain distance.
        self._ranks = distance.form != Form.CHORD or bool(self._centred.any(dim=1).all())
        self._index = faiss.IndexFlatL2(prototypes.shape[1])
        self._index.add((self._centred * self._shrink).float().numpy())

    def shortlist(self, rows: Tensor, gaps: bool, count: int) -> tuple[Tensor, Tensor] | None:
        """Return `count` or more neurons a row, and which rows' best `count` are surely there."""
        if gaps or not self._ranks or count + _SPARE >= len(self.prototypes):
            return super().shortlist(rows, gaps, count)
        points = (rows - self._centre).mul_(self.distance.gain * self._shrink)
        costs, neurons = self._lowest(points.float(), count + _SPARE + 1)
        size = points.square_().sum(dim=1)
        last, rival = costs[:, count - 1], costs[:, -1]
        slack = 16 * (points.shape[1] + 8) * 2.0**-24 * (size + rival.abs()) + _UNDERFLOW
        return neurons[:, :-1].clamp(min=0), (rival - last > slack) & (size < _LARGEST_SIZE)

    def _settle(self, rows: Tensor, gaps: bool, count: int) -> tuple[Tensor, Tensor]:
        matches = self._plain.match(Chunk(slice(len(rows)), rows, None, gaps), count == 2)
        neurons = torch.stack(matches[:count], dim=1)
        return neurons, self.costs(rows, gaps, neurons[:, :1])[:, 0]

    def _lowest(self, points: Tensor, count: int) -> tuple[Tensor, Tensor]:
        """Return each point's `count` lowest costs in order, and their neurons."""
        threads = faiss.omp_get_max_threads()
        faiss.omp_set_num_threads(1)  # for this thread only; its siblings have the other chunks
        try:
            costs, neurons = self._index.search(points.numpy(), count)
        finally:
            faiss.omp_set_num_threads(threads)
        return torch.from_numpy(costs), torch.from_numpy(neurons)
