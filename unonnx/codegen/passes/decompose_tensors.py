"""Element-wise, indexing and matrix operators, for whichever target lacks a form of them."""

from unonnx.codegen.ir import dims, ops
from unonnx.codegen.ir.dtypes import FLOAT32, HALVES
from unonnx.codegen.ir.graph import Node, Value
from unonnx.codegen.passes.decompose import DECOMPOSITIONS


def _expm1(node: Node) -> Value:
    """Subtracting 1 would cancel near zero. This product is the same function, and doesn't."""
    (x,) = node.operands
    with ops.function("expm1"):
        wide = ops.cast(x, FLOAT32) if x.dtype in HALVES else x
        product = ops.unary("tanh", wide * 0.5) * (ops.unary("exp", wide) + 1)
        # Halving loses the last bit of a subnormal number.
        return ops.where(ops.unary("abs", wide) < 1e-30, x, ops.cast(product, x.dtype))


def _triangle(node: Node) -> Value:
    (x,), diagonal = node.operands, node.attrs["diagonal"]
    rows, columns = (ops.arange(0, size) for size in x.shape[-2:])
    offsets = columns - ops.unsqueeze(rows, 1)
    return ops.where(offsets >= diagonal if node.op == "triu" else offsets <= diagonal, x, 0)


def _gather_nd(node: Node) -> Value:
    x, *columns = node.operands
    rows = ops.reshape(x, [dims.product(x.shape[: len(columns)]), *x.shape[len(columns) :]])
    return ops.take(rows, ops.flat_positions(columns, x.shape), 0)


def _scatter_nd(node: Node) -> Value:
    x, updates, *columns = node.operands
    positions = ops.flatten(ops.flat_positions(columns, x.shape))
    rest = x.shape[len(columns) :]
    rows = ops.reshape(x, [dims.product(x.shape[: len(columns)]), *rest])
    updates = ops.reshape(updates, [positions.size, *rest])
    return ops.reshape(ops.scatter_rows(rows, positions, updates, **node.attrs), x.shape)


def _scatter_rows(node: Node) -> Value:
    x, rows, updates = node.operands
    spread = ops.expand(ops.along(rows, 0, updates.rank), updates.shape)
    return ops.scatter_along(x, spread, updates, 0, **node.attrs)


DECOMPOSITIONS.update(
    {
        "expm1": _expm1,
        "gather_nd": _gather_nd,
        "scatter_nd": _scatter_nd,
        "scatter_rows": _scatter_rows,
        "tril": _triangle,
        "triu": _triangle,
    }
)
