"""The compiled search of `FusedSearch`.

A group of rows is scored in float32 against tiles of neurons. Every neuron whose score the
rounding bound cannot rule out is a candidate, and the candidates' float64 costs decide.

Rows arrive as two arrays, `single` (float32) and `double` (float64), one of them empty, so that
one compilation serves both. The loops avoid branches that depend on the data: on narrow data a
few mispredictions would cost more than a row's whole arithmetic.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from numba import float32, float64, int64, types, uint64

from somatlas.distances.cosine import PARALLEL
from somatlas.jit import REORDER, Array, array, compiled, keep_compact
from somatlas.search.contract import TIE
from somatlas.search.cpu.emitter import LANES
from somatlas.search.cpu.simd import (
    ANGLE,
    ERROR,
    GAIN,
    INTEGER,
    INTEGER_LENGTH,
    PRODUCT,
    REACH,
    ROWS,
    SHIFT,
    SIZE,
    SQUARE,
    UNIT,
    WEIGHT,
    WORD,
    count_bits,
    exact_cost,
    load_row,
    lowest_bit,
    lowest_lane,
    not_above,
    round_row,
    score_boxes,
    score_tiles,
    within_reach,
)
from somatlas.search.cpu.variant_kernel import (
    Variant,
    note_ratios,
    note_totals,
    variant_cost,
    weigh_group,
)

CROWDED = -2  # in place of the second neuron. The first is then one of the candidates


class Tiling(NamedTuple):
    """A codebook laid out for the screen. Without a `table`, every neuron is a candidate."""

    table: Array
    order: Array  # the neuron in each lane of each tile
    centres: Array  # a table of the tiles' centres
    radii: Array  # how far each tile's neurons lie from its centre, in whole words
    integers: Array  # the table for INTEGER, if that way is to be tried
    rounding: float  # the longest rounding of a prototype in it, in units
    most: int  # a row with more candidates, even by SQUARE, is left CROWDED


class Scratch(NamedTuple):
    """The working memory of one thread."""

    rows: Array
    group: Array
    notes: Array
    scores: Array
    coarse: Array  # scores of the centres
    every: Array  # 0, 1, 2, ...
    tiles: Array
    words: Array  # two rows: bits, and the place that each word starts at
    candidates: Array
    costs: Array


@compiled()
def _load_group(
    single: Array,
    double: Array,
    index: Array,
    first: int,
    scales: Array,
    rows: Array,
    group: Array,
    notes: Array,
) -> bool:
    """Copy the rows ``index[first:]`` as they are and for the screen; say if any has a gap."""
    keep_compact()
    gaps = False
    for r in range(ROWS):
        i = index[first + r if first + r < len(index) else first]
        if len(single):
            notes[SIZE, r], gap = load_row(single, i, scales, rows, group, r)
        else:
            notes[SIZE, r], gap = load_row(double, i, scales, rows, group, r)
        gaps |= gap
    return gaps


@compiled(fastmath=REORDER)
def _coverage(rows: Array, r: int, scales: Array) -> float:
    """Return `Scaling.coverage` of one row."""
    keep_compact()
    present = total = 0.0
    for j in range(rows.shape[1]):
        present += scales[WEIGHT, j] * (rows[r, j] == rows[r, j])
        total += scales[WEIGHT, j]
    return present / total


@compiled(fastmath=REORDER)
def _stretch(rows: Array, r: int, prototypes: Array, k: int, scales: Array) -> float:
    """Return what brings a prototype to unit length over a row's features, or 0 if nothing can."""
    keep_compact()
    total = 0.0
    for j in range(prototypes.shape[1]):
        term = prototypes[k, j] * scales[GAIN, j]
        total += term * term * (rows[r, j] == rows[r, j])
    return 1 / math.sqrt(total) if total else 0.0


