"""The vector operations of the compiled search, which Numba does not find by itself.

A *tile* is the prototypes of `LANES` neurons, laid out so that one feature of all of them fills a
vector. A row of `scores` begins with a vector that keeps the lowest score seen in each lane; a
vector for each scored tile follows. Rows of `scales`, `rows` and `group` fill whole vectors.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

from llvmlite import ir
from numba import boolean, config, float32, float64, int64, types
from numba.core import cgutils
from numba.core.codegen import get_host_cpu_features
from numba.extending import intrinsic

from somatlas.search.cpu.emitter import DOUBLE, INDEX, LANES, SINGLE, Emitter, emitted

WORD = 64  # scores compared at once
_FEATURES = get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
# A block of ROWS x TILES sums must fit in the registers.
ROWS, TILES = (8, 2) if "+avx512f" in _FEATURES else (4, 1)
HAS_INTEGER_PRODUCT = "+avx512vnni" in _FEATURES

# Ways to score. PRODUCT is |w|^2 / 2 - x.w, half the work of SQUARE but less accurate and without
# gaps. INTEGER halves it again, with x and w rounded to pairs of 16-bit integers. ANGLE is
# -x.w / |w|, with |w| taken over the features that the row has.
INTEGER, PRODUCT, SQUARE, ABSOLUTE, LARGEST, ANGLE = range(6)
INTEGER_LENGTH = 32_000.0  # vectors of this length fit 16 bits, and their products 32
# The rows of `scales`. The screen sees ``(x - centre) * shrink``, which suits float32 in any units.
GAIN, WEIGHT, CENTRE, SHRINK = range(4)
SIZE, ERROR, SHIFT, REACH = range(4)  # the rows of `notes`
UNIT = 2.0**-24  # float32's rounding error

_SINGLES, _DOUBLES = ir.VectorType(SINGLE, LANES), ir.VectorType(DOUBLE, LANES)
_INTEGERS, _PAIRS = ir.VectorType(ir.IntType(32), LANES), ir.VectorType(ir.IntType(16), 2 * LANES)


@intrinsic
def load_row(_: Any, source: Any, i: Any, scales: Any, rows: Any, group: Any, r: Any) -> Any:
    """Copy ``source[i]`` to ``rows[r]``, and as the screen sees it to ``group[0, r]``.

    ``group[1, r]`` is -1 for a feature that is present, and 0 for a gap. Returns the row's
    squared length on the screen, and whether it has a gap.
    """

    def body(emit: Emitter, source: Any, i: Any, scales: Any, rows: Any, group: Any, r: Any) -> Any:
        size, gaps = emit.variable(_SINGLES(None)), emit.variable(ir.IntType(LANES)(0))
        with emit.vectors(emit.extract_value(source.shape, 1)) as (j, live):
            x = emit.read_doubles(source, i, j, live)
            emit.write(x, emit.address(rows, r, j))
            value = on_screen(emit, x, scales, j)
            absent = emit.fcmp_unordered("uno", value, value)
            value = emit.select(absent, _SINGLES(None), value)
            emit.write(value, emit.address(group, 0, r, j))
            emit.write(
                emit.select(absent, _SINGLES(None), emit.splat(-1.0)), emit.address(group, 1, r, j)
            )
            emit.store(emit.math("fmuladd", value, value, emit.load(size)), size)
            emit.store(emit.or_(emit.load(gaps), emit.bitcast(absent, ir.IntType(LANES))), gaps)
        results = ir.LiteralStructType([SINGLE, ir.IntType(1)])(ir.Undefined)
        results = emit.insert_value(results, emit.total(emit.fadd, emit.load(size)), 0)
        return emit.insert_value(
            results, emit.icmp_unsigned("!=", emit.load(gaps), ir.IntType(LANES)(0)), 1
        )

    return types.Tuple([float32, boolean])(source, int64, scales, rows, group, int64), emitted(body)


def on_screen(emit: Emitter, x: Any, scales: Any, j: Any) -> Any:
    """Emit the float64 features `x`, from `j` on, as the screen sees them."""
    centre, shrink = (emit.read(emit.address(scales, part, j)) for part in (CENTRE, SHRINK))
    return emit.fptrunc(emit.fmul(emit.fsub(x, centre), shrink), _SINGLES)


class _Rounding:
    """Emits the rounding of vectors to a `unit`, and keeps the squared lengths that result."""

    def __init__(self, emit: Emitter, squared_length: Any) -> None:
        self.emit = emit
        length = emit.math("sqrt", emit.pick(">", squared_length, emit.splat(1e-30)))
        self.unit = emit.fdiv(emit.pick("<", length, emit.splat(1e30)), emit.splat(INTEGER_LENGTH))
        self.kept, self.lost = emit.variable(_SINGLES(None)), emit.variable(_SINGLES(None))
        self._scale = emit.fdiv(emit.splat(1.0), self.unit)

    def __call__(self, vector: Any) -> tuple[Any, Any]:
        """Return `vector` in whole units, and the values that those stand for."""
        emit = self.emit
        units = emit.fmul(vector, self._scale)
        whole = emit.math("rint", units)
        value = emit.fmul(whole, self.unit)
        for term, total in ((value, self.kept), (emit.fsub(units, whole), self.lost)):
            emit.store(emit.math("fmuladd", term, term, emit.load(total)), total)
        return emit.fptosi(whole, ir.VectorType(_PAIRS.element, LANES)), value


@intrinsic
def round_row(_: Any, group: Any, r: Any, size: Any) -> Any:
    """Round ``group[0, r]``, of squared length `size`, and write its integers to ``group[2, r]``.

    ``group[3, r]`` gets the unit. Returns the new size, and the squared rounding in units.
    """

    def body(emit: Emitter, group: Any, r: Any, size: Any) -> Any:
        rounding = _Rounding(emit, emit.splat(size))
        emit.write(rounding.unit, emit.address(group, 3, r, 0))
        target = emit.bitcast(emit.address(group, 2, r, 0), _PAIRS.element.as_pointer())
        with emit.loop(INDEX(0), emit.extract_value(group.shape, 2), LANES) as j:
            whole, value = rounding(emit.read(emit.address(group, 0, r, j)))
            emit.write(whole, emit.gep(target, [j]))
            emit.write(value, emit.address(group, 0, r, j))
        sums = [emit.total(emit.fadd, emit.load(s)) for s in (rounding.kept, rounding.lost)]
        return cgutils.pack_array(emit.builder, sums)

    return types.UniTuple(float32, 2)(group, int64, float32), emitted(body)


@intrinsic
def round_tile(_: Any, table: Any, tile: Any, integers: Any) -> Any:
    """Round one tile of a table for INTEGER; return its largest squared rounding, in units."""

    def body(emit: Emitter, table: Any, tile: Any, integers: Any) -> Any:
        n_features, n_pairs = (
            emit.sub(emit.extract_value(array.shape, 1), INDEX(2)) for array in (table, integers)
        )
        start = emit.read(emit.address(table, tile, n_features, 0))
        rounding = _Rounding(emit, emit.fadd(start, start))
        order = [lane + half * LANES for lane in range(LANES) for half in range(2)]
        with emit.loop(INDEX(0), n_pairs) as pair:
            halves = []
            for j in (emit.add(emit.add(pair, pair), INDEX(i)) for i in range(2)):
                inside, value = (
                    emit.icmp_signed("<", j, n_features),
                    emit.read(emit.address(table, tile, j, 0)),
                )
                halves.append(rounding(emit.select(inside, value, _SINGLES(None)))[0])
            both = emit.shuffle_vector(*halves, ir.VectorType(ir.IntType(32), 2 * LANES)(order))
            emit.write(both, emit.address(integers, tile, pair, 0))
        finite = emit.fcmp_ordered("<", start, emit.splat(math.inf))  # padding stays infinite
        start = emit.select(finite, emit.fmul(emit.load(rounding.kept), emit.splat(0.5)), start)
        for i, vector in enumerate((start, rounding.unit)):
            emit.write(vector, emit.address(integers, tile, emit.add(n_pairs, INDEX(i)), 0))
        return emit.total(partial(emit.pick, ">"), emit.load(rounding.lost))

    return float32(table, int64, integers), emitted(body)


@intrinsic
def exact_cost(
    _: Any, way: Any, rows: Any, r: Any, prototypes: Any, k: Any, stretch: Any, scales: Any
) -> Any:
    """Return the float64 cost between ``rows[r]`` and ``stretch * prototypes[k]``, gaps aside."""

    def body(
        emit: Emitter,
        way: Any,
        rows: Any,
        r: Any,
        prototypes: Any,
        k: Any,
        stretch: Any,
        scales: Any,
    ) -> Any:
        result = emit.variable(DOUBLE(0))
        for case in (SQUARE, ABSOLUTE, LARGEST):
            with emit.case(way, case):
                combine = partial(emit.pick, ">") if case == LARGEST else emit.fadd
                sums = emit.variable(_DOUBLES(None))
                with emit.vectors(emit.extract_value(prototypes.shape, 1)) as (j, live):
                    w = emit.read(emit.address(prototypes, k, j), mask=live)
                    term = emit.fsub(
                        emit.read_doubles(rows, r, j, live), emit.fmul(w, emit.splat(stretch))
                    )
                    term = emit.fmul(term, emit.read(emit.address(scales, GAIN, j)))
                    term = emit.fmul(term, term) if case == SQUARE else emit.math("fabs", term)
                    emit.store(combine(emit.pick(">", term, _DOUBLES(None)), emit.load(sums)), sums)
                emit.store(emit.total(combine, emit.load(sums)), result)
        return emit.load(result)

    return float64(int64, rows, int64, prototypes, int64, float64, scales), emitted(body)


@intrinsic
def score_tiles(
    _: Any, way: Any, group: Any, table: Any, tiles: Any, start: Any, stop: Any, scores: Any
) -> Any:
    """Score ``tiles[start:stop]`` against a group of rows, `TILES` of them at a time.

    ``table[tile]`` holds a vector for each feature, then the start values for PRODUCT and for
    the other ways. For INTEGER it holds one for each pair of features, then the start values and
    the values of one unit. The lowest scores start afresh when `start` is 0.
    """

    def body(
        emit: Emitter,
        way: Any,
        group: Any,
        table: Any,
        tiles: Any,
        start: Any,
        stop: Any,
        scores: Any,
    ) -> None:
        emit.function.attributes.add("noinline")
        with emit.case(start, 0):
            for row in range(ROWS):
                emit.write(emit.splat(math.inf), emit.address(scores, row, 0))
        for case in range(INTEGER, ANGLE + 1):
            with emit.case(way, case), emit.loop(start, stop, TILES) as slot:
                _score_block(emit, case, group, table, tiles, slot, scores)

    return types.void(int64, group, table, tiles, int64, int64, scores), emitted(body)


def _score_block(
    emit: Emitter, way: int, group: Any, table: Any, tiles: Any, slot: Any, scores: Any
) -> None:
    """Emit the loop over features for ROWS x TILES sums that stay in registers."""
    n_features = emit.sub(emit.extract_value(table.shape, 1), INDEX(2))
    slots = [emit.add(slot, INDEX(i)) for i in range(TILES)]
    chosen = [emit.load(emit.address(tiles, slot)) for slot in slots]
    tails = [
        [emit.read(emit.address(table, tile, emit.add(n_features, INDEX(i)), 0)) for i in range(2)]
        for tile in chosen
    ]
    cells = [[list(map(emit.variable, _begin(way, tail))) for tail in tails] for _ in range(ROWS)]
    parts = {INTEGER: [2], PRODUCT: [0]}.get(way, [0, 1])
    with emit.loop(INDEX(0), n_features) as j:
        features = [emit.read(emit.address(table, tile, j, 0)) for tile in chosen]
        for row in range(ROWS):
            values = [emit.splat(emit.load(emit.address(group, part, row, j))) for part in parts]
            for cell, w in zip(cells[row], features, strict=True):
                sums = _accumulate(emit, way, [emit.load(place) for place in cell], w, *values)
                for value, place in zip(sums, cell, strict=True):
                    emit.store(value, place)
    for row in range(ROWS):
        lowest = emit.read(emit.address(scores, row, 0))
        for cell, slot, (start, unit) in zip(cells[row], slots, tails, strict=True):
            score, *rest = (emit.load(place) for place in cell)
            if way == INTEGER:
                unit = emit.fmul(unit, emit.splat(emit.load(emit.address(group, 3, row, 0))))
                score = emit.math("fmuladd", emit.fneg(unit), emit.sitofp(score, _SINGLES), start)
            elif way == ANGLE:
                score = _divide_by_length(emit, score, *rest)
            emit.write(score, _after_lowest(emit, scores, row, slot, LANES))
            lowest = emit.pick("<", score, lowest)
        emit.write(lowest, emit.address(scores, row, 0))


def _begin(way: int, tail: Sequence[Any]) -> list[Any]:
    """Return the first values of a cell's sums."""
    if way == INTEGER:
        return [_INTEGERS(None)]
    return [tail[way != PRODUCT], *([_SINGLES(None)] if way == ANGLE else [])]


