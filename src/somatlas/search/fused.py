"""The default search on the CPU: a compiled float32 screen, with tiles pruned where that pays."""

from __future__ import annotations

from functools import lru_cache
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from somatlas.data.rows import Chunk
from somatlas.grid import Grid, Indices
from somatlas.metrics import Metric
from somatlas.search import fused_kernels as kernels
from somatlas.search.contract import Matches, Search, Tally
from somatlas.search.fused_kernels import CENTRE, GAIN, SHRINK, WEIGHT, Scratch, Tiling
from somatlas.search.simd import ABSOLUTE, ANGLE, LANES, LARGEST, ROWS, SQUARE, TILES, WORD

_WAYS = {"euclidean": SQUARE, "cosine": SQUARE, "manhattan": ABSOLUTE, "chebyshev": LARGEST}
_NO_TABLE = np.empty((0, 0, LANES), np.float32)
_NO_INDEX = np.empty(0, np.int64)
_NO_RADII = np.empty(0, np.float32)
_NO_SCORES = np.empty((0, 0), np.float32)
_NO_SINGLES, _NO_DOUBLES, _NO_WEIGHTS = _NO_SCORES, np.empty((0, 0)), np.empty(0)

_FEW_ROWS = 4  # up to here, laying the codebook out costs more than measuring every neuron
_PRUNE_CELLS = 6_000  # the least codebook, in neurons x (features + 2), that pruning can speed up
_PRUNE_ROWS = 4 * ROWS  # the least rows for each tile: the rows of a group must be alike
_PRUNE_SHARE = 0.7  # pruning stops once it has had to score more of the tiles than this


