"""Dynamic time warping, compiled. It rounds exactly as `somatlas.distances.dtw` does.

Series are (steps, channels), in float64. A *tile* is the prototypes of `LANES` neurons, laid out so
that one value of all of them fills a vector. A *band* holds the least costs of the paths that end
at step i of the row: that for step j of the prototype is at ``j - i + window + 1``, and the places
at both ends stay infinite.
"""

from __future__ import annotations

import math
from typing import Any

from llvmlite import ir
from numba import boolean, float64, int64
from numba.extending import intrinsic

from somatlas.jit import Array, array, compiled
from somatlas.search.contract import TIE
from somatlas.search.cpu.emitter import DOUBLE, INDEX, LANES, Emitter, emitted

_DOUBLES = ir.VectorType(DOUBLE, LANES)


@intrinsic  # type: ignore[untyped-decorator]
def _advance(
    _: Any, band: Any, tile: Any, row: Any, gain: Any, i: Any, window: Any, may_stay: Any
) -> Any:
    """Move the `band` of a `tile` on to step `i` of the `row`, and return its least cost."""

    def body(
        emit: Emitter, band: Any, tile: Any, row: Any, gain: Any, i: Any, window: Any, may_stay: Any
    ) -> Any:
        steps, channels = (emit.extract_value(row.shape, axis) for axis in (0, 1))
        one, endless = INDEX(1), emit.splat(DOUBLE(math.inf))
        start, stop = emit.sub(i, window), emit.add(emit.add(i, window), one)
        shift = emit.sub(one, start)
        start = emit.select(emit.icmp_signed("<", start, INDEX(0)), INDEX(0), start)
        stop = emit.select(emit.icmp_signed(">", stop, steps), steps, stop)
        least, before = emit.variable(endless), emit.variable(endless)

        def square(j: Any, c: Any, x: Any, factor: Any) -> Any:
            difference = emit.fsub(emit.splat(x), emit.read(emit.address(tile, j, c, 0)))
            difference = emit.fmul(difference, emit.splat(factor))
            return emit.fmul(difference, difference)

        def any_channels(j: Any) -> Any:
            total = emit.variable(_DOUBLES(None))
            with emit.loop(INDEX(0), channels) as c:
                x, factor = emit.load(emit.address(row, i, c)), emit.load(emit.address(gain, c))
                with emit.if_then(emit.fcmp_ordered("ord", x, x), likely=True):
                    emit.store(emit.fadd(emit.load(total), square(j, c, x, factor)), total)
            return emit.load(total)

        def sweep(cell: Any, staying: Any) -> None:
            with emit.loop(start, stop) as j:
                place = emit.add(j, shift)
                own, above = (emit.address(band, k, 0) for k in (place, emit.add(place, one)))
                best = emit.pick("<", emit.read(own), emit.read(above))
                best = emit.select(staying, emit.pick("<", best, emit.load(before)), best)
                cost = emit.fadd(best, cell(j))
                emit.write(cost, own)
                emit.store(cost, before)
                emit.store(emit.pick("<", cost, emit.load(least)), least)

        x, factor = emit.load(emit.address(row, i, 0)), emit.load(emit.address(gain, 0))
        plain = emit.and_(emit.icmp_signed("==", channels, one), emit.fcmp_ordered("ord", x, x))
        with emit.if_else(plain) as (one_value, otherwise):
            with one_value:
                sweep(lambda j: square(j, 0, x, factor), ir.IntType(1)(1))
            with otherwise:
                sweep(any_channels, may_stay)
        return emit.total(lambda a, b: emit.pick("<", a, b), emit.load(least))

    return float64(band, tile, row, gain, int64, int64, boolean), emitted(body)


@compiled()
def _warp_tile(
    row: Array, may_stay: Array, tile: Array, gain: Array, window: int, limit: float, band: Array
) -> float:
    """Leave a tile's costs at ``band[window + 1]``, and return the least so far.

    A path's cost never falls, so this stops once every path costs more than `limit`.
    """
    for place in range(2 * window + 3):
        for lane in range(LANES):
            band[place, lane] = 0.0 if place == window + 1 else math.inf
    least = 0.0
    for i in range(len(row)):
        least = _advance(band, tile, row, gain, i, window, may_stay[i])
        if least > limit:
            break
    return least


