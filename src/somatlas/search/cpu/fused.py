"""The default search on the CPU: a compiled float32 screen, with tiles pruned where that pays."""

from __future__ import annotations

from functools import cached_property, lru_cache
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from somatlas.data.rows import Chunk
from somatlas.distances import Distance, Form
from somatlas.grid import Floats, Grid, Indices, snake
from somatlas.search.contract import Matches, NeuronSums, Search
from somatlas.search.cpu import (
    lanes_kernel,
    layout_kernels,
    match_kernel,
    repeats_kernel,
    sums_kernel,
)
from somatlas.search.cpu.crowds import crowds
from somatlas.search.cpu.emitter import LANES
from somatlas.search.cpu.match_kernel import CROWDED, Scratch, Tiling
from somatlas.search.cpu.scratch import aligned, lanes_scratch, match_scratch, round_up
from somatlas.search.cpu.simd import (
    ABSOLUTE,
    ANGLE,
    GAIN,
    HAS_INTEGER_PRODUCT,
    LARGEST,
    ROWS,
    SHRINK,
    SQUARE,
    WEIGHT,
    WORD,
)

_WAYS = {
    Form.SQUARES: SQUARE,
    Form.CHORD: SQUARE,
    Form.ABSOLUTES: ABSOLUTE,
    Form.LARGEST: LARGEST,
    Form.ABSOLUTES_OVER_TOTAL: ABSOLUTE,
    Form.SQUARES_OVER_UNION: SQUARE,
}
NO_TABLE = np.empty((0, 0, LANES), np.float32)
_NO_INDEX = np.empty(0, np.int64)
_ANY = 2**62  # number of candidates
NO_TILING = Tiling(NO_TABLE, _NO_INDEX, NO_TABLE, np.empty(0, np.float32), NO_TABLE, 0.0, _ANY)
_NO_SINGLES, NO_DOUBLES, _NO_WEIGHTS = np.empty((0, 0), np.float32), np.empty((0, 0)), np.empty(0)


_FEW_ROWS = 4  # up to here, laying the codebook out costs more than measuring every neuron
_INTEGER_FEATURES = range(16, 20_000)  # fewer gain nothing; with more, rounding adds up
_INTEGER_NEURONS = 128
_PRUNE_TILES = 32  # the least tiles that repay the extra work for each row
_PRUNE_ROWS = 4 * ROWS  # the least rows for each tile: the rows of a group must be alike
_PROBES = 12
_CROWD, _CROWD_ROWS = 12, 256  # candidates, and the rows that repay a search of their own
_LANES_NEURONS, _LANES_WORK = 128, 12_000  # up to either, the work for each row outweighs scoring
_REPEATS_PAIRS, _REPEATS_ROWS = 200_000, 384


