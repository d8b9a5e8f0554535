"""The compiled loops of `FusedSearch`.

A group of rows is scored in float32 against tiles of neurons. Every neuron whose score the
rounding bound cannot rule out is a candidate, and the candidates' float64 costs decide.

Rows arrive as two arrays, `single` (float32) and `double` (float64), one of them empty, so that
one compilation serves both. `frame` holds a row each of `GAIN`, `WEIGHT`, `CENTRE` and `SHRINK`:
the screen sees ``(x - centre) * shrink``, which float32 holds well whatever the data's units.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from numba import float32, float64, int64, types
from numpy.typing import NDArray

from somatlas import metrics
from somatlas.jit import REORDER, array, compiled, keep_compact
from somatlas.metrics import PARALLEL
from somatlas.search import contract, simd
from somatlas.search.contract import TIE
from somatlas.search.simd import (
    ABSOLUTE,
    ANGLE,
    LANES,
    LARGEST,
    PRODUCT,
    ROWS,
    SQUARE,
    WORD,
    lowest_bit,
    lowest_lane,
    not_above,
    score_tiles,
)

Array = NDArray[Any]

GAIN, WEIGHT, CENTRE, SHRINK = range(4)
SIZE, ERROR, SHIFT = range(3)  # the rows of `notes`
_UNIT = 2.0**-24  # float32's rounding error
_SOURCES = (simd, contract, metrics)


class Tiling(NamedTuple):
    """A codebook laid out for the screen. Without a `table`, every neuron is a candidate."""

    table: Array
    order: Array  # the neuron in each lane of each tile
    centres: Array  # a table of the tiles' centres
    radii: Array  # how far each tile's neurons lie from its centre


class Scratch(NamedTuple):
    """The working memory of one thread."""

    rows: Array
    group: Array
    notes: Array
    scores: Array
    coarse: Array  # scores of the centres, and a last row for `_select_tiles`
    every: Array  # 0, 1, 2, ...
    tiles: Array
    candidates: Array
    costs: Array


@compiled(*_SOURCES, entry=True, fastmath=REORDER)
def pack(points: Array, order: Array, frame: Array, table: Array) -> None:
    """Lay `points` out as tiles. An `order` of -1 is padding, which scores infinity."""
    keep_compact()
    n_features = points.shape[1]
    for place in range(len(order)):
        tile, lane, point = place // LANES, place % LANES, order[place]
        source = point if point >= 0 else len(points) - 1
        norm = 0.0
        for j in range(n_features):
            value = (points[source, j] - frame[CENTRE, j]) * frame[SHRINK, j]
            table[tile, j, lane] = value
            norm += value * value
        table[tile, n_features, lane] = norm / 2 if point >= 0 else math.inf
        table[tile, n_features + 1, lane] = 0.0 if point >= 0 else math.inf


@compiled(fastmath=REORDER)
def _load_group(
    single: Array,
    double: Array,
    index: Array,
    first: int,
    frame: Array,
    rows: Array,
    group: Array,
    notes: Array,
) -> bool:
    """Copy the rows ``index[first:]`` as they are and for the screen; say if any has a gap."""
    keep_compact()
    missing = 0
    for r in range(ROWS):
        i = index[first + r if first + r < len(index) else first]
        if len(single):
            for j in range(rows.shape[1]):
                rows[r, j] = single[i, j]
        else:
            for j in range(rows.shape[1]):
                rows[r, j] = double[i, j]
        size = 0.0
        for j in range(rows.shape[1]):
            value = (rows[r, j] - frame[CENTRE, j]) * frame[SHRINK, j]
            absent = value != value
            value = 0.0 if absent else value
            group[0, r, j] = value
            group[1, r, j] = 0.0 if absent else -1.0
            size += value * value
            missing += absent
        notes[SIZE, r] = size
    return missing > 0


@compiled(fastmath=REORDER)
def _cost(way: int, rows: Array, r: int, prototypes: Array, k: int, frame: Array) -> float:
    """Return `Metric.cost` of one row and one prototype."""
    keep_compact()
    total = 0.0
    stretch = 1.0
    if way == ANGLE:
        for j in range(rows.shape[1]):
            term = prototypes[k, j] * frame[GAIN, j]
            total += term * term if rows[r, j] == rows[r, j] else 0.0
        if total == 0:
            return 2.0
        total, stretch = 0.0, 1 / math.sqrt(total)
    if way == ABSOLUTE:
        for j in range(rows.shape[1]):
            term = abs((rows[r, j] - prototypes[k, j]) * frame[GAIN, j])
            total += term if term == term else 0.0
    elif way == LARGEST:
        for j in range(rows.shape[1]):
            term = abs((rows[r, j] - prototypes[k, j]) * frame[GAIN, j])
            total = term if term > total else total
    else:
        for j in range(rows.shape[1]):
            term = (rows[r, j] - prototypes[k, j] * stretch) * frame[GAIN, j]
            total += term * term if term == term else 0.0
    return total


@compiled()
def _take_lowest(candidates: Array, costs: Array, count: int) -> tuple[int, float]:
    """Remove and return the candidate of lowest cost, the lowest index among ties."""
    keep_compact()
    least = math.inf
    for c in range(count):
        least = costs[c] if costs[c] < least else least
    place, neuron = 0, 2**62
    for c in range(count):
        if costs[c] <= least * TIE and candidates[c] < neuron:
            place, neuron = c, candidates[c]
    candidates[place], costs[place] = candidates[count - 1], costs[count - 1]
    return neuron, least


@compiled()
def _score(
    way: int, group: Array, table: Array, tiles: Array, start: int, stop: int, scores: Array
) -> None:
    keep_compact()
    score_tiles(way, group, table, tiles, start, stop, scores)  # emitted once, not at each use


@compiled()
def _note_errors(way: int, n_features: int, notes: Array) -> tuple[float, float]:
    """Bound the screen's rounding, and return `slope` and `relative`.

    A neuron's cost lies within ``error + relative * cost`` of ``slope * score + shift``. A sum of
    d products is off by at most about d units of its terms' size. Under PRODUCT that size is
    ``|w|^2 + 2 |x| |w| <= 4 |x|^2 + 5 cost``; the other ways round x and w before they subtract.
    """
    keep_compact()
    rounding, slope = (n_features + 8) * _UNIT, 1.0
    for r in range(ROWS):
        size = notes[SIZE, r]
        if way == PRODUCT:
            slope, error, shift = 2.0, 4 * rounding * size, size
        elif way == ANGLE:
            slope, error, shift = 2.0, 8 * rounding, 2.0
        elif way == SQUARE:
            error, shift = 2e-10 * size, 0.0
        else:
            error, shift = 4 * _UNIT * math.sqrt(n_features * size), 0.0
        notes[ERROR, r] = error + 1e-26 if size < 1e30 else math.inf
        notes[SHIFT, r] = shift
    return slope, 5 * rounding + 1e-4


@compiled()
def _reach(scores: Array, r: int, rank: int, notes: Array, slope: float, relative: float) -> float:
    """Return a cost that the row's best `rank` neurons cannot exceed."""
    keep_compact()
    lowest: float = slope * lowest_lane(scores, r, rank) + notes[SHIFT, r] + notes[ERROR, r]
    return lowest * (1 + 2 * relative)


