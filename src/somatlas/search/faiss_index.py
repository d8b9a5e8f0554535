"""The search with FAISS making the shortlist."""

from __future__ import annotations

import faiss
import numpy as np
import torch
from torch import Tensor

from somatlas.grid import Grid
from somatlas.metrics import Metric
from somatlas.search.brute import BruteSearch

_SPARE = 2  # further neighbours asked for, so that a near tie seldom needs a full search


class FaissSearch(BruteSearch):
    """Shortlist by FAISS's float32 search, then decide by the definition.

    FAISS has no missing values, so a block of rows that has any goes to the torch search.
    """

    def __init__(self, grid: Grid, metric: Metric, prototypes: Tensor, n_rows: int) -> None:
        super().__init__(grid, metric, prototypes, n_rows)
        self._shrink = 1 / (self._centred.abs().max().item() or 1.0)
        self._index = faiss.IndexFlatL2(prototypes.shape[1])
        self._index.add((self._centred * self._shrink).float().numpy())
        self._directionless = metric.angular and not self._centred.any(dim=1).all()

    def shortlist(self, rows: Tensor, gaps: bool, count: int) -> tuple[Tensor, Tensor] | None:
        """Return `count` or more neurons a row, and which rows' best `count` are surely there."""
        if gaps or self._directionless or count + _SPARE >= len(self.prototypes):
            return super().shortlist(rows, gaps, count)
        centred = (rows - self._centre).mul_(self.metric.gain * self._shrink)
        threads = faiss.omp_get_max_threads()
        faiss.omp_set_num_threads(1)  # for this thread only; its siblings have the other chunks
        try:
            costs, neurons = self._index.search(centred.float().numpy(), count + _SPARE + 1)
        finally:
            faiss.omp_set_num_threads(threads)
        last, rival = costs[:, count - 1], costs[:, -1]
        size = centred.square().sum(dim=1).numpy()
        slack = 16 * (rows.shape[1] + 8) * 2.0**-24 * (size + rival) + 1e-26
        sure = (neurons[:, -1] >= 0) & (rival - last > slack)
        return torch.from_numpy(np.maximum(neurons[:, :-1], 0)), torch.from_numpy(sure)