class FusedSearch(Search):
    """Score, screen and decide in one pass, without a matrix of all distances."""

    def __init__(self, grid: Grid, metric: Metric, prototypes: Tensor, n_rows: int) -> None:
        super().__init__(grid, metric, prototypes, n_rows)
        self._points = np.ascontiguousarray(prototypes.numpy())
        self._frame = np.zeros((4, prototypes.shape[1]))
        self._frame[GAIN], self._frame[WEIGHT] = metric.gain.numpy(), metric.weights.numpy()
        self._way = _WAYS[metric.name]
        if metric.angular and not self._points[:, self._frame[WEIGHT] > 0].any(axis=1).all():
            self._way = ANGLE  # the one way that allows for a prototype without a direction
        self._tiling = Tiling(_NO_TABLE, _NO_INDEX, _NO_TABLE, _NO_RADII)
        self._prune = False
        if n_rows > _FEW_ROWS:
            self._lay_out()

    def match(self, chunk: Chunk, second: bool = False) -> Matches:
        """Return the best neuron of each row, and the `second` best if asked."""
        count = len(chunk.values)
        index, homes = np.arange(count), _NO_INDEX
        shared = (*_by_precision(chunk), self._way, self._frame, self._tiling, self._scratch())
        if prune := self._prune:
            homes = np.empty(count, np.int64)
            kernels.sort_by_tile(*shared, index, homes)
        neurons, results = np.empty((2, count), np.int64), np.empty((2, count))
        rank = min(1 + second, len(self._points))
        scored = kernels.match(
            *shared, index, homes, self._points, self.metric.angular, rank, neurons, results
        )
        if prune and scored > _PRUNE_SHARE * count * len(self._tiling.radii):
            self._prune = False
        coverage = torch.from_numpy(results[1]) if chunk.gaps else None
        distance = self.metric.finish(torch.from_numpy(results[0]), coverage)
        return Matches(torch.from_numpy(neurons[0]), torch.from_numpy(neurons[1]), distance)

    def tally(self, chunk: Chunk, matches: Matches, gaps: bool) -> Tensor:
        """Return the `Tally` table of a chunk, added in row order; `gaps` selects its layout."""
        n_neurons, n_features = self._points.shape
        table = np.zeros((n_neurons, Tally.width(n_features, gaps)))
        weights = _NO_WEIGHTS if chunk.weights is None else chunk.weights.numpy()
        found = (part.numpy() for part in matches)
        kernels.tally(*_by_precision(chunk), weights, *found, self.grid.adjacent, table)
        return torch.from_numpy(table)

    def _lay_out(self) -> None:
        points, frame = self._points, self._frame
        n_neurons, n_features = points.shape
        frame[SHRINK] = frame[GAIN]
        if not self.metric.angular:
            probes = points[:: 1 + n_neurons // 32]
            frame[CENTRE] = probes.sum(axis=0) / len(probes)
            spread = (np.abs(probes - frame[CENTRE]) * frame[GAIN]).max()
            frame[SHRINK] /= spread if spread > 1e-150 else 1.0
        order = _tile_order(self.grid.shape)
        table = _packed(points, order, frame)
        self._tiling = self._tiling._replace(table=table, order=order)
        n_tiles = len(table) - 1
        self._prune = (
            self._way != ANGLE
            and n_tiles >= 8
            and n_neurons * (n_features + 2) >= _PRUNE_CELLS
            and self.n_rows >= _PRUNE_ROWS * n_tiles
        )
        if self._prune:
            self._bound_tiles(table[:-1, :n_features])

    def _bound_tiles(self, tiles: NDArray[np.float32]) -> None:
        """Give each tile a centre and a radius, in the screen's units."""
        n_tiles, n_features, _ = tiles.shape
        centres = np.einsum("tjl->tj", tiles) / np.float32(LANES)
        offsets = tiles - centres[..., None]
        if self._way == SQUARE:
            radii = np.sqrt(np.einsum("tjl,tjl->tl", offsets, offsets))
        else:
            np.abs(offsets, out=offsets)
            radii = np.einsum("tjl->tl", offsets) if self._way == ABSOLUTE else offsets.max(axis=1)
        # Widened for the rounding of these sums, and of the prototypes on their way to float32.
        radii = radii.max(axis=1) * np.float32(1 + (n_features + 8) * 2.0**-22)
        radii += np.abs(centres).sum(axis=1) * np.float32(2.0**-22)
        order = np.arange(_round_up(n_tiles, LANES * TILES))
        order[n_tiles:] = -1
        unchanged = np.zeros_like(self._frame)
        unchanged[SHRINK] = 1
        table = _packed(centres.astype(np.float64), order, unchanged)
        self._tiling = self._tiling._replace(centres=table, radii=radii)

    def _scratch(self) -> Scratch:
        n_neurons, n_features = self._points.shape
        slots = len(self._tiling.table) + ROWS + TILES
        scores = coarse = _NO_SCORES
        if len(self._tiling.table):
            scores = _aligned(ROWS, LANES + _round_up(slots * LANES, WORD))
        if len(self._tiling.centres):
            coarse = _aligned(ROWS + 1, LANES + _round_up(len(self._tiling.centres) * LANES, WORD))
        return Scratch(
            rows=np.empty((ROWS, n_features)),
            group=np.empty((2, ROWS, n_features), np.float32),
            notes=np.empty((3, ROWS)),
            scores=scores,
            coarse=coarse,
            every=np.arange(slots),
            tiles=np.empty(slots, np.int64),
            candidates=np.empty(n_neurons + 1, np.int64),
            costs=np.empty(n_neurons),
        )


@lru_cache(maxsize=16)
def _tile_order(shape: tuple[int, int]) -> Indices:
    """List the neurons so that each run of `LANES` is a compact patch, then pad with -1.

    The list snakes along bands of four rows, column by column. A blank tile comes last.
    """
    rows, cols = shape
    row, col = np.divmod(np.arange(rows * cols), cols)
    band = row // 4
    order = np.full(_round_up(rows * cols, LANES) + LANES, -1)
    order[: rows * cols] = np.lexsort((row, np.where((band[-1] - band) % 2, -col, col), band))
    return order


def _packed(points: NDArray[np.float64], order: Indices, frame: NDArray[np.float64]) -> Any:
    table = _aligned(len(order) // LANES, points.shape[1] + 2, LANES)
    kernels.pack(points, order, frame, table)
    return table


def _by_precision(chunk: Chunk) -> tuple[NDArray[Any], NDArray[Any]]:
    values = chunk.values.numpy()
    return (values, _NO_DOUBLES) if values.dtype == np.float32 else (_NO_SINGLES, values)


def _aligned(*shape: int) -> NDArray[np.float32]:
    """Return empty memory that starts on a cache line, which NumPy does not promise."""
    return torch.empty(shape, dtype=torch.float32, device="cpu").numpy()


def _round_up(count: int, multiple: int) -> int:
    return -(-count // multiple) * multiple