@compiled(*_SOURCES, entry=True)
def sort_by_tile(
    single: Array,
    double: Array,
    way: int,
    frame: Array,
    tiling: Tiling,
    scratch: Scratch,
    index: Array,
    homes: Array,
) -> None:
    """Find each row's home, the tile of the nearest centre, and list the rows home by home."""
    keep_compact()
    _, _, centres, radii = tiling
    rows, group, notes, _, coarse, every, tiles, _, _ = scratch
    for tile in range(len(radii)):
        tiles[tile] = 0
    for first in range(0, len(index), ROWS):
        gaps = _load_group(single, double, index, first, frame, rows, group, notes)
        quick = int64(PRODUCT if way == SQUARE and not gaps else way)
        _score(quick, group, centres, every, int64(0), len(centres), coarse)
        for r in range(ROWS if first + ROWS < len(index) else len(index) - first):
            lowest, home = lowest_lane(coarse, r, 1), 0
            for word in range((len(radii) + WORD - 1) // WORD):
                bits = not_above(coarse, r, word, lowest)
                found = word * WORD + lowest_bit(bits)
                home = found if (bits != 0) & (found < len(radii)) else home
            homes[first + r] = home
            tiles[home] += 1
    start = 0
    for tile in range(len(radii)):
        start, tiles[tile] = start + tiles[tile], start
    for i in range(len(index)):
        index[tiles[homes[i]]] = i
        tiles[homes[i]] += 1


@compiled()
def _select_tiles(
    squared: bool,
    rank: int,
    slope: float,
    relative: float,
    radii: Array,
    scratch: Scratch,
    count: int,
) -> int:
    """List, after the `count` tiles scored so far, those that could hold a better neuron.

    By the triangle inequality, such a tile's centre is within the row's reach plus its radius.
    """
    keep_compact()
    _, _, notes, scores, coarse, _, tiles, _, _ = scratch
    for tile in range(len(radii)):
        coarse[ROWS, LANES + tile] = 1
    stretch = float32((1 + 2 * relative) / slope)
    for r in range(ROWS):
        cost = _reach(scores, r, rank, notes, slope, relative)
        reach = float32(math.sqrt(cost) if squared else cost)
        offset = float32((notes[ERROR, r] - notes[SHIFT, r]) / slope)
        for tile in range(len(radii)):
            span = reach + radii[tile]
            beyond = coarse[r, LANES + tile] > (span * span if squared else span) * stretch + offset
            coarse[ROWS, LANES + tile] *= float32(beyond)
    for slot in range(count):
        coarse[ROWS, LANES + tiles[slot]] = 1
    for word in range((len(radii) + WORD - 1) // WORD):
        bits = not_above(coarse, ROWS, word, 0.0)
        while bits:
            tiles[count] = word * WORD + lowest_bit(bits)
            count += tiles[count] < len(radii)
            bits &= bits - 1
    return count


@compiled(*_SOURCES, entry=True)
def match(
    single: Array,
    double: Array,
    way: int,
    frame: Array,
    tiling: Tiling,
    scratch: Scratch,
    index: Array,
    homes: Array,
    prototypes: Array,
    angular: bool,
    rank: int,
    neurons: Array,
    results: Array,
) -> int:
    """Write each row's best `rank` neurons, and its cost and coverage; return the tiles scored.

    With `homes`, tiles are pruned, which works best when `index` keeps like rows together.
    """
    keep_compact()
    table, order, centres, radii = tiling
    rows, group, notes, scores, coarse, every, tiles, candidates, costs = scratch
    n_features, blank = prototypes.shape[1], len(table) - 1
    floor = PARALLEL if angular else 0.0
    scored = crowding = zero = int64(0)  # a literal 0 would compile each helper twice
    for first in range(0, len(index), ROWS):
        gaps = _load_group(single, double, index, first, frame, rows, group, notes)
        members = ROWS if first + ROWS < len(index) else len(index) - first
        exact = quick = int64(ANGLE if angular and gaps else way)
        # PRODUCT is too coarse for fine detail far from the centre: candidates crowd in.
        if exact == SQUARE and not gaps and crowding <= 0:
            quick = int64(PRODUCT)
        slope, relative = _note_errors(quick, n_features, notes)
        listed, count = every, blank
        if len(homes) and quick != ANGLE:
            listed, count = tiles, zero
            for r in range(members):
                home = homes[index[first + r]]
                if count == 0 or home != tiles[count - 1]:
                    tiles[count] = home
                    count += 1
            tiles[count] = blank
            _score(quick, group, table, tiles, zero, count, scores)
            _score(quick, group, centres, every, zero, len(centres), coarse)
            done = count
            count = _select_tiles(exact == SQUARE, rank, slope, relative, radii, scratch, done)
            tiles[count] = blank
            _score(quick, group, table, tiles, done, count, scores)
        elif len(table):
            _score(quick, group, table, every, zero, count, scores)
        scored += count * members
        surplus = 0
        for r in range(members):
            i = index[first + r]
            present = total = 1.0
            if gaps:
                present = total = 0.0
                for j in range(n_features):
                    present += frame[WEIGHT, j] * (rows[r, j] == rows[r, j])
                    total += frame[WEIGHT, j]
            neurons[0, i] = neurons[1, i] = -1
            results[1, i] = present / total
            if present == 0:
                continue
            found = zero
            if len(table):
                reach = _reach(scores, r, rank, notes, slope, relative)
                limit = (reach * (1 + relative) + notes[ERROR, r] - notes[SHIFT, r]) / slope
                for word in range((count * LANES + WORD - 1) // WORD):
                    bits = not_above(scores, r, word, limit)
                    while bits:
                        place = word * WORD + lowest_bit(bits)
                        bits &= bits - 1
                        if place < count * LANES:
                            tile = listed[place // LANES]
                            candidates[found] = order[tile * LANES + place % LANES]
                            found += candidates[found] >= 0
            else:
                found = len(prototypes)
                for c in range(found):
                    candidates[c] = c
            for c in range(found):
                cost = _cost(exact, rows, r, prototypes, candidates[c], frame)
                costs[c] = 0.0 if cost < floor else cost
            neurons[0, i], results[0, i] = _take_lowest(candidates, costs, found)
            if rank == 2:
                neurons[1, i], _ = _take_lowest(candidates, costs, found - 1)
            surplus += found - rank
        if quick == PRODUCT and surplus > ROWS * (4 + count):
            crowding = 16  # groups to score by SQUARE before trying again
        else:
            crowding -= 1
    return int(scored)


@compiled(*_SOURCES, entry=True)
def tally(
    single: Array,
    double: Array,
    weights: Array,
    best: Array,
    second: Array,
    distance: Array,
    adjacent: Array,
    table: Array,
) -> None:
    """Add rows to a `Tally` table, in their order and with the roundings of `Search.tally`."""
    keep_compact()
    n_features = single.shape[1] if len(single) else double.shape[1]
    last = table.shape[1] - 1
    for i in range(len(best)):
        k = best[i]
        if k < 0:
            continue
        weight = weights[i] if len(weights) else 1.0
        for j in range(n_features):
            value = float64(single[i, j]) if len(single) else double[i, j]
            table[k, j] += value * weight if value == value else 0.0
        if last > n_features + 2:
            for j in range(n_features):
                value = float64(single[i, j]) if len(single) else double[i, j]
                table[k, n_features + j] += weight if value == value else 0.0
        torn = second[i] >= 0
        for j in range(adjacent.shape[1]):
            torn &= adjacent[k, j] != second[i]
        table[k, last - 2] += weight
        table[k, last - 1] += distance[i] * weight
        table[k, last] += torn * weight


_ROWS = (array(float32, 2), array(float64, 2))
_F32 = [array(float32, ndim, writable=True) for ndim in range(4)]
_F64 = [array(float64, ndim, writable=True) for ndim in range(4)]
_I64 = [array(int64, ndim, writable=True) for ndim in range(4)]
_TILING = types.NamedTuple([_F32[3], _I64[1], _F32[3], _F32[1]], Tiling)
_SCRATCH = types.NamedTuple(
    [_F64[2], _F32[3], _F64[2], _F32[2], _F32[2], _I64[1], _I64[1], _I64[1], _F64[1]], Scratch
)
_SHARED = (*_ROWS, int64, _F64[2], _TILING, _SCRATCH, _I64[1], _I64[1])
SIGNATURES = {
    pack: (array(float64, 2), _I64[1], _F64[2], _F32[3]),
    sort_by_tile: _SHARED,
    match: (*_SHARED, array(float64, 2), types.boolean, int64, _I64[2], _F64[2]),
    tally: (*_ROWS, array(float64, 1), _I64[1], _I64[1], _F64[1], array(int64, 2), _F64[2]),
}
