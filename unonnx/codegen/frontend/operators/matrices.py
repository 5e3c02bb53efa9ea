"""Matrix products, triangles and determinants."""

from unonnx.codegen.frontend.registry import operator
from unonnx.codegen.ir import dims, ops
from unonnx.codegen.ir.dtypes import FLOAT64, FLOATS
from unonnx.codegen.ir.graph import Invalid, Value

_FAR = 2**30

operator("MatMul")(ops.matmul)


@operator("Gemm")
def gemm(
    a: Value,
    b: Value,
    c: Value | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Value:
    if a.rank == 0 or b.rank != 2:
        raise Invalid(f"its first two inputs can't have ranks {a.rank} and {b.rank}")
    a = ops.swap_axes(a, -1, -2) if transA and a.rank > 1 else a
    c = None if beta == 0 else c
    if a.dtype in FLOATS and b.is_stored and a.rank > 1 and a.size != 0 and b.size != 0:
        if c and alpha == beta == 1 and c.shape == (b.shape[0 if transB else 1],):
            return ops.linear(a, b, c, transposed=not transB)
        product = ops.linear(a, b, transposed=not transB)
    else:
        product = ops.matmul(a, ops.transpose(b, [1, 0]) if transB else b)
    if a.dtype not in FLOATS and not (alpha.is_integer() and beta.is_integer()):
        wide = ops.cast(product, FLOAT64) * alpha
        return ops.cast(wide + ops.cast(c, FLOAT64) * beta if c else wide, a.dtype)
    product = product if alpha == 1 else product * alpha
    return product if c is None else product + (c if beta == 1 else c * beta)


@operator("Trilu")
def trilu(x: Value, k: Value | None = None, *, upper: int = 1) -> Value:
    diagonal = 0 if k is None else ops.read_int(k)
    # Further out than any axis is long, all diagonals are alike.
    return ops.triangle(x, bool(upper), dims.clamp(diagonal, -_FAR, _FAR))
