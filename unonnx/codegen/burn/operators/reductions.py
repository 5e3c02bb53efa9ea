"""Operators that combine elements along axes."""

from unonnx.codegen.burn.writer import BurnWriter
from unonnx.codegen.emit.emitters import Emitters
from unonnx.codegen.ir import ops
from unonnx.codegen.ir.dims import Dim
from unonnx.codegen.ir.dtypes import BOOL, FLOATS, INT32, INT64
from unonnx.codegen.ir.emptiness import is_filled, may_be_empty
from unonnx.codegen.ir.graph import Node, Value
from unonnx.codegen.passes.empty_axes import filled_unless
from unonnx.codegen.passes.rewriting import Replacement
from unonnx.codegen.source.code import Code, code, joined

EMITTERS = Emitters[BurnWriter]()

_REDUCTIONS = ("sum", "mean", "prod", "reduce_max", "reduce_min")


@EMITTERS.lowers(*_REDUCTIONS, "argmax", "argmin")
def keep_axes(node: Node) -> Replacement:
    """Burn's reductions keep their axes, and take numbers only."""
    (x,), (axes, keep) = node.operands, node.attrs.values()
    if keep and x.dtype != BOOL:
        return None
    if x.dtype == BOOL and node.op in ("reduce_max", "reduce_min"):
        # Counted, since an empty axis has no maximum.
        is_any = node.op == "reduce_max"
        counts = ops.reduce("sum", ops.cast(x if is_any else ~x, INT32), axes, keep)
        return counts > 0 if is_any else ops.equal(counts, 0)
    x = ops.cast(x, INT32) if x.dtype == BOOL else x
    kept = (
        ops.reduce(node.op, x, axes) if node.op in _REDUCTIONS else ops.arg_reduce(node.op, x, axes)
    )
    return ops.reshape(ops.cast(kept, node.output.dtype), node.output.shape)


@EMITTERS.emits(*_REDUCTIONS)
def reduce(w: BurnWriter, node: Node) -> Code:
    name, axes = node.op.removeprefix("reduce_"), list(node.attrs["axes"])
    method = f"{name}_dim({axes[0]})" if len(axes) == 1 else f"{name}_dims(&{axes})"
    return code(f"{{}}.{method}", w.use(node.operands[0]))


@EMITTERS.emits("divide_by_count")
def divide_by_count(w: BurnWriter, node: Node) -> Code:
    return code("{} / {}", w.use(node.operands[0]), code("{} as f64", w.size(node.attrs["count"])))


@EMITTERS.emits("argmax", "argmin")
def arg_reduce(w: BurnWriter, node: Node) -> Code:
    template = f"{{}}.{node.op}({{}}).cast(IntDType::I64)"
    return code(template, w.use(node.operands[0]), node.attrs["axis"])


@EMITTERS.emits("cumsum", "cumprod")
def cumulative(w: BurnWriter, node: Node) -> Code:
    return code(f"{{}}.{node.op}({{}})", w.use(node.operands[0]), node.attrs["axis"])


@EMITTERS.emits("softmax", "log_softmax")
def softmax(w: BurnWriter, node: Node) -> Code:
    (x,), axis = node.operands, node.attrs["axis"]
    is_kernel = node.op == "softmax" and axis == x.rank - 1 and w.has_kernel(node)
    function = f"{'kernels' if is_kernel else 'activation'}::{node.op}"
    if may_be_empty(x.shape[axis]):
        return code(f"unless_empty({function}, {{}}, {axis})", w.use(x))
    return code(f"{function}({{}}, {axis})", w.use(x))


@EMITTERS.lowers("matmul")
def narrow_integer_matmul(node: Node) -> Replacement:
    dtype = node.output.dtype
    if dtype in (*FLOATS, INT32, INT64):
        return None
    return ops.cast(ops.matmul(*(ops.cast(value, INT64) for value in node.operands)), dtype)


@EMITTERS.emits("matmul")
def matmul(w: BurnWriter, node: Node) -> Code:
    """An empty batch is misread only where it meets a batch of 1."""
    a, b = ((1,) * (node.output.rank - x.rank) + x.shape[:-2] for x in node.operands)
    may_lack_batches = any(m != n and may_be_empty(m, n) for m, n in zip(a, b, strict=True))
    template = "matmul_or_empty({}, {})" if may_lack_batches else "{}.matmul({})"
    return code(template, *(w.aligned(value, node.output) for value in node.operands))


@EMITTERS.guards("einsum")
def einsum_of_nothing(node: Node) -> Replacement:
    return filled_unless(is_filled(*(size for x in node.operands for size in x.shape)), node)


@EMITTERS.emits("einsum", when=lambda node: node.output.dtype in FLOATS)
def einsum(w: BurnWriter, node: Node) -> Code:
    return code('einsum!("{}", {})', node.attrs["equation"], joined(map(w.use, node.operands)))


@EMITTERS.lowers("inverse")
def inverse(node: Node) -> Value:
    """Gauss-Jordan elimination beside the identity, with the largest element left as the pivot."""
    (x,) = node.operands
    size = x.shape[-1]

    def eliminate(step: Dim, carried: list[Value]) -> list[Value]:
        (both,), rows = carried, ops.unsqueeze(ops.arange(0, size), 1)
        column, is_own = ops.slice(both, -1, step, step + 1), ops.equal(rows, step)
        best = ops.arg_reduce("argmax", ops.where(rows < step, -1, ops.unary("abs", column)), -2)
        swap = ops.where(is_own, best, ops.where(ops.equal(rows, best), step, rows))
        both = ops.take_along(both, ops.expand(swap, both.shape), -2)
        row = ops.slice(both, -2, step, step + 1)
        row = row / ops.slice(row, -1, step, step + 1)
        rest = both - ops.slice(both, -1, step, step + 1) * row
        return [ops.with_shape(ops.where(is_own, row, rest), carried[0].shape)]

    with ops.function("inverse"):
        positions = ops.arange(0, size)
        identity = ops.cast(ops.equal(ops.unsqueeze(positions, 1), positions), x.dtype)
        (both,) = ops.loop(size, [ops.concat([x, ops.expand(identity, x.shape)], -1)], eliminate)
        return ops.slice(both, -1, size, 2 * size)
