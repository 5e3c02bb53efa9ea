"""Operators that make random choices. No `seed` is kept: runtimes draw differently from one."""

from unonnx.codegen.frontend.registry import Translations
from unonnx.codegen.frontend.tensors import dtype_of
from unonnx.codegen.ir import ops
from unonnx.codegen.ir.dims import Shape
from unonnx.codegen.ir.dtypes import BOOL, FLOAT32, HALVES, INT32, DType
from unonnx.codegen.ir.graph import Invalid, Value

operator = Translations()


def _uniform(shape: Shape, dtype: DType) -> Value:
    """A 16-bit draw would be coarse, and could round up to 1."""
    return ops.random("uniform", shape, FLOAT32 if dtype in HALVES else dtype, 0.0, 1.0)


@operator("Dropout")
def dropout(
    x: Value,
    rate: Value | None = None,
    training_mode: Value | None = None,
    *,
    opset: int,
    outputs: list[bool],
    ratio: float = 0.5,
    seed: int = 0,
) -> tuple[Value, ...]:
    count = 1 + any(outputs[1:])

    def keep_all() -> list[Value]:
        return [x, ops.full(x.shape, True, BOOL if opset >= 10 else x.dtype)][:count]

    def drop_some() -> list[Value]:
        noise = _uniform(x.shape, x.dtype)
        share = ops.cast(ops.reshape(rate or ops.constant(ratio, FLOAT32), []), noise.dtype)
        kept = noise >= share
        return [x * ops.cast(kept, x.dtype) / ops.cast(1 - share, x.dtype), kept][:count]

    if training_mode is None or (rate and rate.scalar == 0):
        return tuple(keep_all())
    return tuple(ops.branch(ops.read_int(training_mode), drop_some, keep_all))


@operator("Bernoulli")
def bernoulli(chances: Value, *, dtype: int | None = None, seed: float = 0.0) -> Value:
    noise = _uniform(chances.shape, chances.dtype)
    hits = noise < ops.cast(chances, noise.dtype)
    return ops.cast(hits, chances.dtype if dtype is None else dtype_of(dtype))


@operator("Multinomial")
def multinomial(
    logits: Value, *, dtype: int | None = None, sample_size: int = 1, seed: float = 0.0
) -> Value:
    if logits.rank != 2:
        raise Invalid(f"its input has rank {logits.rank}, not 2")
    with ops.function("multinomial"):
        noise = _uniform((logits.shape[0], sample_size, 1), logits.dtype)
        bounds = ops.cumulative("cumsum", ops.softmax(ops.cast(logits, noise.dtype), 1), 1)
        bounds = ops.unsqueeze(bounds, 1)
        # Rounding may leave the total short of 1, and no draw may fall beyond the last class.
        total = ops.reduce("reduce_max", bounds, [2])
        passed = ops.cast(bounds <= noise * total, INT32 if dtype is None else dtype_of(dtype))
        return ops.reduce("sum", passed, [2], keep=False)
