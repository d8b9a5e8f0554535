"""Shorthand for writing Numba intrinsics in LLVM's portable vector types."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

LANES = 16

SINGLE, DOUBLE, INDEX = ir.FloatType(), ir.DoubleType(), ir.IntType(64)
_LANE = ir.IntType(32)


def emitted(body: Callable[..., Any]) -> Callable[..., Any]:
    """Turn ``body(emit, *arguments)`` into the code generator of an intrinsic."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        def convert(kind: Any, value: Any) -> Any:
            if isinstance(kind, types.Array):
                return context.make_array(kind)(context, builder, value)
            return value

        return body(Emitter(builder), *map(convert, signature.args, arguments))

    return generate


class Emitter:
    """An LLVM builder, with the few compound instructions that the search needs."""

    def __init__(self, builder: Any) -> None:
        self.builder = builder

    def __getattr__(self, name: str) -> Any:
        return getattr(self.builder, name)

    def address(self, array: Any, first: Any, *index: Any) -> Any:
        """Return the address of ``array[first, *index]``, for a C-contiguous array."""
        offset = INDEX(first) if isinstance(first, int) else first
        for axis, step in enumerate(index, 1):
            offset = self.mul(offset, self.extract_value(array.shape, axis))
            offset = self.add(offset, INDEX(step) if isinstance(step, int) else step)
        return self.gep(array.data, [offset])

    def read(self, address: Any, lanes: int = LANES, mask: Any = None) -> Any:
        """Load a vector. Lanes outside `mask` are not touched, and read as 0."""
        kind = ir.VectorType(address.type.pointee, lanes)
        pointer = self.bitcast(address, kind.as_pointer())
        if mask is None:
            return self.load(pointer, align=1)
        name = f"masked.load.{_suffix(kind)}.p0"
        return self.builtin(name, kind, [pointer, _LANE(1), mask, kind(None)])

    def read_doubles(self, rows: Any, i: Any, j: Any, live: Any) -> Any:
        """Load the `live` lanes of ``rows[i, j:]`` in float64, whichever precision they have."""
        values, doubles = (
            self.read(self.address(rows, i, j), mask=live),
            ir.VectorType(DOUBLE, LANES),
        )
        return values if values.type == doubles else self.fpext(values, doubles)

    def transposed(self, vectors: list[Any]) -> list[Any]:
        """Return `LANES` vectors with their lanes and their order exchanged."""
        half, kind = LANES // 2, ir.VectorType(_LANE, LANES)
        zipped = [
            kind([start + lane // 2 + lane % 2 * LANES for lane in range(LANES)])
            for start in (0, half)
        ]
        for _ in range(LANES.bit_length() - 1):
            pairs = zip(vectors[:half], vectors[half:], strict=True)
            vectors = [self.shuffle_vector(a, b, order) for a, b in pairs for order in zipped]
        return vectors

    def write(self, vector: Any, address: Any) -> None:
        """Store a vector."""
        self.store(vector, self.bitcast(address, vector.type.as_pointer()), align=1)

    def splat(self, value: Any, lanes: int = LANES) -> Any:
        """Return `value` in every lane; a Python float counts as single precision."""
        value = SINGLE(value) if isinstance(value, float) else value
        empty = ir.VectorType(value.type, lanes)(ir.Undefined)
        first = self.insert_element(empty, value, INDEX(0))
        return self.shuffle_vector(first, empty, ir.VectorType(_LANE, lanes)(None))

    def math(self, name: str, *vectors: Any) -> Any:
        """Apply one of LLVM's lane-wise functions."""
        return self.builtin(f"{name}.{_suffix(vectors[0].type)}", vectors[0].type, vectors)

    def pick(self, comparison: str, first: Any, second: Any) -> Any:
        """Return `first` where it compares so to `second`; where either is NaN, `second`."""
        return self.select(self.fcmp_ordered(comparison, first, second), first, second)

    def spread(self, combine: Callable[[Any, Any], Any], vector: Any) -> Any:
        """Combine all lanes, and return the result in every lane."""
        for bit in reversed(range(LANES.bit_length() - 1)):
            order = ir.VectorType(_LANE, LANES)([lane ^ (1 << bit) for lane in range(LANES)])
            vector = combine(self.shuffle_vector(vector, vector, order), vector)
        return vector

    def total(self, combine: Callable[[Any, Any], Any], vector: Any) -> Any:
        """Combine all lanes into one number."""
        return self.extract_element(self.spread(combine, vector), INDEX(0))

    def variable(self, value: Any) -> Any:
        """Return a place that holds `value`; LLVM keeps it in a register."""
        return cgutils.alloca_once_value(self.builder, value)

    @contextmanager
    def case(self, value: Any, wanted: int) -> Iterator[None]:
        """Emit code that runs only if `value` is `wanted`."""
        with self.if_then(self.icmp_signed("==", value, INDEX(wanted))):
            yield

    @contextmanager
    def loop(self, start: Any, stop: Any, step: int = 1) -> Iterator[Any]:
        """Emit a loop, and yield its counter."""
        with cgutils.for_range_slice(self.builder, start, stop, INDEX(step)) as (counter, _):
            yield counter

    @contextmanager
    def vectors(self, count: Any) -> Iterator[tuple[Any, Any]]:
        """Emit a loop over `count` items a vector at a time; yield its counter and live lanes."""
        with self.loop(INDEX(0), count, LANES) as first:
            left = self.splat(self.trunc(self.sub(count, first), _LANE))
            yield first, self.icmp_signed("<", left.type(list(range(LANES))), left)

    def builtin(self, name: str, result: Any, arguments: Any) -> Any:
        """Call one of LLVM's own functions."""
        kind = ir.FunctionType(result, [argument.type for argument in arguments])
        return self.call(
            cgutils.get_or_insert_function(self.module, kind, f"llvm.{name}"), arguments
        )


def _suffix(kind: Any) -> str:
    return f"v{kind.count}{kind.element.intrinsic_name}"
