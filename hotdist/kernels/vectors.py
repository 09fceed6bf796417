"""LLVM vector code that Numba does not find by itself. It compiles for any CPU."""

from functools import reduce
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from hotdist.kernels.compiling import intrinsic

MAX_LANES = 96  # twelve 256-bit registers; more would spill

_I32, _I64 = ir.IntType(32), ir.IntType(64)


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
            return context.make_array(signature.args[position])(
                context, builder, args[position]
            ).data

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
            first = builder.insert_element(vector(None), value, _I32(0))
            spread = builder.shuffle_vector(first, first, ir.VectorType(_I32, width)(None))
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
