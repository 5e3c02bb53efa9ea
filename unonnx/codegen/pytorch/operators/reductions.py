"""Operators that combine elements along axes."""

from unonnx.codegen.emit.emitters import Emitters
from unonnx.codegen.ir import ops
from unonnx.codegen.ir.dtypes import BOOL, FLOATS, INT64, is_pinned
from unonnx.codegen.ir.graph import Node
from unonnx.codegen.passes.rewriting import Replacement
from unonnx.codegen.pytorch.operators.layout import axis_text
from unonnx.codegen.pytorch.syntax import call, dtype_name, literal, tuple_of
from unonnx.codegen.pytorch.writer import TorchWriter
from unonnx.codegen.source.code import Code, code

EMITTERS = Emitters[TorchWriter]()

_METHODS = {"reduce_max": "amax", "reduce_min": "amin"}
_BOOL_METHODS = {"reduce_max": "any", "reduce_min": "all"}

EMITTERS.rows({"determinant": "torch.linalg.det({})"})
# Unlike `inv`, it doesn't raise for a singular matrix, and neither does onnxruntime.
EMITTERS.rows({"inverse": "torch.linalg.inv_ex({}).inverse"})


@EMITTERS.emits("matmul")
def matmul(w: TorchWriter, node: Node) -> Code:
    a, b = node.operands[:2]
    if a.dtype not in FLOATS:
        return call("whole_matmul", w.use(a), w.use(b))
    if not is_pinned(node.output.dtype):
        return code("{} @ {}", w.use(a), w.use(b))
    if a.rank > 1 and b.rank > 1 and a.shape[-1] == 1:  # Autocast leaves this form alone.
        return code("{} * {}", w.use(a), w.use(b))
    return w.compute(node, "torch.matmul", w.use(a), w.use(b))


def _kept_dtype(node: Node) -> str | None:
    """Sums and products of integers would otherwise become int64."""
    dtype = node.output.dtype
    return None if dtype in (*FLOATS, INT64) or node.op in _METHODS else dtype_name(dtype)


@EMITTERS.lowers("prod")
def one_axis_at_a_time(node: Node) -> Replacement:
    (x,), (axes, keep) = node.operands, node.attrs.values()
    if len(axes) == 1:
        return None
    for axis in reversed(axes):
        x = ops.reduce("prod", x, [axis], keep)
    return x


@EMITTERS.emits("sum", "mean", "prod", "reduce_max", "reduce_min", "logsumexp")
def reduce(w: TorchWriter, node: Node) -> Code:
    (x,), (axes, keep) = node.operands, node.attrs.values()
    names = _BOOL_METHODS if x.dtype == BOOL else _METHODS
    method = code(f"{{}}.{names.get(node.op, node.op)}", w.use(x))
    over = axis_text(axes[0], x) if len(axes) == 1 else tuple_of(axes)
    dim = None if len(axes) == x.rank and not keep and node.op != "logsumexp" else over
    return call(method, dim=dim, keepdim="True" if keep else None, dtype=_kept_dtype(node))


@EMITTERS.emits("divide_by_count")
def divide_by_count(w: TorchWriter, node: Node) -> Code:
    return code("{} / {}", w.use(node.operands[0]), w.size(node.attrs["count"]))


@EMITTERS.emits("argmax", "argmin")
def arg_reduce(w: TorchWriter, node: Node) -> Code:
    (x,), (axis, keep) = node.operands, node.attrs.values()
    method = code(f"{{}}.{node.op}", w.use(x))
    return call(method, dim=axis_text(axis, x), keepdim="True" if keep else None)


@EMITTERS.emits("cumsum", "cumprod", "logcumsumexp", "softmax", "log_softmax")
def along_axis(w: TorchWriter, node: Node) -> Code:
    (x,) = node.operands
    method = code(f"{{}}.{node.op}", w.use(x))
    return call(method, dim=axis_text(node.attrs["axis"], x), dtype=_kept_dtype(node))


@EMITTERS.emits("normalize")
def normalize(w: TorchWriter, node: Node) -> Code:
    (x,), (axis, epsilon) = node.operands, node.attrs.values()
    eps = literal(epsilon, x.dtype)
    return call(
        "F.normalize", w.use(x), dim=axis_text(axis, x), eps=None if eps == "1e-12" else eps
    )


@EMITTERS.emits("einsum", when=lambda node: node.output.dtype in FLOATS)
def einsum(w: TorchWriter, node: Node) -> Code:
    return w.compute(
        node, "torch.einsum", f'"{node.attrs["equation"]}"', *map(w.use, node.operands)
    )
