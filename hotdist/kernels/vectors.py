"""LLVM vector code that Numba does not find by itself. It compiles for any CPU.

`row_product` multiplies a sparse row with a panel. *Lanes* are a Numba type for sixteen floats
that are worked on together, one for each classifier. Kernels write `a * b + 1` on such values, and
a plain number on either side stands for itself in every lane.
"""

import operator
from collections.abc import Callable
from functools import reduce
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model, type_callable

from hotdist.kernels.compiling import intrinsic

MAX_LANES = 96  # twelve 256-bit registers; more would spill
LANES = 16  # one cache line of float32. More would share a row's visit, but skip fewer rows

_I32, _I64 = ir.IntType(32), ir.IntType(64)


def _broadcast(builder: Any, number: Any, width: int) -> Any:
    """Build a vector that has `number` in each of its lanes."""
    first = builder.insert_element(ir.VectorType(number.type, width)(None), number, _I32(0))
    return builder.shuffle_vector(first, first, ir.VectorType(_I32, width)(None))


def row_product(lanes: int, chains: int) -> Any:
    """Build `f(indices, values, start, stop, weights, base, stride, out, at)`, which sets

        out[at + l] = Σ_k values[k] · weights[base + indices[k] · stride + l]   for l < lanes

    in registers, at the precision of `weights`, which `out` must share. Narrow products use several
    `chains` of sums, to hide the latency of each add.
    """
    # LLVM turns a vector whose length is not a power of two into slow scalar code.
    width = min(lanes, 8)
    offsets = range(0, lanes, width)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector = ir.VectorType(context.get_data_type(signature.args[4].dtype), width)

        def data(position: int) -> Any:
            array = context.make_array(signature.args[position])
            return array(context, builder, args[position]).data

        def number(position: int) -> Any:
            return context.cast(builder, args[position], signature.args[position], types.int64)

        def vector_at(pointer: Any, offset: Any) -> Any:
            return builder.bitcast(builder.gep(pointer, [offset]), vector.as_pointer())

        indices, values, out = data(0), data(1), data(7)
        start, stop, stride = number(2), number(3), number(6)
        weights = builder.gep(data(4), [number(5)])
        sums = [
            [cgutils.alloca_once_value(builder, vector(None)) for _ in offsets]
            for _ in range(chains)
        ]

        def add_term(chain: list[Any], k: Any) -> None:
            feature = builder.zext(builder.load(builder.gep(indices, [k])), _I64)
            value = builder.load(builder.gep(values, [k]))
            value = context.cast(builder, value, signature.args[1].dtype, signature.args[4].dtype)
            spread = _broadcast(builder, value, width)
            row = builder.gep(weights, [builder.mul(feature, stride)])
            for offset, total in zip(offsets, chain, strict=True):
                part = builder.load(vector_at(row, _I64(offset)), align=4)
                term = builder.fmul(spread, part, flags=["contract"])
                builder.store(builder.fadd(builder.load(total), term, flags=["contract"]), total)

        tail = builder.sub(stop, builder.urem(builder.sub(stop, start), _I64(chains)))
        with cgutils.for_range_slice(builder, start, tail, _I64(chains)) as (k, _):
            for place, chain in enumerate(sums):
                add_term(chain, builder.add(k, _I64(place)))
        if chains > 1:
            with cgutils.for_range_slice(builder, tail, stop, _I64(1)) as (k, _):
                add_term(sums[0], k)
        for offset, *totals in zip(offsets, *sums, strict=True):
            result = reduce(builder.fadd, [builder.load(total) for total in totals])
            builder.store(result, vector_at(out, builder.add(number(8), _I64(offset))), align=4)
        return context.get_dummy_value()

    def typer(
        _: Any,
        indices: Any,
        values: Any,
        start: Any,
        stop: Any,
        weights: Any,
        base: Any,
        stride: Any,
        out: Any,
        at: Any,
    ) -> Any:
        return types.void(indices, values, start, stop, weights, base, stride, out, at), generate

    return intrinsic(typer)


