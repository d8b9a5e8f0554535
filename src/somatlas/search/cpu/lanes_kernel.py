"""A first, quick screen for small codebooks, with a row in each vector lane.

Each lane keeps its three lowest float32 costs, whose last bits say whose they are. So nothing is
compared across lanes. A row is settled if those costs lie further apart than rounding could have
moved them. The few others are left to `match_kernel`.
"""

from __future__ import annotations

import math
from itertools import chain
from typing import Any

from llvmlite import ir
from numba import float32, float64, int32, int64, types
from numba.extending import intrinsic

from somatlas.distances.cosine import PARALLEL
from somatlas.jit import Array, array, compiled, keep_compact
from somatlas.search.cpu.emitter import INDEX, LANES, SINGLE, Emitter, emitted
from somatlas.search.cpu.simd import SQUARE, TILES, exact_cost, on_screen

# A block of VECTORS x _NEURONS sums must fit in the registers.
VECTORS, _NEURONS = TILES, 4 * TILES
_SINGLES, _INTEGERS = ir.VectorType(SINGLE, LANES), ir.VectorType(ir.IntType(32), LANES)
_UNIT = 2.0**-24
_TERMS = 128  # long sums are added up in parts, which round far less


@intrinsic
def _load_block(_: Any, source: Any, first: Any, scales: Any, block: Any) -> Any:
    """Write rows from `first` on as the screen sees them: ``block[v, j]`` is a feature of 16.

    The last line of each ``block[v]`` gets their squared lengths.
    """

    def body(emit: Emitter, source: Any, first: Any, scales: Any, block: Any) -> None:
        last = emit.sub(emit.extract_value(source.shape, 0), INDEX(1))
        with emit.loop(INDEX(0), INDEX(VECTORS)) as v:
            start = emit.add(first, emit.mul(v, INDEX(LANES)))
            wanted = (emit.add(start, INDEX(lane)) for lane in range(LANES))
            rows = [emit.select(emit.icmp_signed("<", i, last), i, last) for i in wanted]
            sizes = [emit.variable(_SINGLES(None)) for _ in range(4)]
            with emit.vectors(emit.extract_value(source.shape, 1)) as (j, live):
                loaded = [
                    on_screen(emit, emit.read_doubles(source, i, j, live), scales, j) for i in rows
                ]
                for line, values in enumerate(emit.transposed(loaded)):
                    emit.write(values, emit.address(block, v, emit.add(j, INDEX(line)), 0))
                    size = sizes[line % 4]
                    emit.store(emit.math("fmuladd", values, values, emit.load(size)), size)
            a, b, c, d = map(emit.load, sizes)
            emit.write(emit.fadd(emit.fadd(a, b), emit.fadd(c, d)), _sizes(emit, block, v))

    return types.void(source, int64, scales, block), emitted(body)


def _sizes(emit: Emitter, block: Any, v: Any) -> Any:
    return emit.address(block, v, emit.sub(emit.extract_value(block.shape, 1), INDEX(1)), 0)


@intrinsic
def _settle_block(
    _: Any, block: Any, table: Any, count: Any, mask: Any, error: Any, relative: Any, slots: Any
) -> Any:
    """Write each row's best two places among the first `count` of `table`, or -1 if in doubt.

    Two costs are told apart if they differ by more than `error` times the row's squared length,
    plus `relative` times their sum. `mask` has the bits that a place needs.
    """

    def body(
        emit: Emitter,
        block: Any,
        table: Any,
        count: Any,
        mask: Any,
        error: Any,
        relative: Any,
        slots: Any,
    ) -> None:
        sizes = [emit.read(_sizes(emit, block, v)) for v in range(VECTORS)]
        lowest = [[emit.variable(emit.splat(math.inf)) for _ in range(3)] for _ in sizes]
        mask = emit.splat(mask)
        with emit.loop(INDEX(0), count, _NEURONS) as first:
            for k, halves in enumerate(_half_costs(emit, block, table, first, sizes)):
                place = emit.splat(emit.trunc(emit.add(first, INDEX(k)), _INTEGERS.element))
                for half, kept in zip(halves, lowest, strict=True):
                    bits = emit.and_(emit.bitcast(half, _INTEGERS), emit.not_(mask))
                    _insert(emit, emit.bitcast(emit.or_(bits, place), _SINGLES), kept)
        for v, (size, kept) in enumerate(zip(sizes, lowest, strict=True)):
            slack = emit.math("fmuladd", size, emit.splat(error), emit.splat(1e-26))
            sure, costs = emit.fcmp_ordered("<", size, emit.splat(1e30)), [*map(emit.load, kept)]
            for rank in range(2):
                low, high = costs[rank : rank + 2]
                total = emit.fadd(emit.math("fabs", low), emit.math("fabs", high))
                needed = emit.math("fmuladd", total, emit.splat(relative), slack)
                sure = emit.and_(sure, emit.fcmp_ordered(">", emit.fsub(high, low), needed))
                place = emit.and_(emit.bitcast(low, _INTEGERS), mask)
                emit.write(
                    emit.select(sure, place, _INTEGERS([-1] * LANES)),
                    emit.address(slots, rank, v * LANES),
                )

    return types.void(block, table, int64, int32, float32, float32, slots), emitted(body)


