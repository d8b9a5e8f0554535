"""Heskes's winner: the neuron whose neighbourhood, not only itself, is nearest to the row.

It favours places where the map is smooth, so training irons out the folds that the plain batch
rule keeps (Heskes, Energy functions for self-organizing maps, 1999).
"""

from __future__ import annotations

import torch
from torch import Tensor
from torch.nn.functional import pad

from somatlas.data.rows import Chunk
from somatlas.distances import Distance, Euclidean, Scaling
from somatlas.grid import Grid
from somatlas.search.contract import Matches, NeuronSums, Search
from somatlas.training.kernels import Kernel
from somatlas.training.smoothing import Neighborhood, smooth

HESKES_WIDTH = 0.4


class HeskesSearch(Search):
    """Minimises the mean squared distance to a neuron's neighbourhood.

    That is the squared distance to the neighbourhood's mean, plus its variance. Any search finds
    it once the deviation is one more feature of the prototypes, in which every row is 0.
    """

    def __init__(
        self, inner: type[Search], grid: Grid, distance: Distance, prototypes: Tensor, n_rows: int
    ) -> None:
        super().__init__(grid, distance, prototypes, n_rows)
        centre = prototypes[0]
        centred = prototypes - centre
        squares = distance.scaling.length(centred).square_()
        terms, ones = torch.cat([centred, squares], dim=1), torch.ones_like(squares)
        sums = smooth(Neighborhood(grid, Kernel("gaussian"), HESKES_WIDTH), terms, ones)
        means, squares = (sums.values / sums.weights).split(len(centre), dim=1)
        deviation = (squares - distance.scaling.length(means).square_()).clamp_(min=0).sqrt_()
        # The extra feature counts in the cost, but not as a value that a row has.
        wider = Euclidean(Scaling.unscaled(pad(distance.scaling.weights, (0, 1))))
        wider.gain = pad(distance.gain, (0, 1), value=1)
        self._inner = inner(grid, wider, torch.cat([means + centre, deviation], dim=1), n_rows)

    def match(self, chunk: Chunk, second: bool = False) -> Matches:
        """Return the winners, with the root of the mean squared distance that they won by."""
        precisions = None if chunk.precisions is None else pad(chunk.precisions, (0, 1), value=1)
        wider = chunk._replace(values=pad(chunk.values, (0, 1)), precisions=precisions)
        return self._inner.match(wider, second)

    def sums(self, chunk: Chunk, matches: Matches, gaps: bool) -> NeuronSums:
        """Return the sums of a chunk."""
        return self._inner.sums(chunk, matches, gaps)
