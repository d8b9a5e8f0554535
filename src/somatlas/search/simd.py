"""Vector operations for the compiled search, which Numba does not find by itself.

They are written in LLVM's portable vector types, so they compile for any CPU. A *tile* is the
prototypes of `LANES` neurons, laid out so that one feature of all of them fills a vector.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from typing import Any

from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

LANES = 16
WORD = 64  # scores compared in one `not_above`
# A block of ROWS x TILES sums must fit in the registers.
ROWS, TILES = (8, 2) if binding.get_host_cpu_features().get("avx512f") else (4, 1)

# Ways to score. PRODUCT is |w|^2 / 2 - x.w, half the work of SQUARE but less accurate and without
# gaps. ANGLE is -x.w / |w|, with |w| taken over the features that the row has.
PRODUCT, SQUARE, ABSOLUTE, LARGEST, ANGLE = range(5)

_FLOAT = ir.FloatType()
_VECTOR = ir.VectorType(_FLOAT, LANES)
_INDEX = ir.IntType(64)


@cache
def _blank_vectors(lanes: int) -> tuple[Any, Any]:
    return ir.VectorType(_FLOAT, lanes)(ir.Undefined), ir.VectorType(ir.IntType(32), lanes)(None)


class _Emitter:
    """Shorthand for the few instructions that the intrinsics need."""

    def __init__(self, context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        self.builder = builder
        self.arguments = [
            context.make_array(kind)(context, builder, value)
            if isinstance(kind, types.Array)
            else context.cast(builder, value, kind, types.int64)
            if isinstance(kind, types.Integer)
            else context.cast(builder, value, kind, types.float32)
            for kind, value in zip(signature.args, arguments, strict=True)
        ]

    def address(self, array: Any, *index: Any) -> Any:
        """Return the address of ``array[index]``, for a C-contiguous array."""
        offset = index[0] if not isinstance(index[0], int) else _INDEX(index[0])
        for axis, step in enumerate(index[1:], 1):
            offset = self.builder.mul(offset, self.builder.extract_value(array.shape, axis))
            if not isinstance(step, int) or step:
                offset = self.builder.add(offset, _INDEX(step) if isinstance(step, int) else step)
        return self.builder.gep(array.data, [offset])

    def slot(self, scores: Any, row: Any, slot: Any) -> Any:
        """Return the address of one vector of a row's scores; slot -1 holds their minima."""
        slot = _INDEX(slot) if isinstance(slot, int) else slot
        lane = self.builder.mul(self.builder.add(slot, _INDEX(1)), _INDEX(LANES))
        return self.address(scores, row, lane)

    def load(self, address: Any, kind: Any = _VECTOR) -> Any:
        return self.builder.load(self.builder.bitcast(address, kind.as_pointer()), align=4)

    def store(self, value: Any, address: Any) -> None:
        self.builder.store(value, self.builder.bitcast(address, _VECTOR.as_pointer()), align=4)

    def splat(self, value: Any, lanes: int = LANES) -> Any:
        empty, zeros = _blank_vectors(lanes)
        value = _FLOAT(value) if isinstance(value, float) else value
        first = self.builder.insert_element(empty, value, _INDEX(0))
        return self.builder.shuffle_vector(first, empty, zeros)

    def call(self, name: str, *vectors: Any) -> Any:
        kind = ir.FunctionType(_VECTOR, [_VECTOR] * len(vectors))
        name = f"llvm.{name}.v{LANES}f32"
        function = cgutils.get_or_insert_function(self.builder.module, kind, name)
        return self.builder.call(function, vectors)

    def pick(self, comparison: str, first: Any, second: Any) -> Any:
        """Return `first` where it compares so to `second`; where it is NaN, `second`."""
        wins = self.builder.fcmp_ordered(comparison, first, second)
        return self.builder.select(wins, first, second)

    def least(self, vector: Any) -> Any:
        """Return the lowest lane in every lane."""
        for bit in range(LANES.bit_length() - 1):
            order = ir.VectorType(ir.IntType(32), LANES)([i ^ (1 << bit) for i in range(LANES)])
            vector = self.pick("<", self.builder.shuffle_vector(vector, vector, order), vector)
        return vector

    def accumulate(self, way: int, sums: Sequence[Any], x: Any, keep: Any, w: Any) -> list[Any]:
        """Add one feature's term; `keep` is -1 where the row has the feature, else 0."""
        if way == PRODUCT:
            return [self.call("fmuladd", self.builder.fneg(x), w, sums[0])]
        if way == ANGLE:
            squares = self.call("fmuladd", keep, self.builder.fmul(w, w), sums[1])
            return [self.call("fmuladd", self.builder.fneg(x), w, sums[0]), squares]
        difference = self.call("fmuladd", keep, w, x)
        if way == SQUARE:
            return [self.call("fmuladd", difference, difference, sums[0])]
        size = self.call("fabs", difference)
        if way == ABSOLUTE:
            return [self.builder.fadd(size, sums[0])]
        return [self.pick(">", sums[0], size)]

    def conclude(self, way: int, sums: Sequence[Any]) -> Any:
        if way != ANGLE:
            return sums[0]
        squares = self.builder.fneg(sums[1])
        score = self.builder.fdiv(sums[0], self.call("sqrt", squares))
        # Lost to underflow: NaN keeps the neuron a candidate without lowering the threshold.
        sound = self.builder.fcmp_ordered(">", squares, self.splat(1e-30))
        return self.builder.select(sound, score, self.splat(float("nan")))


