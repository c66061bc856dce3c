"""A numba type for eight float32 values that move through the processor together.

LLVM vectorises only loops that it can prove long and free of aliasing, and a splat's rows are neither. With this type
the kernels say what goes side by side (eight pixels, or eight Gaussians) and still read as scalar formulas. LLVM maps
it to AVX, SSE or NEON. Numbers broadcast; comparisons give masks for `&` and `where`. Nothing here checks bounds.

The functions exist only inside compiled code. Numba's cache does not notice edits to this file.
"""

import operator
from collections.abc import Callable
from typing import Any, TypeAlias

import numba
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

WIDTH = 8

Lanes: TypeAlias = Any
"""What annotations call the type, which Python itself never sees."""

_OPTIONS: dict[str, Any] = {"fastmath": {"contract"}, "error_model": "numpy"}
_UNWRAPPED: dict[str, Any] = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}
inlined: Any = numba.njit(forceinline=True, **_UNWRAPPED, **_OPTIONS)
"""For the helpers of kernels."""
kernel = numba.njit(cache=True, nogil=True, **_OPTIONS)
parallel_kernel = numba.njit(cache=True, nogil=True, parallel=True, **_OPTIONS)
_intrinsic: Any = intrinsic  # numba's annotations count the typing context as an argument.

_INT = ir.IntType(32)
_FLOATS, _INTS = ir.VectorType(ir.FloatType(), WIDTH), ir.VectorType(_INT, WIDTH)
_FLAGS = ("contract", "nsz")


class _Vector(types.Type):
    def __init__(self, element: str) -> None:
        super().__init__(f"{element}x{WIDTH}")


_LANES, _MASK = _Vector("float32"), _Vector("bool")


@register_model(_Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: _Vector) -> None:
        super().__init__(manager, kind, _FLOATS if kind == _LANES else ir.VectorType(ir.IntType(1), WIDTH))


def _broadcast(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> list[ir.Value]:
    def widen(value: ir.Value, kind: types.Type) -> ir.Value:
        if isinstance(kind, _Vector):
            return value
        first = builder.insert_element(_FLOATS(None), context.cast(builder, value, kind, types.float32), _INT(0))
        return builder.shuffle_vector(first, first, _INTS(None))

    return [widen(value, kind) for value, kind in zip(values, signature.args, strict=True)]


def _call(builder: ir.IRBuilder, name: str, *values: ir.Value, result: ir.Type = _FLOATS, flags: Any = ()) -> ir.Value:
    kind = ir.FunctionType(result, [value.type for value in values])
    function = cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}.v{WIDTH}f32")
    return builder.call(function, values, fastmath=flags)