def _paired_products(emit: Emitter, pairs: Sequence[Any]) -> Any:
    """Multiply two vectors of 16-bit integers, and add the products two by two."""
    if HAS_INTEGER_PRODUCT:
        return emit.builtin("x86.avx512.pmaddw.d.512", _INTEGERS, pairs)
    wide = ir.VectorType(_INTEGERS.element, 2 * LANES)
    products = emit.mul(*(emit.sext(vector, wide) for vector in pairs))
    halves = (_INTEGERS(list(range(first, 2 * LANES, 2))) for first in (0, 1))
    return emit.add(*(emit.shuffle_vector(products, products, half) for half in halves))


def _accumulate(
    emit: Emitter, way: int, sums: Sequence[Any], w: Any, x: Any, keep: Any = None
) -> list[Any]:
    """Add one feature's term; `keep` is -1 where the row has the feature, else 0."""
    if way == INTEGER:
        pairs = [emit.bitcast(vector, _PAIRS) for vector in (x, w)]
        return [emit.add(_paired_products(emit, pairs), sums[0])]
    if way in (PRODUCT, ANGLE):
        product = emit.math("fmuladd", emit.fneg(x), w, sums[0])
        if way == PRODUCT:
            return [product]
        return [product, emit.math("fmuladd", keep, emit.fmul(w, w), sums[1])]
    difference = emit.math("fmuladd", keep, w, x)
    if way == SQUARE:
        return [emit.math("fmuladd", difference, difference, sums[0])]
    size = emit.math("fabs", difference)
    return [emit.fadd(size, sums[0]) if way == ABSOLUTE else emit.pick(">", sums[0], size)]


