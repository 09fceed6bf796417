"""A Numba type for sixteen floats that are worked on together, one lane for each classifier.

Kernels write `a * b + 1` on such values, and get LLVM vector code for whatever CPU they run on.
A plain number on either side stands for itself in every lane.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import lower_builtin, models, register_model, type_callable

from hotdist.kernels.compiling import intrinsic

LANES = 16  # one cache line of float32. More would share a row's visit, but skip fewer rows

_I32 = ir.IntType(32)


class _Lanes(types.Type):
    def __init__(self, dtype: types.Type) -> None:
        self.dtype = dtype
        super().__init__(f"Lanes({dtype})")


@register_model(_Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: _Lanes) -> None:
        element = manager.lookup(kind.dtype).get_value_type()
        super().__init__(manager, kind, ir.VectorType(element, LANES))


def _spread(builder: Any, number: Any) -> Any:
    first = builder.insert_element(ir.VectorType(number.type, LANES)(None), number, _I32(0))
    return builder.shuffle_vector(first, first, ir.VectorType(_I32, LANES)(None))


def _as_lanes(context: Any, builder: Any, value: Any, given: Any, wanted: _Lanes) -> Any:
    if not isinstance(given, _Lanes):
        return _spread(builder, context.cast(builder, value, given, wanted.dtype))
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
        spread = _spread(builder, context.cast(builder, args[0], bits, types.uint32))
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
    """The result has the precision of the first operand that is lanes."""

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
