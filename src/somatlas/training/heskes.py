"""Heskes's winner: the neuron whose neighbourhood, not only itself, is nearest to the row.

It favours places where the map is smooth, so training irons out the folds that the plain batch
rule keeps (Heskes, Energy functions for self-organizing maps, 1999).
"""

from __future__ import annotations

import torch
from torch import Tensor
from torch.nn.functional import pad

from somatlas.data.rows import Chunk
from somatlas.grid import Grid
from somatlas.metrics import Metric
from somatlas.search.contract import Matches, Search
from somatlas.training.kernels import Kernel
from somatlas.training.smoothing import smooth

HESKES_WIDTH = 0.4


class HeskesSearch(Search):
    """Minimises the mean squared distance to a neuron's neighbourhood.

    That is the squared distance to the neighbourhood's mean, plus its variance. Any search finds
    it once the deviation is one more feature of the prototypes, in which every row is 0.
    """

    def __init__(
        self, inner: type[Search], grid: Grid, metric: Metric, prototypes: Tensor, n_rows: int
    ) -> None:
        super().__init__(grid, metric, prototypes, n_rows)
        centre = prototypes[0]
        centred = prototypes - centre
        squares = metric.length(centred).square_()
        totals = pad(torch.cat([centred, squares], dim=1), (0, 1), value=1)
        pull = smooth(grid, Kernel("gaussian"), HESKES_WIDTH, totals, len(centre) + 1)
        means, squares = (pull.values / pull.weight).split(len(centre), dim=1)
        deviation = (squares - metric.length(means).square_()).clamp_(min=0).sqrt_()
        weights, gain = pad(metric.weights, (0, 1)), pad(metric.gain, (0, 1), value=1)
        wider = Metric("euclidean", weights, gain, torch.zeros_like(gain), torch.ones_like(gain))
        self._inner = inner(grid, wider, torch.cat([means + centre, deviation], dim=1), n_rows)

    def match(self, chunk: Chunk, second: bool = False) -> Matches:
        """Return the winners, with the root of the mean squared distance that they won by."""
        return self._inner.match(chunk._replace(values=pad(chunk.values, (0, 1))), second)

    def tally(self, chunk: Chunk, matches: Matches, gaps: bool) -> Tensor:
        """Return the `Tally` table of a chunk."""
        return self._inner.tally(chunk, matches, gaps)
