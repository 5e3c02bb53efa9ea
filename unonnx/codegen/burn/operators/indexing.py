"""Operators that take a tensor of indices, and lists of tensors."""

from unonnx.codegen.burn.syntax import rank_of, type_arguments
from unonnx.codegen.burn.writer import EMITTERS, BurnWriter
from unonnx.codegen.emit.code import Code, as_array, code, joined
from unonnx.codegen.ir import dims, ops
from unonnx.codegen.ir.builder import add_node
from unonnx.codegen.ir.dtypes import BOOL, INT64
from unonnx.codegen.ir.graph import Node
from unonnx.codegen.passes.rewriting import Replacement

EMITTERS.rows({"nonzero": "{}.argwhere().cast(IntDType::I64)"})


@EMITTERS.lowers("take")
def take_by_vector(node: Node) -> Replacement:
    """`take` can't return rank 0, and its own reshapes would misread an empty result."""
    x, indices = node.operands
    is_plain = indices.rank > 1 and not any(map(dims.may_be_empty, node.output.shape))
    if indices.rank == 1 or is_plain:
        return None
    return ops.reshape(ops.take(x, ops.flatten(indices), node.attrs["axis"]), node.output.shape)


@EMITTERS.emits("take")
def take(w: BurnWriter, node: Node) -> Code:
    x, indices = node.operands
    method = "select" if indices.rank == 1 else f"take::<{indices.rank}, {node.output.rank}>"
    return code(f"{{}}.{method}({{}}, {{}})", w.use(x), node.attrs["axis"], w.use(indices))


@EMITTERS.emits("take_along")
def take_along(w: BurnWriter, node: Node) -> Code:
    x, indices = map(w.use, node.operands)
    return code("{}.gather({}, {})", x, node.attrs["axis"], indices)


@EMITTERS.emits("scatter_along")
def scatter_along(w: BurnWriter, node: Node) -> Code:
    x, indices, updates = map(w.use, node.operands)
    axis, reduction = node.attrs.values()
    update = "Assign" if reduction == "none" else reduction.title()
    return code(
        f"{{}}.scatter({axis}, {{}}, {{}}, IndexingUpdateOp::{update})", x, indices, updates
    )


@EMITTERS.lowers("read_ints")
def read_many_bools(node: Node) -> Replacement:
    (x,) = node.operands
    if x.dtype == BOOL and x.size != 1:
        add_node("read_ints", [ops.cast(x, INT64)], [], **node.attrs)
        return []
    return None


@EMITTERS.emits("read_ints")
def read_ints(w: BurnWriter, node: Node) -> Code:
    (x,), numbers = node.operands, node.attrs["defines"]
    is_size = dims.is_nonnegative(numbers[0])
    if x.dtype == BOOL:
        return code("usize::from({}.into_scalar::<bool>())", w.use(x))
    if len(numbers) == 1:
        return code("{}.into_scalar::<i64>()" + " as usize" * is_size, w.use(x))
    return as_array(code("read_ints({})" + ".map(|size| size as usize)" * is_size, w.use(x)))


@EMITTERS.emits("make_list")
def make_list(w: BurnWriter, node: Node) -> Code:
    if not node.inputs:
        return code(f"Vec::<Tensor{type_arguments(node.output)}>::new()")
    return code("vec![{}]", joined(map(w.use, node.operands)))


@EMITTERS.emits("list_length")
def list_length(w: BurnWriter, node: Node) -> Code:
    return code("{}.len()", w.look(node.operands[0]))


@EMITTERS.emits("list_item")
def list_item(w: BurnWriter, node: Node) -> Code:
    return code("{}[{}].clone()", w.look(node.operands[0]), w.ints.size(node.attrs["position"]))


@EMITTERS.emits("list_insert")
def list_insert(w: BurnWriter, node: Node) -> Code:
    items, item = map(w.use, node.operands)
    position = node.attrs["position"]
    place = "None" if position is None else code("Some({})", w.ints.size(position))
    return code("inserted({}, {}, {})", items, place, item)


@EMITTERS.emits("list_erase")
def list_erase(w: BurnWriter, node: Node) -> Code:
    return code("erased({}, {})", w.use(node.operands[0]), w.ints.size(node.attrs["position"]))


@EMITTERS.emits("list_concat", "list_stack")
def join_list(w: BurnWriter, node: Node) -> Code:
    (items,), rank = node.operands, rank_of(node.output)
    function = "cat" if rank == rank_of(items) else f"stack::<{rank}>"
    return code(f"Tensor::{function}({{}}, {{}})", w.use(items), node.attrs["axis"])