@compiled()
def _shortlist(
    scores: Array,
    r: int,
    limit: float,
    tiles: Array,
    count: int,
    order: Array,
    words: Array,
    candidates: Array,
    most: int,
) -> int:
    """List the neurons of the `count` scored tiles that are not above `limit`; return how many.

    Of more than `most`, only the first is listed, and their number is returned negated.
    """
    keep_compact()
    last = (count * LANES - 1) // WORD
    filled = total = 0
    for word in range(last + 1):
        bits = not_above(scores, r, word, limit)
        if word == last:
            bits &= ~(-2 << ((count * LANES - 1) % WORD))
        words[0, filled], words[1, filled] = bits, word * WORD
        filled += bits != 0
        total += count_bits(bits)
    found = word = 0
    for _ in range(total if total <= most else 1):
        bits = words[0, uint64(word)]
        place = words[1, uint64(word)] + lowest_bit(bits)
        words[0, uint64(word)] = bits = bits & (bits - 1)
        word += bits == 0
        neuron = order[uint64(tiles[uint64(place // LANES)] * LANES + place % LANES)]
        candidates[uint64(found)] = neuron
        found += neuron >= 0
    return found if total <= most else -total


@compiled()
def _take_lowest(candidates: Array, costs: Array, count: int) -> tuple[int, float]:
    """Remove and return the candidate of lowest cost, the lowest index among ties."""
    keep_compact()
    least = math.inf
    for c in range(count):
        least = costs[c] if costs[c] < least else least
    place, neuron = 0, 2**62
    for c in range(count):
        wins = (costs[c] <= least * TIE) & (candidates[c] < neuron)
        place += wins * (c - place)
        neuron += wins * (candidates[c] - neuron)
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
    rounding, slope = (n_features + 8) * UNIT, 1.0
    for r in range(ROWS):
        size = notes[SIZE, r]
        if way == PRODUCT:
            slope, error, shift = 2.0, 4 * rounding * size, size
        elif way == ANGLE:
            slope, error, shift = 2.0, 8 * rounding, 2.0
        elif way == SQUARE:
            error, shift = 8 * UNIT**2 / rounding * size, 0.0
        else:
            error, shift = 4 * UNIT * math.sqrt(n_features * size), 0.0
        notes[ERROR, r] = error + 1e-26 if size < 1e30 else math.inf
        notes[SHIFT, r] = shift
    return slope, (5 if way == PRODUCT else 2) * rounding


@compiled()
def _round_group(rounding: float, group: Array, notes: Array) -> float:
    """Round the rows for INTEGER; widen PRODUCT's `error`, and return what to add to `relative`.

    Rounding moves x and w, and so their distance D, by at most ``share * (|x| + D)``. That
    changes the cost by about ``2 share (|x| D + D^2) <= share (0.2 |x|^2 + 7 cost)``.
    """
    keep_compact()
    widest = 0.0
    for r in range(ROWS):
        notes[SHIFT, r], lost = round_row(group, r, notes[SIZE, r])
        share = 1.02 * (math.sqrt(lost) + rounding + 0.1) / INTEGER_LENGTH
        notes[ERROR, r] += share * (0.2 + 2 * share) * notes[SIZE, r]
        widest = share if share > widest else widest
    return 7 * widest


@compiled()
def _note_reach(scores: Array, rank: int, notes: Array, slope: float, relative: float) -> None:
    """Note for each row a cost that its best `rank` neurons cannot exceed."""
    keep_compact()
    for r in range(ROWS):
        lowest = slope * lowest_lane(scores, r, rank) + notes[SHIFT, r] + notes[ERROR, r]
        notes[REACH, r] = lowest * (1 + 2 * relative)


@compiled()
def _select_tiles(
    squared: bool, slope: float, relative: float, tiling: Tiling, scratch: Scratch, count: int
) -> int:
    """List, after the `count` tiles scored so far, those that could hold a better neuron.

    By the triangle inequality, such a tile's centre is within the row's reach plus its radius.
    """
    keep_compact()
    _, _, notes, _, coarse, _, tiles, words, _, _ = scratch
    radii = tiling.radii
    for word in range(len(radii) // WORD):
        words[0, word] = 0
    stretch = (1 + 2 * relative) / slope
    for r in range(ROWS):
        reach = math.sqrt(notes[REACH, r]) if squared else notes[REACH, r]
        offset = (notes[ERROR, r] - notes[SHIFT, r]) / slope
        for word in range(len(radii) // WORD):
            words[0, word] |= within_reach(coarse, r, word, radii, squared, reach, stretch, offset)
    for slot in range(count):
        words[0, tiles[slot] // WORD] &= ~(1 << (tiles[slot] % WORD))
    for word in range(len(radii) // WORD):
        bits = words[0, word]
        while bits:
            tiles[count] = word * WORD + lowest_bit(bits)
            count += tiles[count] < len(tiling.table) - 1
            bits &= bits - 1
    return count


@compiled()
def _divide(
    way: int,
    variant: Variant,
    scratch: Scratch,
    gaps: bool,
    tiles: Array,
    start: int,
    stop: int,
    rank: int,
    slope: float,
    relative: float,
) -> None:
    """If the cost is a ratio, bound it for ``tiles[:stop]``, which are new from `start` on."""
    keep_compact()
    if not len(variant.amounts):
        return
    if gaps:  # the second part of a group marks the features that each row has
        _score(
            int64(PRODUCT), scratch.group[1:], variant.amounts, tiles, start, stop, variant.totals
        )
    note_ratios(
        way, variant, gaps, scratch.scores, tiles, stop, rank, scratch.notes, slope, relative
    )


@compiled(entry=True)
def match(
    single: Array,
    double: Array,
    way: int,
    scales: Array,
    index: Array,
    homes: Array,
    prototypes: Array,
    chord: bool,
    rank: int,
    neurons: Array,
    results: Array,
    tiling: Tiling,
    scratch: Scratch,
    variant: Variant | None,
) -> int:
    """Write each row's best `rank` neurons, and its cost and coverage; return the tiles scored.

    Rank 0 writes just one neuron that is about the best. With `homes`, a good tile for each row,
    the tiles are pruned, which works best when `index` keeps like rows together.

    Without a `variant`, Numba drops the branches for one before it compiles.
    """
    keep_compact()
    table, order, centres, _, integers, rounding, crowd = tiling
    rows, group, notes, scores, coarse, every, tiles, words, candidates, costs = scratch
    n_features, blank = prototypes.shape[1], len(table) - 1
    floor = PARALLEL if chord else 0.0
    zero = int64(0)  # a literal 0 would compile each helper twice
    scored = rest_integer = rest_product = zero
    for first in range(0, len(index), ROWS):
        gaps = _load_group(single, double, index, first, scales, rows, group, notes)
        members = ROWS if first + ROWS < len(index) else len(index) - first
        quick = way
        if quick == SQUARE and not gaps and rest_product <= 0:
            quick = int64(PRODUCT)
        if variant is not None:
            if len(variant.precisions):
                quick = way
                weigh_group(variant, index, first, scales, group, notes)
            if len(variant.amounts):
                note_totals(way, rows, n_features, scales, variant.row_totals)
        slope, relative = _note_errors(quick, n_features, notes)
        fine, screen = quick, table
        if quick == PRODUCT and len(integers) and rest_integer <= 0:
            fine, screen = int64(INTEGER), integers
            relative += _round_group(rounding, group, notes)
        listed, done, count = every, zero, blank
        if len(homes):
            listed, tiles[0] = tiles, homes[first]
            for r in range(members):
                tiles[done + 1] = homes[first + r]
                done += tiles[done + 1] != tiles[done]
            done += 1
            tiles[done] = blank
            _score(fine, group, screen, tiles, zero, done, scores)
            _score(quick, group, centres, every, zero, len(centres) - 1, coarse)
            _note_reach(scores, rank, notes, slope, relative)
            if variant is not None:
                score_boxes(group, variant.boxes, coarse)
                _divide(way, variant, scratch, gaps, tiles, zero, done, rank, slope, relative)
            count = _select_tiles(way == SQUARE, slope, relative, tiling, scratch, done)
            tiles[count] = blank
        if len(table):
            _score(fine, group, screen, listed, done, count, scores)
            _note_reach(scores, rank, notes, slope, relative)
            if variant is not None:
                _divide(way, variant, scratch, gaps, listed, done, count, rank, slope, relative)
        scored += count * members
        surplus = 0
        for r in range(members):
            i = index[first + r]
            coverage = _coverage(rows, r, scales) if gaps else 1.0
            neurons[0, i] = neurons[1, i] = -1
            results[1, i] = coverage
            if coverage == 0:
                continue
            if len(table):
                limit = notes[REACH, r] * (1 + relative) + notes[ERROR, r] - notes[SHIFT, r]
                screened, limit = scores, limit / slope
                if variant is not None:  # noqa: SIM102  Numba drops only a branch this plain
                    if len(variant.amounts):
                        screened, limit = variant.ratios, variant.limits[r]
                most = crowd if fine == SQUARE and not gaps and limit < math.inf else len(order)
                found = _shortlist(
                    screened, r, limit, listed, count, order, words, candidates, most
                )
                if found < 0:
                    neurons[0, i], neurons[1, i] = candidates[0], CROWDED
                    continue
            else:
                found = len(prototypes)
                for c in range(found):
                    candidates[c] = c
            if rank == 0:
                neurons[0, i] = candidates[0]
                continue
            for c in range(found):
                if variant is not None:
                    costs[c] = variant_cost(
                        way, variant, rows, r, prototypes, candidates[c], scales
                    )
                    continue
                stretch = (
                    _stretch(rows, r, prototypes, candidates[c], scales) if quick == ANGLE else 1.0
                )
                cost = exact_cost(
                    SQUARE if chord else way, rows, r, prototypes, candidates[c], stretch, scales
                )
                costs[c] = 2.0 if stretch == 0 else 0.0 if cost < floor else cost
            neurons[0, i], results[0, i] = _take_lowest(candidates, costs, found)
            if rank == 2:
                neurons[1, i], _ = _take_lowest(candidates, costs, found - 1)
            surplus += found - rank
        # A cheap way is too coarse for fine detail far from the centre, and candidates crowd in.
        # It then rests, for longer the more it wasted, and the next more accurate one takes over.
        crowding = surplus // (ROWS * (2 + count // 3))
        rest_integer = 16 * crowding if crowding and fine <= PRODUCT else rest_integer - 1
        rest_product = 16 * crowding if crowding and fine == PRODUCT else rest_product - 1
    return int(scored)


# Compiled apart, so that a plain norm waits for none of the variants' code.
match_variant = compiled(entry=True)(match.py_func)

_ROWS = (array(float32, 2), array(float64, 2))
_F32 = [array(float32, ndim, writable=True) for ndim in range(4)]
_F64 = [array(float64, ndim, writable=True) for ndim in range(4)]
_I64 = [array(int64, ndim, writable=True) for ndim in range(4)]
_TILING = types.NamedTuple([_F32[3], _I64[1], _F32[3], _F32[1], _F32[3], float64, int64], Tiling)
_SCRATCH = types.NamedTuple(
    [_F64[2], _F32[3], _F64[2], _F32[2], _F32[2], _I64[1], _I64[1], _I64[2], _I64[1], _F64[1]],
    Scratch,
)
_VARIANT = types.NamedTuple(
    [_F64[2], _F32[3], types.boolean, _F32[3], _F64[2], _F64[1], _F32[2], _F32[2], _F64[1]], Variant
)
_JOB = (*_ROWS, int64, _F64[2], _I64[1], _I64[1], array(float64, 2), types.boolean, int64)
_ARGUMENTS = (*_JOB, _I64[2], _F64[2], _TILING, _SCRATCH)
SIGNATURES = {match: (*_ARGUMENTS, types.none)}
VARIANT_SIGNATURE = (*_ARGUMENTS, _VARIANT)
