"""Matrix products, triangles and determinants."""

import re
from string import ascii_letters

from unonnx.codegen.frontend.registry import Translations, choice
from unonnx.codegen.ir import dims, ops
from unonnx.codegen.ir.dtypes import FLOAT64, FLOATS
from unonnx.codegen.ir.graph import Invalid, Value

operator = Translations()

_FAR = 2**30
_TERM = re.compile(r"[A-Za-z]*(\.\.\.)?[A-Za-z]*")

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


@operator("Det")
def det(x: Value) -> Value:
    return ops.cast(ops.determinant(ops.widened(x)), x.dtype)


@operator("Inverse", domain="com.microsoft")
def inverse(x: Value) -> Value:
    return ops.cast(ops.inverse(ops.widened(x)), x.dtype)


@operator("CDist", domain="com.microsoft")
def distances(a: Value, b: Value, *, metric: str = "sqeuclidean") -> Value:
    """By a matrix product, so that memory follows the result. onnxruntime has no other metric."""
    choice("metric", metric, "euclidean", "sqeuclidean")
    if a.rank != 2 or b.rank != 2:
        raise Invalid("its inputs must be matrices")
    with ops.function("distances"):
        rows, columns = ops.reduce("sum", a * a, [1]), ops.reduce("sum", b * b, [1], keep=False)
        squares = ops.matmul(a, ops.transpose(b, [1, 0])) * -2 + rows + columns
        return ops.unary("sqrt", ops.clip(squares, 0, None)) if metric == "euclidean" else squares


@operator("Einsum")
def einsum(*operands: Value, equation: str) -> Value:
    left, arrow, result = equation.replace(" ", "").partition("->")
    terms = left.split(",")
    if len(terms) != len(operands) or not all(map(_TERM.fullmatch, [*terms, result])):
        raise Invalid(f"{equation!r} is not an equation for {len(operands)} inputs")
    if not arrow:
        once = sorted(letter for letter in left if letter.isalpha() and left.count(letter) == 1)
        result = "..." + "".join(once)
    # An ellipsis becomes letters that are not in use, lined up from the right.
    spans = [x.rank - len(term.replace("...", "")) for x, term in zip(operands, terms, strict=True)]
    if any(n < 0 or (n > 0 and "..." not in term) for n, term in zip(spans, terms, strict=True)):
        raise Invalid(f"{equation!r} doesn't fit the ranks of its inputs")
    spare = "".join(letter for letter in ascii_letters if letter not in equation)[: max(spans)]
    terms = [t.replace("...", spare[len(spare) - n :]) for t, n in zip(terms, spans, strict=True)]
    result = result.replace("...", spare)
    if len(set(result)) < len(result) or not set(result) <= set("".join(terms)):
        raise Invalid(f"the result of {equation!r} repeats a letter or has a new one")
    return ops.einsum(operands, terms, result)