def _divide_by_length(emit: Emitter, total: Any, minus_squares: Any) -> Any:
    squares = emit.fneg(minus_squares)
    score = emit.fdiv(total, emit.math("sqrt", squares))
    # Lost to underflow: NaN keeps the neuron a candidate without lowering the threshold.
    sound = emit.fcmp_ordered(">", squares, emit.splat(1e-30))
    return emit.select(sound, score, emit.splat(math.nan))


def _after_lowest(emit: Emitter, scores: Any, row: Any, index: Any, width: int) -> Any:
    return emit.address(scores, row, emit.add(emit.mul(index, INDEX(width)), INDEX(LANES)))


@intrinsic
def score_boxes(_: Any, group: Any, boxes: Any, scores: Any) -> Any:
    """Score as SQUARE does, against the nearest point of each box.

    ``boxes[i, j]`` holds two vectors: feature j's least and greatest value in `LANES` boxes.
    Rounding keeps the order of numbers, so no point in a box scores less than the box.
    """

    def body(emit: Emitter, group: Any, boxes: Any, scores: Any) -> None:
        with emit.loop(INDEX(0), emit.extract_value(boxes.shape, 0)) as slot:
            sums = [emit.variable(_SINGLES(None)) for _ in range(ROWS)]
            with emit.loop(INDEX(0), emit.extract_value(boxes.shape, 1)) as j:
                low, high = (emit.read(emit.address(boxes, slot, j, at)) for at in (0, LANES))
                for row, total in enumerate(sums):
                    x, keep = (
                        emit.splat(emit.load(emit.address(group, i, row, j))) for i in (0, 1)
                    )
                    above = emit.pick(">", emit.math("fmuladd", keep, high, x), _SINGLES(None))
                    outside = emit.pick("<", emit.math("fmuladd", keep, low, x), above)
                    emit.store(emit.math("fmuladd", outside, outside, emit.load(total)), total)
            for row, total in enumerate(sums):
                emit.write(emit.load(total), _after_lowest(emit, scores, row, slot, LANES))

    return types.void(group, boxes, scores), emitted(body)


