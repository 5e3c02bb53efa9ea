"""Operators that combine elements along axes."""

from unonnx.codegen.burn.operators.layout import may_be_empty
from unonnx.codegen.burn.writer import BurnWriter
from unonnx.codegen.emit.emitters import Emitters
from unonnx.codegen.ir import dims, ops
from unonnx.codegen.ir.dtypes import BOOL, FLOATS, INT32, INT64
from unonnx.codegen.ir.graph import Node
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
    if dims.may_be_empty(x.shape[axis]):
        return code(f"unless_empty(activation::{node.op}, {{}}, {axis})", w.use(x))
    return code(f"activation::{node.op}({{}}, {axis})", w.use(x))


@EMITTERS.lowers("matmul")
def narrow_integer_matmul(node: Node) -> Replacement:
    dtype = node.output.dtype
    if dtype in (*FLOATS, INT32, INT64):
        return None
    return ops.cast(ops.matmul(*(ops.cast(value, INT64) for value in node.operands)), dtype)


@EMITTERS.lowers("linear")
def linear_on_rows(node: Node) -> Replacement:
    """A matrix with no rows is fine, but a batch of no matrices crashes."""
    x, weight, bias = node.inputs
    assert x and weight
    if not any(map(dims.may_be_empty, x.shape[:-2])):
        return None
    rows = ops.reshape(x, [dims.product(x.shape[:-1]), x.shape[-1]])
    return ops.reshape(ops.linear(rows, weight, bias, **node.attrs), node.output.shape)


@EMITTERS.emits("matmul")
def matmul(w: BurnWriter, node: Node) -> Code:
    may_lack_batches = any(map(dims.may_be_empty, node.output.shape[:-2]))
    template = "matmul_or_empty({}, {})" if may_lack_batches else "{}.matmul({})"
    return code(template, *(w.aligned(value, node.output) for value in node.operands))


def _burn_can_contract(node: Node) -> bool:
    is_empty = any(may_be_empty(x) for x in node.operands)
    return node.output.dtype in FLOATS and not is_empty


@EMITTERS.emits("einsum", when=_burn_can_contract)
def einsum(w: BurnWriter, node: Node) -> Code:
    return code('einsum!("{}", {})', node.attrs["equation"], joined(map(w.use, node.operands)))
