"""A Numba value that holds one float32 for each pixel of a tile.

Arithmetic on it is LLVM vector arithmetic, so kernels use the SIMD units of any processor and do
not depend on what the auto-vectoriser can prove. Plain numbers broadcast.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model, type_callable

TILE_PX = 8
LANES = TILE_PX * TILE_PX

# An intrinsic's first parameter is Numba's typing context, which callers do not pass.
intrinsic: Callable[[Callable], Callable] = extending.intrinsic

_FLOATS = ir.VectorType(ir.FloatType(), LANES)
_FLAGS = ir.VectorType(ir.IntType(1), LANES)
_INDEX = ir.IntType(32)


class _Vector(types.Type):
    """Numba's name for an LLVM vector."""


_floats, _flags = _Vector("tile_floats"), _Vector("tile_flags")


@register_model(_Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: _Vector) -> None:
        super().__init__(manager, kind, _FLOATS if kind == _floats else _FLAGS)


def _pick(builder: Any, vector: Any, lanes: Any) -> Any:
    order = ir.Constant(ir.VectorType(_INDEX, len(lanes)), list(lanes))
    return builder.shuffle_vector(vector, vector, order)


def _vectors(context: Any, builder: Any, signature: Any, values: Any) -> list[Any]:
    vectors = []
    for kind, value in zip(signature.args, values, strict=True):
        if not isinstance(kind, _Vector):
            number = context.cast(builder, value, kind, types.float32)
            first = builder.insert_element(_FLOATS(None), number, _INDEX(0))
            value = _pick(builder, first, [0] * LANES)
        vectors.append(value)
    return vectors


def _define(operation: Callable, result: _Vector, emit: Callable) -> None:
    @type_callable(operation)
    def infer(_: Any) -> Callable:
        return lambda a, b: result if isinstance(a, _Vector) or isinstance(b, _Vector) else None

    @lower_builtin(operation, _Vector, _Vector)
    @lower_builtin(operation, _Vector, types.Number)
    @lower_builtin(operation, types.Number, _Vector)
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return emit(builder, *_vectors(context, builder, signature, values))


_FUSE = ("contract",)
_define(operator.add, _floats, lambda builder, a, b: builder.fadd(a, b, flags=_FUSE))
_define(operator.sub, _floats, lambda builder, a, b: builder.fsub(a, b, flags=_FUSE))
_define(operator.mul, _floats, lambda builder, a, b: builder.fmul(a, b, flags=_FUSE))
_define(operator.truediv, _floats, lambda builder, a, b: builder.fdiv(a, b))
_define(operator.lt, _flags, lambda builder, a, b: builder.fcmp_ordered("<", a, b))
_define(operator.gt, _flags, lambda builder, a, b: builder.fcmp_ordered(">", a, b))
_define(operator.and_, _flags, lambda builder, a, b: builder.and_(a, b))


@intrinsic
def spread(_: Any, number: Any) -> Any:
    """The same number in every lane."""
    return _floats(number), lambda *call: _vectors(*call)[0]


@intrinsic
def where(_: Any, flags: Any, chosen: Any, otherwise: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.select(*_vectors(context, builder, signature, values))

    return _floats(flags, chosen, otherwise), lower


@intrinsic
def any_lane(_: Any, flags: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        bits = builder.bitcast(values[0], ir.IntType(LANES))
        return builder.icmp_unsigned("!=", bits, bits.type(0))

    return types.boolean(flags), lower


@intrinsic
def total(_: Any, floats: Any) -> Any:
    """The sum over the lanes, always in the same order."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vector = values[0]
        while (half := vector.type.count // 2) > 0:
            low, high = range(half), range(half, 2 * half)
            vector = builder.fadd(_pick(builder, vector, low), _pick(builder, vector, high))
        return builder.extract_element(vector, _INDEX(0))

    return types.float32(floats), lower


def _row_pointer(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    array = context.make_array(signature.args[0])(context, builder, values[0])
    row = context.cast(builder, values[1], signature.args[1], types.intp)
    first = cgutils.pointer_add(builder, array.data, builder.mul(row, row.type(4 * LANES)))
    return builder.bitcast(first, _FLOATS.as_pointer())


@intrinsic
def load(_: Any, array: Any, row: Any) -> Any:
    """One row of a contiguous float32 array [rows, LANES]."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_row_pointer(context, builder, signature, values), align=4)

    return _floats(array, row), lower


@intrinsic
def store(_: Any, array: Any, row: Any, floats: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        builder.store(values[2], _row_pointer(context, builder, signature, values), align=4)
        return context.get_dummy_value()

    return types.none(array, row, floats), lower