@intrinsic
def divide_scores(
    _: Any,
    scores: Any,
    totals: Any,
    ratios: Any,
    amounts: Any,
    tiles: Any,
    count: Any,
    row: Any,
    gaps: Any,
    slope: Any,
    low: Any,
    high: Any,
    own: Any,
) -> Any:
    """Write ``(slope * score + low) / (own + total)`` to `ratios`, for one row's scored tiles.

    The lowest lanes get the same with `high`. With `gaps` the neurons' totals are in `totals`,
    and otherwise in the last vector of each tile of `amounts`.
    """

    def body(
        emit: Emitter, scores: Any, totals: Any, ratios: Any, amounts: Any, *rest: Any
    ) -> None:
        tiles, count, row, gaps = rest[:4]
        slope, low, high, own = map(emit.splat, rest[4:])
        last = emit.sub(emit.extract_value(amounts.shape, 1), INDEX(1))
        lowest = emit.variable(emit.splat(math.inf))
        with emit.loop(INDEX(0), count) as slot:
            whole = emit.address(amounts, emit.load(emit.address(tiles, slot)), last, 0)
            partial_total = _after_lowest(emit, totals, row, slot, LANES)
            total = emit.fadd(own, emit.read(emit.select(gaps, partial_total, whole)))
            sound = emit.and_(
                emit.fcmp_ordered(">", total, emit.splat(1e-25)),
                emit.fcmp_ordered("<", total, emit.splat(1e30)),
            )
            # NaN keeps the neuron a candidate without lowering the threshold.
            factor = emit.select(sound, emit.fdiv(emit.splat(1.0), total), emit.splat(math.nan))
            score = emit.read(_after_lowest(emit, scores, row, slot, LANES))
            lower, upper = (
                emit.fmul(emit.math("fmuladd", slope, score, end), factor) for end in (low, high)
            )
            emit.write(lower, _after_lowest(emit, ratios, row, slot, LANES))
            emit.store(emit.pick("<", upper, emit.load(lowest)), lowest)
        emit.write(emit.load(lowest), emit.address(ratios, row, 0))

    arrays = scores, totals, ratios, amounts, tiles
    return types.void(*arrays, int64, int64, boolean, *[float32] * 4), emitted(body)


