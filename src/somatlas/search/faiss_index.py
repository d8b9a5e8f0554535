"""The search with FAISS making the shortlist."""

from __future__ import annotations

import faiss
import torch
from torch import Tensor

from somatlas.grid import Grid
from somatlas.metrics import Metric
from somatlas.search.screened import Float32Search


class FaissSearch(Float32Search):
    """Shortlist by FAISS's float32 search, then decide by the definition.

    FAISS has no missing values, so a block of rows that has any goes to the torch search.
    """

    def __init__(self, grid: Grid, metric: Metric, prototypes: Tensor, n_rows: int) -> None:
        super().__init__(grid, metric, prototypes, n_rows)
        self._index = faiss.IndexFlatL2(prototypes.shape[1])
        self._index.add(self._points.numpy())

    def _screens(self, gaps: bool) -> bool:
        return not gaps and super()._screens(gaps)

    def _lowest(self, points: Tensor, gaps: bool, count: int) -> tuple[Tensor, Tensor, float]:
        threads = faiss.omp_get_max_threads()
        faiss.omp_set_num_threads(1)  # for this thread only; its siblings have the other chunks
        try:
            costs, neurons = self._index.search(points.numpy(), count)
        finally:
            faiss.omp_set_num_threads(threads)
        return torch.from_numpy(costs), torch.from_numpy(neurons), 0.0