def _half_costs(
    emit: Emitter, block: Any, table: Any, first: Any, sizes: list[Any]
) -> list[list[Any]]:
    """Emit ``(|x|^2 + |w|^2) / 2 - x.w`` for `_NEURONS` places from `first`, and all the rows."""
    n_features = emit.sub(emit.extract_value(table.shape, 1), INDEX(2))
    tile, lane = emit.udiv(first, INDEX(LANES)), emit.urem(first, INDEX(LANES))

    def line(j: Any) -> list[Any]:
        start = emit.address(table, tile, j, lane)
        return [emit.splat(emit.load(emit.gep(start, [INDEX(k)]))) for k in range(_NEURONS)]

    halves = [emit.fmul(size, emit.splat(0.5)) for size in sizes]
    totals = [[emit.variable(emit.fadd(half, own)) for half in halves] for own in line(n_features)]
    with emit.loop(INDEX(0), n_features, _TERMS) as start:
        sums = [[emit.variable(_SINGLES(None)) for _ in cells] for cells in totals]
        end = emit.add(start, INDEX(_TERMS))
        with emit.loop(
            start, emit.select(emit.icmp_signed("<", end, n_features), end, n_features)
        ) as j:
            rows = [emit.read(emit.address(block, v, j, 0)) for v in range(VECTORS)]
            for w, cells in zip(line(j), sums, strict=True):
                for x, cell in zip(rows, cells, strict=True):
                    emit.store(emit.math("fmuladd", x, w, emit.load(cell)), cell)
        for total, part in zip(chain(*totals), chain(*sums), strict=True):
            emit.store(emit.fsub(emit.load(total), emit.load(part)), total)
    return [[emit.load(cell) for cell in cells] for cells in totals]


def _insert(emit: Emitter, cost: Any, lowest: list[Any]) -> None:
    """Put `cost` among the `lowest`, which are in order. NaN, as of the padding, never enters."""
    for place in lowest:
        kept = emit.load(place)
        emit.store(emit.pick("<", cost, kept), place)
        cost = emit.pick(">", kept, cost)


@compiled(entry=True)
def settle(
    single: Array,
    double: Array,
    scales: Array,
    table: Array,
    order: Array,
    prototypes: Array,
    chord: bool,
    rank: int,
    measures: bool,
    block: Array,
    slots: Array,
    neurons: Array,
    results: Array,
    doubtful: Array,
) -> int:
    """Do the work of `match_kernel.match` for the clear rows; list and count the `doubtful` ones.

    The costs are left out unless it `measures`.
    """
    keep_compact()
    (n_neurons, n_features), count, mask = prototypes.shape, 0, 1
    while mask < len(order) - 1:
        mask = 2 * mask + 1
    # The bound is that of PRODUCT in `match_kernel`, with one more term and the bits of the mask.
    rounding = (min(n_features, _TERMS) + n_features // _TERMS + 9) * _UNIT
    relative = 7 * rounding + 4 * (mask + 1) * _UNIT
    for first in range(0, len(doubtful), VECTORS * LANES):
        if len(single):
            _load_block(single, first, scales, block)
        else:
            _load_block(double, first, scales, block)
        _settle_block(block, table, n_neurons, mask, 6 * rounding, relative, slots)
        for r in range(min(VECTORS * LANES, len(doubtful) - first)):
            i = first + r
            if slots[rank - 1, r] < 0:
                doubtful[count] = i
                count += 1
                continue
            neurons[0, i] = best = order[slots[0, r]]
            neurons[1, i] = order[slots[1, r]] if rank == 2 else -1
            if measures:
                if len(single):
                    cost = exact_cost(SQUARE, single, i, prototypes, best, 1.0, scales)
                else:
                    cost = exact_cost(SQUARE, double, i, prototypes, best, 1.0, scales)
                results[0, i] = 0.0 if chord and cost < PARALLEL else cost
    return count


SIGNATURES = {
    settle: (
        *(array(float32, 2), array(float64, 2), array(float64, 2), array(float32, 3)),
        *(array(int64, 1), array(float64, 2), types.boolean, int64, types.boolean),
        *(array(float32, 3, True), array(int32, 2, True), array(int64, 2, True)),
        *(array(float64, 2, True), array(int64, 1, True)),
    )
}