@intrinsic
def score_tiles(
    _: Any, way: Any, group: Any, table: Any, tiles: Any, start: Any, stop: Any, scores: Any
) -> Any:
    """Score ``tiles[start:stop]`` against a group of rows, `TILES` of them at a time.

    ``group[0, row]`` holds a row's features and ``group[1, row]`` its `keep` flags.
    ``table[tile]`` holds a vector for each feature, then the start values for PRODUCT and for
    the other ways. ``scores[row]`` begins with a vector that keeps the lowest score in each
    lane, started afresh when `start` is 0. A vector for each slot of `tiles` follows.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        emit = _Emitter(context, builder, signature, arguments)
        builder.function.attributes.add("noinline")
        way, _, _, _, start, stop, scores = emit.arguments
        with builder.if_then(builder.icmp_signed("==", start, _INDEX(0))):
            for row in range(ROWS):
                emit.store(emit.splat(float("inf")), emit.slot(scores, row, -1))
        for case in (PRODUCT, SQUARE, ABSOLUTE, LARGEST, ANGLE):
            with (
                builder.if_then(builder.icmp_signed("==", way, _INDEX(case))),
                cgutils.for_range_slice(builder, start, stop, _INDEX(TILES)) as (slot, _),
            ):
                _score_block(emit, case, slot)

    return types.void(way, group, table, tiles, start, stop, scores), generate


def _score_block(emit: _Emitter, way: int, first_slot: Any) -> None:
    """Emit the loop over features for ROWS x TILES sums that stay in registers."""
    builder = emit.builder
    _, group, table, tiles, _, _, scores = emit.arguments
    n_features = builder.extract_value(group.shape, 2)
    slots = [builder.add(first_slot, _INDEX(i)) for i in range(TILES)]
    chosen = [builder.load(emit.address(tiles, slot)) for slot in slots]
    start_row = builder.add(n_features, _INDEX(int(way != PRODUCT)))
    starts = [emit.load(emit.address(table, tile, start_row, 0)) for tile in chosen]
    extra = [emit.splat(0.0)] if way == ANGLE else []
    cells = [
        [[cgutils.alloca_once_value(builder, v) for v in (start, *extra)] for start in starts]
        for _ in range(ROWS)
    ]
    with cgutils.for_range(builder, n_features) as loop:
        features = [emit.load(emit.address(table, tile, loop.index, 0)) for tile in chosen]
        for row in range(ROWS):
            x, keep = (
                emit.splat(builder.load(emit.address(group, part, row, loop.index)))
                for part in range(2)
            )
            for cell, w in zip(cells[row], features, strict=True):
                sums = emit.accumulate(way, [builder.load(c) for c in cell], x, keep, w)
                for value, place in zip(sums, cell, strict=True):
                    builder.store(value, place)
    for row in range(ROWS):
        lowest = emit.load(emit.slot(scores, row, -1))
        for cell, slot in zip(cells[row], slots, strict=True):
            score = emit.conclude(way, [builder.load(c) for c in cell])
            emit.store(score, emit.slot(scores, row, slot))
            lowest = emit.pick("<", score, lowest)
        emit.store(lowest, emit.slot(scores, row, -1))


@intrinsic
def lowest_lane(_: Any, scores: Any, row: Any, rank: Any) -> Any:
    """Return a score that at least `rank` (1 or 2) of a row's scored neurons do not exceed."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        emit = _Emitter(context, builder, signature, arguments)
        scores, row, rank = emit.arguments
        lanes = emit.load(emit.slot(scores, row, -1))
        first = emit.least(lanes)
        is_first = builder.fcmp_ordered("==", lanes, first)
        second = emit.least(builder.select(is_first, emit.splat(float("inf")), lanes))
        chosen = builder.select(builder.icmp_signed("==", rank, _INDEX(1)), first, second)
        return builder.extract_element(chosen, ir.IntType(32)(0))

    return types.float32(scores, row, rank), generate


@intrinsic
def not_above(_: Any, scores: Any, row: Any, word: Any, limit: Any) -> Any:
    """Return a bit for each score in one `word` of a row that is NaN or at most `limit`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        emit = _Emitter(context, builder, signature, arguments)
        scores, row, word, limit = emit.arguments
        slot = builder.mul(word, _INDEX(WORD // LANES))
        values = emit.load(emit.slot(scores, row, slot), ir.VectorType(_FLOAT, WORD))
        passes = builder.fcmp_unordered("<=", values, emit.splat(limit, WORD))
        return builder.bitcast(passes, _INDEX)

    return types.int64(scores, row, word, limit), generate


@intrinsic
def lowest_bit(_: Any, bits: Any) -> Any:
    """Return the place of the lowest bit that is set."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.cttz(arguments[0], ir.IntType(1)(0))

    return types.int64(types.int64), generate