class FusedSearch(Search):
    """Score, screen and decide in one pass, without a matrix of all distances."""

    _takes_lanes = True

    def __init__(
        self,
        grid: Grid,
        distance: Distance,
        prototypes: Tensor,
        n_rows: int,
        by_angle: bool = False,
    ) -> None:
        super().__init__(grid, distance, prototypes, n_rows)
        self._points = np.ascontiguousarray(prototypes.numpy())
        n_features = prototypes.shape[1]
        self._scales = np.zeros((4, round_up(n_features, LANES)))
        scales = self._scales[:, :n_features]
        scales[GAIN], scales[WEIGHT] = distance.gain.numpy(), distance.scaling.weights.numpy()
        assert distance.form is not None
        self._way, self._chord = _WAYS[distance.form], distance.form == Form.CHORD
        # ANGLE is the one way that finds chords with gaps, or to a prototype of no direction.
        if self._chord and (by_angle or not self._points[:, scales[WEIGHT] > 0].any(axis=1).all()):
            self._way = ANGLE
        self._tiling = self._centres = NO_TILING
        # Which shortcuts pay. None of them changes a result.
        self._prune: bool | None = False  # None until the first rows decide
        self._in_lanes = False
        self._repeats = n_rows * len(self._points) >= _REPEATS_PAIRS
        if n_rows > _FEW_ROWS:
            self._lay_out()

    def match(self, chunk: Chunk, second: bool = False) -> Matches:
        """Return the best neuron of each row, and the `second` best if asked."""
        if chunk.gaps and self._chord and self._way != ANGLE:
            return self._by_angle.match(chunk, second)
        neurons, results = self._find(chunk, min(1 + second, len(self._points)), measures=True)
        coverage = torch.from_numpy(results[1]) if chunk.gaps else None
        distance = self.distance.finish(torch.from_numpy(results[0]), coverage)
        return Matches(torch.from_numpy(neurons[0]), torch.from_numpy(neurons[1]), distance)

    def best(self, chunk: Chunk) -> Tensor:
        if chunk.gaps:
            return super().best(chunk)
        return torch.from_numpy(self._find(chunk, 1, measures=False)[0][0])

    def sums(self, chunk: Chunk, matches: Matches, gaps: bool) -> NeuronSums:
        shapes = NeuronSums.shapes(len(self._points), chunk.values.shape[1], gaps)
        sums = [np.zeros(shape) for shape in shapes]
        weights = row_weights(chunk)
        found = (part.contiguous().numpy() for part in matches)
        sums_kernel.add_rows(
            *by_precision(chunk.values.numpy()), weights, *found, self.grid.adjacent, *sums
        )
        return NeuronSums(*map(torch.from_numpy, sums))

    def squares(self, chunk: Chunk, matches: Matches) -> Tensor:
        sums, best = np.zeros(self._points.shape), matches.best.contiguous().numpy()
        weights = row_weights(chunk)
        sums_kernel.add_squares(
            *by_precision(chunk.values.numpy()), weights, best, self._points, sums
        )
        return torch.from_numpy(sums)

    @cached_property
    def _by_angle(self) -> FusedSearch:
        return FusedSearch(self.grid, self.distance, self.prototypes, self.n_rows, by_angle=True)

    def _find(self, chunk: Chunk, rank: int, measures: bool) -> tuple[Indices, Floats]:
        """Return each row's neurons, and its cost and coverage, through the shortcuts that pay."""
        values = chunk.values.numpy()
        precisions = None if chunk.precisions is None else chunk.precisions.numpy()
        if self._repeats and precisions is None and len(values) >= _REPEATS_ROWS:
            if found := _repeated_rows(values):
                distinct, places = found
                neurons, results = self._search(values[distinct], rank, chunk.gaps, measures, None)
                return neurons.take(places, axis=1), results.take(places, axis=1)
            self._repeats = False
        return self._search(values, rank, chunk.gaps, measures, precisions)

    def _search(
        self, values: NDArray[Any], rank: int, gaps: bool, measures: bool, precisions: Floats | None
    ) -> tuple[Indices, Floats]:
        if self._in_lanes and not gaps:
            neurons, results, doubtful = self._settle(values, rank, measures)
        else:
            if self._prune is None:
                self._prune = self._pruning_pays(values, rank, precisions)
            neurons, results, _ = self._run(values, rank, self._prune, precisions)
            doubtful = None
        may_crowd = self._tiling.most < _ANY and (doubtful is None or len(doubtful))
        if may_crowd and len(crowded := np.flatnonzero(neurons[1] == CROWDED)):
            gain = self.distance.gain.numpy()
            for rows, near in crowds(values, crowded, neurons[0, crowded], self._points, gain):
                if near is None:
                    self._match_rows(
                        values, rows, rank, neurons, results, self._tiling._replace(most=_ANY)
                    )
                    continue
                own = FusedSearch(
                    Grid((1, len(near))), self.distance, self.prototypes[near], len(rows)
                )
                found, results[:, rows] = own._search(values[rows], rank, False, measures, None)
                neurons[:, rows] = np.append(near, -1)[found]
        return neurons, results

    def _settle(
        self, values: NDArray[Any], rank: int, measures: bool
    ) -> tuple[Indices, Floats, Indices]:
        """Screen with a row in each lane. Return also the rows that needed the finer screen."""
        neurons, results = np.empty((2, len(values)), np.int64), np.empty((2, len(values)))
        doubtful, codebook = (
            np.empty(len(values), np.int64),
            (*self._tiling[:2], self._points, self._chord),
        )
        scratch = lanes_scratch(self._scales.shape[1])
        count = lanes_kernel.settle(
            *by_precision(values),
            self._scales,
            *codebook,
            rank,
            measures,
            *scratch,
            neurons,
            results,
            doubtful,
        )
        if count:
            self._in_lanes = 3 * count < len(values)
            self._match_rows(values, doubtful[:count], rank, neurons, results, self._tiling)
        return neurons, results, doubtful[:count]

    def _match_rows(
        self,
        values: NDArray[Any],
        rows: Indices,
        rank: int,
        neurons: Indices,
        results: Floats,
        tiling: Tiling,
    ) -> None:
        job = *by_precision(values), self._way, self._scales, rows, _NO_INDEX
        self._launch((*job, self._points, self._chord, rank, neurons, results), tiling, None)

    def _run(
        self, values: NDArray[Any], rank: int, prune: bool, precisions: Floats | None
    ) -> tuple[Indices, Floats, int]:
        neurons, results = np.empty((2, len(values)), np.int64), np.empty((2, len(values)))
        before = (*by_precision(values), self._way, self._scales)
        after = self._points, self._chord
        index, homes = np.arange(len(values)), _NO_INDEX
        if prune:  # sort the rows by their home, the tile with the nearest centre
            job = (*before, index, homes, *after, 0, neurons, results)
            self._launch(job, self._centres, precisions)
            homes = neurons[0].clip(min=0)
            index = homes.astype(np.uint16).argsort(kind="stable")  # 16 bits get a radix sort
            homes = homes[index]
        job = (*before, index, homes, *after, rank, neurons, results)
        return neurons, results, self._launch(job, self._tiling, precisions)

    def _launch(self, job: tuple[Any, ...], tiling: Tiling, precisions: Floats | None) -> int:
        assert precisions is None, "error bars need VariantSearch"
        return int(match_kernel.match(*job, tiling, self._scratch(), None))

    def _pruning_pays(
        self, values: NDArray[Any], rank: int, precisions: Floats | None = None
    ) -> bool:
        """Try pruning on a few rows, each filling a group, and weigh it against scoring all."""
        probes = np.arange(0, len(values), 1 + len(values) // _PROBES).repeat(ROWS)
        precisions = None if precisions is None else precisions[probes]
        n_tiles = len(self._tiling.table) - 1
        needed = self._run(values[probes], rank, True, precisions)[2] / len(probes)
        # In tiles: a real group needs more than one row does, and rows are read and sorted first.
        overhead = n_tiles / 8 + 6 + 120 / (values.shape[1] + 3)
        return bool(1.5 * needed + overhead < n_tiles)

    def _lay_out(self) -> None:
        points = self._points
        n_features = points.shape[1]
        layout_kernels.fit_scales(points, self._way == ANGLE, self._scales)
        order = _tile_order(self.grid.shape)
        table = packed(points, order, self._scales)
        self._tiling = self._tiling._replace(table=table, order=order)
        n_tiles = len(table) - 1
        small = len(points) <= _LANES_NEURONS or len(points) * (n_features + 5) <= _LANES_WORK
        self._in_lanes = small and self._way == SQUARE and self._takes_lanes
        if self._way == SQUARE and self._takes_lanes and self.n_rows >= _CROWD_ROWS:
            self._tiling = self._tiling._replace(most=_CROWD)
        if (
            HAS_INTEGER_PRODUCT
            and self._way == SQUARE
            and n_features in _INTEGER_FEATURES
            and len(points) >= _INTEGER_NEURONS
            and not self._in_lanes
        ):
            integers = aligned(len(table), (n_features + 1) // 2 + 2, LANES)
            rounding = layout_kernels.round_table(table, integers)
            self._tiling = self._tiling._replace(integers=integers, rounding=rounding)
        if self._way != ANGLE and n_tiles >= _PRUNE_TILES and self.n_rows >= _PRUNE_ROWS * n_tiles:
            self._prune = None
            with np.errstate(all="ignore"):  # a tile beyond float32 is simply never pruned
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
        order = np.arange(round_up(n_tiles, LANES) + LANES)
        order[n_tiles:] = -1
        table = packed(centres.astype(np.float64), order)
        self._centres = NO_TILING._replace(table=table, order=order)
        radii = np.concatenate([radii, np.zeros(-n_tiles % WORD, np.float32)])
        self._tiling = self._tiling._replace(centres=table, radii=radii)

    def _scratch(self) -> Scratch:
        return match_scratch(len(self._points), self._scales.shape[1])


def _repeated_rows(values: NDArray[Any]) -> tuple[Indices, Indices] | None:
    """Return the distinct rows, and each row's place among them; None if few rows repeat."""
    table = np.zeros(min(4 << len(values).bit_length(), 2**14), np.int32)
    places, distinct = np.empty((2, len(values)), np.int64)
    count = repeats_kernel.find_repeats(values.view(np.uint32), table, places, distinct)
    return None if count < 0 else (distinct[:count], places)


@lru_cache(maxsize=16)
def _tile_order(shape: tuple[int, int]) -> Indices:
    """List the neurons so that each run of `LANES` is a patch; pad with -1, and a blank tile."""
    order = snake(shape, 4)
    return np.pad(order, (0, -len(order) % LANES + LANES), constant_values=-1)


def packed(points: Floats, order: Indices, scales: Floats | None = None) -> Any:
    """Return `points` as a table of tiles; without `scales`, in the units that they have."""
    if scales is None:
        scales = np.zeros((4, points.shape[1]))
        scales[SHRINK] = 1
    table = aligned(len(order) // LANES, points.shape[1] + 2, LANES)
    layout_kernels.pack(points, order, scales, table)
    return table


def by_precision(values: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
    """Return rows as the kernels take them: float32 and float64, one of the two empty."""
    return (values, NO_DOUBLES) if values.dtype == np.float32 else (_NO_SINGLES, values)


def row_weights(chunk: Chunk) -> Floats:
    """Return a chunk's weights as the kernels take them: empty if it has none."""
    return _NO_WEIGHTS if chunk.weights is None else chunk.weights.numpy()
