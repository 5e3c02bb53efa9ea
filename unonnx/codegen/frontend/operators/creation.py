"""Operators that make a tensor out of nothing but sizes."""

from collections.abc import Sequence

from onnx import TensorProto

from unonnx.codegen.frontend.registry import Translations
from unonnx.codegen.frontend.tensors import dtype_of
from unonnx.codegen.ir import dims, ops
from unonnx.codegen.ir.builder import host_array
from unonnx.codegen.ir.dims import Dim
from unonnx.codegen.ir.dtypes import FLOAT32, FLOAT64, FLOATS, HALVES, INT64
from unonnx.codegen.ir.graph import Invalid, Unsupported, Value

operator = Translations()


@operator("Constant")
def constant(
    *,
    value: Value | None = None,
    sparse_value: Value | None = None,
    value_float: float | None = None,
    value_floats: Sequence[float] | None = None,
    value_int: int | None = None,
    value_ints: Sequence[int] | None = None,
) -> Value:
    if stored := value or sparse_value:
        return stored
    for numbers in (value_float, value_floats):
        if numbers is not None:
            return ops.constant(numbers, FLOAT32)
    return ops.constant(value_ints if value_int is None else value_int, INT64)


@operator("ConstantOfShape")
def constant_of_shape(shape: Value, *, value: Value | None = None) -> Value:
    fill = value or ops.constant(0, FLOAT32)
    assert fill.constant
    return ops.full(ops.read_ints(shape, 0, dims.MAX_SIZE), fill.constant.load().item(), fill.dtype)


def _count_of_floats(start: Value, limit: Value, delta: Value) -> Dim:
    """In a narrow type, a quotient just above a whole number would lose the last element."""
    is_exact = start.scalar == 0 and delta.scalar == 1
    start, limit, delta = (x if is_exact else ops.cast(x, FLOAT64) for x in (start, limit, delta))
    return ops.read_int(ops.cast(ops.unary("ceil", (limit - start) / delta), INT64))


@operator("Range")
def arange(start: Value, limit: Value, delta: Value, *, stash_type: int = 1) -> Value:
    dtype = start.dtype
    if delta.scalar == 0:
        raise Invalid("its step is zero")
    if delta.scalar == 1 and dtype not in FLOATS:
        first = ops.read_int(start) if host_array(start) is not None else None
        if first is not None:
            return ops.cast(ops.arange(first, dims.maximum(ops.read_int(limit), first)), dtype)
    if dtype in FLOATS:
        start, limit, delta = (ops.reshape(x, []) for x in (start, limit, delta))
        count = _count_of_floats(start, limit, delta)
        working = dtype_of(stash_type) if dtype in HALVES else dtype
        start, delta = ops.cast(start, working), ops.cast(delta, working)
    else:
        start, limit, delta = (ops.reshape(x, []) for x in (start, limit, delta))
        count = -((ops.read_int(start) - ops.read_int(limit)) // ops.read_int(delta))
    steps = ops.cast(ops.arange(0, dims.maximum(count, 0)), start.dtype)
    return ops.cast(steps * delta + start, dtype)


@operator("EyeLike")
def eye_like(like: Value, *, dtype: int | None = None, k: int = 0) -> Value:
    if like.rank != 2:
        raise Invalid(f"its input has rank {like.rank}, not 2")
    rows, columns = like.shape
    diagonal = ops.equal(ops.unsqueeze(ops.arange(k, rows + k), 1), ops.arange(0, columns))
    return ops.cast(diagonal, like.dtype if dtype is None else dtype_of(dtype))


def _draw(kind: str, like: Value | Sequence[int], code: int | None, a: float, b: float) -> Value:
    """The `seed` attribute is not kept: no two runtimes draw the same numbers from one."""
    if isinstance(like, Value):
        shape, dtype = like.shape, like.dtype if code is None else dtype_of(code)
    else:
        shape, dtype = tuple(like), dtype_of(code or TensorProto.FLOAT)
    if dtype not in FLOATS:
        raise Unsupported(f"it can draw floats, but not {dtype}")
    return ops.random(kind, shape, dtype, a, b)


@operator("RandomUniform", "RandomUniformLike")
def random_uniform(
    like: Value | None = None,
    *,
    shape: Sequence[int] = (),
    dtype: int | None = None,
    low: float = 0.0,
    high: float = 1.0,
    seed: float = 0.0,
) -> Value:
    return _draw("uniform", like or shape, dtype, low, high)


@operator("RandomNormal", "RandomNormalLike")
def random_normal(
    like: Value | None = None,
    *,
    shape: Sequence[int] = (),
    dtype: int | None = None,
    mean: float = 0.0,
    scale: float = 1.0,
    seed: float = 0.0,
) -> Value:
    return _draw("normal", like or shape, dtype, mean, scale)