@intrinsic
def lowest_lane(_: Any, scores: Any, row: Any, rank: Any) -> Any:
    """Return a score that at least `rank` (1 or 2) of a row's scored neurons do not exceed."""

    def body(emit: Emitter, scores: Any, row: Any, rank: Any) -> Any:
        lower = partial(emit.pick, "<")
        lanes = emit.read(emit.address(scores, row, 0))
        result = emit.variable(first := emit.spread(lower, lanes))
        with emit.case(rank, 2):
            # One lane is taken out, not all that tie, which would leave no bound among equals.
            ties = emit.bitcast(emit.fcmp_ordered("==", lanes, first), ir.IntType(LANES))
            taken = emit.bitcast(
                emit.and_(ties, emit.neg(ties)), ir.VectorType(ir.IntType(1), LANES)
            )
            others = emit.select(taken, emit.splat(math.inf), lanes)
            emit.store(emit.spread(lower, others), result)
        return emit.extract_element(emit.load(result), INDEX(0))

    return float32(scores, int64, int64), emitted(body)


@intrinsic
def not_above(_: Any, scores: Any, row: Any, word: Any, limit: Any) -> Any:
    """Return a bit for each score in one `word` of a row that is NaN or at most `limit`."""

    def body(emit: Emitter, scores: Any, row: Any, word: Any, limit: Any) -> Any:
        return _not_above(emit, scores, row, word, emit.splat(limit, WORD))

    return int64(scores, int64, int64, float32), emitted(body)


@intrinsic
def within_reach(
    _: Any,
    scores: Any,
    row: Any,
    word: Any,
    radii: Any,
    squared: Any,
    reach: Any,
    slope: Any,
    offset: Any,
) -> Any:
    """Like `not_above`, for the limits ``slope * (reach + radius) + offset``, or its square."""

    def body(
        emit: Emitter, scores: Any, row: Any, word: Any, radii: Any, squared: Any, *terms: Any
    ) -> Any:
        reach, slope, offset = (emit.splat(term, WORD) for term in terms)
        span = emit.fadd(reach, emit.read(emit.address(radii, emit.mul(word, INDEX(WORD))), WORD))
        span = emit.select(squared, emit.fmul(span, span), span)
        return _not_above(emit, scores, row, word, emit.math("fmuladd", span, slope, offset))

    return int64(scores, int64, int64, radii, boolean, float32, float32, float32), emitted(body)


def _not_above(emit: Emitter, scores: Any, row: Any, word: Any, limits: Any) -> Any:
    values = emit.read(_after_lowest(emit, scores, row, word, WORD), WORD)
    return emit.bitcast(emit.fcmp_unordered("<=", values, limits), INDEX)


@intrinsic
def lowest_bit(_: Any, bits: Any) -> Any:
    """Return the place of the lowest bit that is set."""
    return int64(int64), emitted(lambda emit, bits: emit.cttz(bits, ir.IntType(1)(0)))


@intrinsic
def count_bits(_: Any, bits: Any) -> Any:
    """Return the number of bits that are set."""
    return int64(int64), emitted(lambda emit, bits: emit.ctpop(bits))
