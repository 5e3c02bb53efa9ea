"""Operators that take a tensor of indices, and lists of tensors."""

from unonnx.codegen.emit.emitters import Emitters
from unonnx.codegen.ir import dims, ops
from unonnx.codegen.ir.dtypes import BOOL, FLOATS, UINT8
from unonnx.codegen.ir.graph import Node, Value
from unonnx.codegen.passes.rewriting import Replacement, made_by
from unonnx.codegen.pytorch.operators.layout import axis_text, subscript
from unonnx.codegen.pytorch.syntax import call, tuple_of
from unonnx.codegen.pytorch.writer import TorchWriter
from unonnx.codegen.source.code import Code, code, joined

EMITTERS = Emitters[TorchWriter]()

# Before the rows for other lists.
EMITTERS.rows(
    {"list_length": "{} is not None", "list_item": "{}"}, lambda node: node.operands[0].optional
)
EMITTERS.rows({"nonzero": "{}.nonzero()", "list_length": "len({})"})


@EMITTERS.lowers("take")
def negative_indices(node: Node) -> Replacement:
    """Subscripts count from the end by themselves."""
    x, indices = node.operands
    wrapped = made_by(indices, "wrap_indices")
    return ops.like(node, [x, wrapped.operands[0]], x.dtype) if wrapped else None


@EMITTERS.lowers("take", "gather_nd")
def single_position(node: Node) -> Replacement:
    """A subscript reads a tensor of rank 0 as a number, which `torch.compile` can't follow."""
    x, *columns = node.operands
    if any(column.rank for column in columns):
        return None
    axis, vectors = node.attrs.get("axis", 0), [ops.unsqueeze(column, 0) for column in columns]
    picked = ops.take(x, vectors[0], axis) if node.op == "take" else ops.gather_nd(x, vectors)
    return ops.squeeze(picked, axis)


@EMITTERS.emits("wrap_indices")
def wrap_indices(w: TorchWriter, node: Node) -> Code:
    indices, size = w.use(node.operands[0]), w.size(node.attrs["size"])
    return code("torch.where({0} < 0, {0} + {1}, {0})", indices, size)


@EMITTERS.emits("take")
def take(w: TorchWriter, node: Node) -> Code:
    x, indices = node.operands
    return subscript(w, x, node.attrs["axis"], w.use(indices))


@EMITTERS.emits("take_along")
def take_along(w: TorchWriter, node: Node) -> Code:
    x, indices = node.operands
    return code("{}.gather({}, {})", w.use(x), axis_text(node.attrs["axis"], x), w.use(indices))


def _updates(w: TorchWriter, updates: Value, x: Value) -> Code:
    """A scatter doesn't promote, and under autocast its two tensors may differ in dtype."""
    if x.dtype not in FLOATS or (x.producer is None and updates.is_free):
        return w.use(updates)
    return code("{}.to({}.dtype)", w.use(updates), w.look(x))


@EMITTERS.lowers("scatter_along")
def booleans_as_bytes(node: Node) -> Replacement:
    """CUDA's `scatter_reduce` takes no booleans."""
    x, indices, updates = node.operands
    if x.dtype != BOOL or node.attrs["reduction"] in ("none", "add"):
        return None
    operands = [ops.cast(x, UINT8), indices, ops.cast(updates, UINT8)]
    return ops.cast(ops.like(node, operands, UINT8), BOOL)


@EMITTERS.emits("scatter_along")
def scatter_along(w: TorchWriter, node: Node) -> Code:
    x, indices = map(w.use, node.operands[:2])
    updates = _updates(w, node.operands[2], node.operands[0])
    axis, reduction = node.attrs.values()
    method = {"none": "scatter", "add": "scatter_add"}.get(reduction, "scatter_reduce")
    how = {"mul": ['"prod"'], "min": ['"amin"'], "max": ['"amax"']}.get(reduction, [])
    return call(code(f"{{}}.{method}", x), axis, indices, updates, *how)


@EMITTERS.emits("gather_nd")
def gather_nd(w: TorchWriter, node: Node) -> Code:
    x, *columns = map(w.use, node.operands)
    return code("{}[{}]", x, joined(columns))


@EMITTERS.emits("scatter_nd", when=lambda node: node.attrs["reduction"] in ("none", "add"))
def scatter_nd(w: TorchWriter, node: Node) -> Code:
    x, *columns = map(w.use, (node.operands[0], *node.operands[2:]))
    updates = _updates(w, node.operands[1], node.operands[0])
    accumulate = "True" if node.attrs["reduction"] == "add" else None
    return call(code("{}.index_put", x), tuple_of(columns), updates, accumulate=accumulate)


@EMITTERS.emits("argsort")
def argsort(w: TorchWriter, node: Node) -> Code:
    (x,), (axis, descending) = node.operands, node.attrs.values()
    method = code("{}.argsort", w.use(x))
    return call(
        method, dim=axis_text(axis, x), descending="True" if descending else None, stable="True"
    )


@EMITTERS.emits("read_ints")
def read_ints(w: TorchWriter, node: Node) -> Code:
    (x,) = node.operands
    if x.size == 1:
        return code("bool({})" if dims.is_flag(node.attrs["defines"][0]) else "int({})", w.use(x))
    return code("{}.tolist()" if x.rank == 1 else "{}.flatten().tolist()", w.use(x))


@EMITTERS.emits("make_list")
def make_list(w: TorchWriter, node: Node) -> Code:
    if node.output.optional:
        return w.use(node.operands[0]) if node.operands else code("None")
    return w.list_of(node.operands, "[{}]")


@EMITTERS.emits("copy", when=lambda node: node.output.is_list)
def copy_items(w: TorchWriter, node: Node) -> Code:
    (x,) = node.operands
    copied = "[item.clone() for item in {0}]" if x.list_depth else "{0}.clone()"
    return code(f"None if {{0}} is None else {copied}" if x.optional else copied, w.use(x))


@EMITTERS.emits("list_item")
def list_item(w: TorchWriter, node: Node) -> Code:
    return code("{}[{}]", w.use(node.operands[0]), w.ints.size(node.attrs["position"]))


@EMITTERS.emits("list_insert")
def list_insert(w: TorchWriter, node: Node) -> Code:
    items, item = map(w.use, node.operands)
    if node.attrs["position"] is None:
        return code("[*{}, {}]", items, item)
    return code("[*{0}[:{1}], {2}, *{0}[{1}:]]", items, w.ints.size(node.attrs["position"]), item)


@EMITTERS.emits("list_erase")
def list_erase(w: TorchWriter, node: Node) -> Code:
    position = node.attrs["position"]
    bounds = w.ints.size(position), w.ints.size(position + 1)
    return code("{0}[:{1}] + {0}[{2}:]", w.use(node.operands[0]), *bounds)


@EMITTERS.emits("list_concat", "list_stack")
def join_list(w: TorchWriter, node: Node) -> Code:
    function = "torch.cat" if node.op == "list_concat" else "torch.stack"
    return call(function, w.use(node.operands[0]), dim=node.attrs["axis"] or None)