@compiled(entry=True)
def tile_costs(
    rows: Array,
    may_stay: Array,
    tiles: Array,
    gain: Array,
    window: int,
    rank: int,
    band: Array,
    costs: Array,
) -> None:
    """Write each row's cost for every neuron.

    With a `rank` of 1 or 2, a cost that is not among so many lowest may be written as infinity.
    """
    for r in range(len(rows)):
        row, stays = rows[r], may_stay[r]
        first, nearest = 0, math.inf
        if rank and window and len(tiles) > 1:  # the nearest tile without warping sets a low limit
            for t in range(len(tiles)):
                least = _warp_tile(row, stays, tiles[t], gain, min(window, 0), nearest, band)
                if least < nearest:
                    first, nearest = t, least
        lowest = next_lowest = limit = math.inf
        for turn in range(len(tiles)):
            t = (first + turn) % len(tiles)
            beyond = _warp_tile(row, stays, tiles[t], gain, window, limit, band) > limit
            for lane in range(min(LANES, costs.shape[1] - t * LANES)):
                cost = math.inf if beyond else band[window + 1, lane]
                costs[r, t * LANES + lane] = cost
                lowest, next_lowest = min(lowest, cost), min(next_lowest, max(lowest, cost))
            if rank:
                limit = TIE * (lowest if rank == 1 else next_lowest)


@compiled()
def _warp_pair(
    row: Array, may_stay: Array, prototype: Array, gain: Array, window: int, bands: Array
) -> float:
    """Return one pair's cost. Step i's band is left at ``bands[(i + 1) % len(bands)]``."""
    for place in range(2 * window + 3):
        bands[0, place] = 0.0 if place == window + 1 else math.inf
    cost = 0.0
    for i in range(len(row)):
        above, own = bands[i % len(bands)], bands[(i + 1) % len(bands)]
        start, stop = max(i - window, 0), min(i + window + 1, len(row))
        shift, stays = window + 1 - i, may_stay[i]
        cost = own[start + shift - 1] = own[stop + shift] = math.inf
        for j in range(start, stop):
            cell = 0.0
            for c in range(len(gain)):
                difference = (row[i, c] - prototype[j, c]) * gain[c]
                cell += difference * difference if difference == difference else 0.0
            best = min(above[j + shift], above[j + shift + 1])
            cost = own[j + shift] = (min(best, cost) if stays else best) + cell
    return cost


@compiled(entry=True)
def pair_costs(
    rows: Array,
    may_stay: Array,
    prototypes: Array,
    neurons: Array,
    gain: Array,
    window: int,
    bands: Array,
    costs: Array,
) -> None:
    """Write each row's cost for each of its `neurons`. Two `bands` are enough."""
    for r in range(len(rows)):
        for k in range(neurons.shape[1]):
            prototype = prototypes[neurons[r, k]]
            costs[r, k] = _warp_pair(rows[r], may_stay[r], prototype, gain, window, bands)


@compiled(entry=True)
def add_along_paths(
    rows: Array,
    may_stay: Array,
    prototypes: Array,
    neurons: Array,
    gain: Array,
    window: int,
    bands: Array,
    sums: Array,
) -> None:
    """Add up `DTW.aligned` in `sums`. There is one more of the `bands` than there are steps."""
    for r in range(len(rows)):
        row, prototype = rows[r], prototypes[neurons[r]]
        _warp_pair(row, may_stay[r], prototype, gain, window, bands)
        i = j = len(row) - 1
        while i >= 0 and j >= 0:
            for c in range(len(gain)):
                if row[i, c] == row[i, c]:
                    difference = row[i, c] - prototype[j, c]
                    sums[0, r, j, c] += row[i, c]
                    sums[1, r, j, c] += 1.0
                    sums[2, r, j, c] += difference * difference
            place = j - i + window + 1
            both, row_only = bands[i, place], bands[i, place + 1]
            if may_stay[r, i] and bands[i + 1, place - 1] < min(both, row_only):
                j -= 1
            elif row_only < both:
                i -= 1
            else:
                i, j = i - 1, j - 1


_ROWS, _SERIES, _GAIN = (array(float64, 3), array(boolean, 2)), array(float64, 3), array(float64, 1)
_TABLE = array(float64, 2, writable=True)
SIGNATURES = {
    tile_costs: (*_ROWS, array(float64, 4), _GAIN, int64, int64, _TABLE, _TABLE),
    pair_costs: (*_ROWS, _SERIES, array(int64, 2), _GAIN, int64, _TABLE, _TABLE),
    add_along_paths: (
        *(*_ROWS, _SERIES, array(int64, 1), _GAIN, int64),
        *(_TABLE, array(float64, 4, writable=True)),
    ),
}
