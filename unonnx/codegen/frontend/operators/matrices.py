"""Matrix products."""

from unonnx.codegen.frontend.registry import operator
from unonnx.codegen.ir import ops
from unonnx.codegen.ir.dtypes import FLOATS
from unonnx.codegen.ir.graph import Invalid, Value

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
    if a.rank != 2 or b.rank != 2:
        raise Invalid("its first two inputs must be matrices")
    a = ops.transpose(a, [1, 0]) if transA else a
    c = None if beta == 0 else c
    if a.dtype in FLOATS and b.is_stored and a.shape[1] != 0:
        if c and alpha == beta == 1 and c.shape == (b.shape[0 if transB else 1],):
            return ops.linear(a, b, c, transposed=not transB)
        product = ops.linear(a, b, transposed=not transB)
    else:
        product = ops.matmul(a, ops.transpose(b, [1, 0]) if transB else b)
    product = product if alpha == 1 else product * alpha
    return product if c is None else product + (c if beta == 1 else c * beta)