def _define_operator(function: Any, emit: Callable[..., ir.Value], result: _Vector = _LANES) -> None:
    @type_callable(function)
    def _infer(context: Any) -> Any:
        return lambda a, b: result if isinstance(a, _Vector) or isinstance(b, _Vector) else None

    def lower(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> ir.Value:
        return emit(builder, *_broadcast(context, builder, signature, values))

    for operands in (_Vector, _Vector), (_Vector, types.Number), (types.Number, _Vector):
        lower_builtin(function, *operands)(lower)


for _function in operator.add, operator.iadd:
    _define_operator(_function, lambda builder, a, b: builder.fadd(a, b, flags=_FLAGS))
for _function in operator.sub, operator.isub:
    _define_operator(_function, lambda builder, a, b: builder.fsub(a, b, flags=_FLAGS))
_define_operator(operator.mul, lambda builder, a, b: builder.fmul(a, b, flags=_FLAGS))
_define_operator(operator.truediv, lambda builder, a, b: builder.fdiv(a, b))
_define_operator(operator.lt, lambda builder, a, b: builder.fcmp_ordered("<", a, b), _MASK)
_define_operator(operator.gt, lambda builder, a, b: builder.fcmp_ordered(">", a, b), _MASK)
_define_operator(operator.and_, lambda builder, a, b: builder.and_(a, b), _MASK)


def _unary(emit: Callable[[ir.IRBuilder, ir.Value], ir.Value], result: types.Type = _LANES) -> Any:
    @_intrinsic
    def function(typing: Any, x: Any) -> Any:
        return result(x), lambda context, builder, *call: emit(builder, *_broadcast(context, builder, *call))

    return function


def _emit_exp2(builder: ir.IRBuilder, x: ir.Value) -> ir.Value:
    whole = _call(builder, "floor", x)
    fraction = builder.fsub(x, whole)
    series = _FLOATS(0.013426684)
    for coefficient in 0.052242474, 0.24128021, 0.69304484, 1.0:
        series = _call(builder, "fmuladd", series, fraction, _FLOATS(coefficient))
    exponent = builder.shl(builder.fptosi(whole, _INTS), _INTS(23))
    return builder.bitcast(builder.add(builder.bitcast(series, _INTS), exponent), _FLOATS)


def _emit_total(builder: ir.IRBuilder, x: ir.Value) -> ir.Value:
    zero = ir.FloatType()(-0.0)
    return _call(builder, "vector.reduce.fadd", zero, x, result=zero.type, flags=("reassoc",))


full = _unary(lambda builder, x: x)
"""A number in every lane."""
count_from = _unary(lambda builder, x: builder.fadd(x, _FLOATS([float(lane) for lane in range(WIDTH)])))
"""x, x + 1, x + 2, …"""
absolute = _unary(lambda builder, x: _call(builder, "fabs", x))
sqrt = _unary(lambda builder, x: _call(builder, "sqrt", x))
log2 = _unary(lambda builder, x: _call(builder, "log2", x))
exp2 = _unary(_emit_exp2)
"""2ˣ to five digits, for |x| < 126. Anything else gives a value that only `where` may discard."""
total = _unary(_emit_total, types.float32)
"""The sum over the lanes."""


@_intrinsic
def where(typing: Any, mask: Any, chosen: Any, otherwise: Any) -> Any:
    def emit(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> ir.Value:
        return builder.select(*_broadcast(context, builder, signature, values))

    return _LANES(mask, chosen, otherwise), emit


def _elements(context: Any, builder: ir.IRBuilder, kind: types.Array, array: ir.Value) -> Any:
    if kind.dtype != types.float32 or kind.layout != "C":
        raise TypeError(f"Lanes live in contiguous float32 arrays, not in {kind}.")
    return context.make_array(kind)(context, builder, array)


@_intrinsic
def load(typing: Any, array: Any, start: Any) -> Any:
    """`array.flat[start : start + WIDTH]`"""

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> ir.Value:
        first = builder.gep(_elements(context, builder, array, values[0]).data, [values[1]])
        return builder.load(builder.bitcast(first, _FLOATS.as_pointer()), align=4)

    return _LANES(array, types.intp), emit


@_intrinsic
def store(typing: Any, array: Any, start: Any, lanes: Any) -> Any:
    """`array.flat[start : start + WIDTH] = lanes`"""

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> None:
        first = builder.gep(_elements(context, builder, array, values[0]).data, [values[1]])
        builder.store(values[2], builder.bitcast(first, _FLOATS.as_pointer()), align=4)

    return types.void(array, types.intp, _LANES), emit


def _column(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> list[ir.Value]:
    """A pointer for each lane. Lanes past the table's end repeat its last row, so no loop needs a tail."""
    table, first, column = _elements(context, builder, signature.args[0], values[0]), values[1], values[2]
    height, width = cgutils.unpack_tuple(builder, table.shape)
    last = builder.sub(height, height.type(1))
    rows = [builder.add(first, first.type(lane)) for lane in range(WIDTH)]
    rows = [builder.select(builder.icmp_signed("<", row, last), row, last) for row in rows]
    return [builder.gep(builder.gep(table.data, [builder.mul(row, width)]), [column]) for row in rows]


@_intrinsic
def gather(typing: Any, table: Any, row: Any, column: Any) -> Any:
    """`table[row : row + WIDTH, column]`"""

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> ir.Value:
        lanes = _FLOATS(None)
        for lane, pointer in enumerate(_column(context, builder, signature, values)):
            lanes = builder.insert_element(lanes, builder.load(pointer), _INT(lane))
        return lanes

    return _LANES(table, types.intp, types.intp), emit


@_intrinsic
def scatter(typing: Any, table: Any, row: Any, column: Any, lanes: Any) -> Any:
    """`table[row : row + WIDTH, column] = lanes`"""

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> None:
        for lane, pointer in enumerate(_column(context, builder, signature, values)):
            builder.store(builder.extract_element(values[3], _INT(lane)), pointer)

    return types.void(table, types.intp, types.intp, _LANES), emit


@inlined
def clamp(x: Lanes, low: Lanes, high: Lanes) -> Lanes:
    return where(x > low, where(x < high, x, high), low)