@intrinsic
def prefetch(_: Any, array: Any, index: Any) -> Any:
    """Start loading the cache line of `array[index]`. An address out of bounds is harmless."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        data = context.make_array(array)(context, builder, args[0]).data
        byte_pointer = ir.IntType(8).as_pointer()
        kind = ir.FunctionType(ir.VoidType(), [byte_pointer, _I32, _I32, _I32])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        address = builder.bitcast(builder.gep(data, [args[1]]), byte_pointer)
        read, keep, is_data = _I32(0), _I32(3), _I32(1)
        builder.call(function, [address, read, keep, is_data])
        return context.get_dummy_value()

    return types.void(array, types.int64), generate


class _Lanes(types.Type):
    def __init__(self, dtype: types.Type) -> None:
        self.dtype = dtype
        super().__init__(f"Lanes({dtype})")


@register_model(_Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: _Lanes) -> None:
        element = manager.lookup(kind.dtype).get_value_type()
        super().__init__(manager, kind, ir.VectorType(element, LANES))


def _as_lanes(context: Any, builder: Any, value: Any, given: Any, wanted: _Lanes) -> Any:
    if not isinstance(given, _Lanes):
        return _broadcast(builder, context.cast(builder, value, given, wanted.dtype), LANES)
    if given == wanted:
        return value
    convert = builder.fpext if wanted.dtype == types.float64 else builder.fptrunc
    return convert(value, context.get_value_type(wanted))


def _address(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    """Point to the `args[1]`th run of sixteen in the array `args[0]`."""
    array = signature.args[0]
    data = context.make_array(array)(context, builder, args[0]).data
    lanes = builder.bitcast(data, context.get_value_type(_Lanes(array.dtype)).as_pointer())
    return builder.gep(lanes, [context.cast(builder, args[1], signature.args[1], types.int64)])


@intrinsic
def load(_: Any, array: Any, row: Any) -> Any:
    """Read `array[row]` of a C-contiguous array with sixteen columns."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_address(context, builder, signature, args), align=4)

    return _Lanes(array.dtype)(array, row), generate


@intrinsic
def store(_: Any, array: Any, row: Any, value: Any) -> Any:
    """Write `array[row]`, rounded to the array's type."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        lanes = _as_lanes(context, builder, args[2], value, _Lanes(array.dtype))
        builder.store(lanes, _address(context, builder, signature, args), align=4)
        return context.get_dummy_value()

    return types.void(array, row, value), generate


def _conversion(dtype: types.Type) -> Any:
    def typer(_: Any, value: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            return _as_lanes(context, builder, args[0], value, _Lanes(dtype))

        return _Lanes(dtype)(value), generate

    return intrinsic(typer)


singles, doubles = _conversion(types.float32), _conversion(types.float64)


@intrinsic
def from_bits(_: Any, bits: Any) -> Any:
    """Give lane l the value of bit l."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        integers, floats = ir.VectorType(_I32, LANES), ir.VectorType(ir.FloatType(), LANES)
        spread = _broadcast(builder, context.cast(builder, args[0], bits, types.uint32), LANES)
        kept = builder.and_(spread, integers([1 << lane for lane in range(LANES)]))
        is_set = builder.icmp_unsigned("!=", kept, integers(None))
        return builder.select(is_set, floats([1.0] * LANES), floats(None))

    return _Lanes(types.float32)(bits), generate


@intrinsic
def nonzero_bits(_: Any, lanes: Any) -> Any:
    """Set bit l where lane l is not zero."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        is_set = builder.fcmp_unordered("!=", args[0], args[0].type(None))
        return builder.zext(builder.bitcast(is_set, ir.IntType(LANES)), ir.IntType(64))

    return types.int64(lanes), generate


@intrinsic
def where_positive(_: Any, test: Any, value: Any) -> Any:
    """Keep `value` in the lanes where `test` is above zero, and give the others 0."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        zeros = args[0].type(None)
        kept = _as_lanes(context, builder, args[1], value, test)
        return builder.select(builder.fcmp_ordered(">", args[0], zeros), kept, zeros)

    return test(test, value), generate


@intrinsic
def total(_: Any, lanes: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        result = builder.extract_element(args[0], _I32(0))
        for lane in range(1, LANES):
            result = builder.fadd(result, builder.extract_element(args[0], _I32(lane)))
        return result

    return lanes.dtype(lanes), generate


def _define(operation: Callable[[Any, Any], Any], instruction: str) -> None:
    """Define an operator, whose result has the precision of its first operand that is lanes."""

    def typer(left: Any, right: Any) -> Any:
        return next((each for each in (left, right) if isinstance(each, _Lanes)), None)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        operands = (
            _as_lanes(context, builder, value, given, signature.return_type)
            for value, given in zip(args, signature.args, strict=True)
        )
        return getattr(builder, instruction)(*operands, flags=["contract"])

    type_callable(operation)(lambda _: typer)
    for pair in (_Lanes, _Lanes), (_Lanes, types.Number), (types.Number, _Lanes):
        lower_builtin(operation, *pair)(generate)


_define(operator.add, "fadd")
_define(operator.iadd, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")
