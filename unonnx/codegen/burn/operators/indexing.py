"""Operators that take a tensor of indices, and lists of tensors."""

from unonnx.codegen.burn.syntax import literal, rank_of, type_arguments
from unonnx.codegen.burn.writer import BurnWriter
from unonnx.codegen.emit.emitters import Emitters
from unonnx.codegen.ir import dims, ops
from unonnx.codegen.ir.builder import add_node
from unonnx.codegen.ir.dtypes import BOOL, INT32, INT64, UINT8
from unonnx.codegen.ir.emptiness import may_be_empty
from unonnx.codegen.ir.graph import Node, Unsupported, Value
from unonnx.codegen.passes.rewriting import Replacement, made_by
from unonnx.codegen.source.code import Code, as_array, code

EMITTERS = Emitters[BurnWriter]()

EMITTERS.rows({"nonzero": "{}.argwhere().cast(IntDType::I64)"})


@EMITTERS.lowers("take", "take_along")
def take_bools(node: Node) -> Replacement:
    """The CPU back end marks gathered bools as bytes, which later operators refuse."""
    x, indices = node.operands
    if x.dtype != BOOL:
        return None
    return ops.cast(ops.like(node, [ops.convert(x, UINT8), indices], UINT8), BOOL)


@EMITTERS.lowers("take")
def take_before_transposing(node: Node) -> Replacement:
    """Flex would copy all of a transposed table, such as a tied embedding, for every token."""
    (table, indices), swap = node.operands, made_by(node.operands[0], "transpose")
    if not swap or not swap.operands[0].is_stored or table.rank != 2 or node.attrs["axis"] != 0:
        return None
    return ops.move_axis(ops.take(swap.operands[0], indices, 1), 0, indices.rank)


@EMITTERS.lowers("take")
def take_by_vector(node: Node) -> Replacement:
    """`take` can't return rank 0, and its own reshapes would misread an empty result."""
    x, indices = node.operands
    is_plain = indices.rank > 1 and not may_be_empty(*node.output.shape)
    if indices.rank == 1 or is_plain:
        return None
    return ops.reshape(ops.take(x, ops.flatten(indices), node.attrs["axis"]), node.output.shape)


@EMITTERS.emits("wrap_indices")
def wrap_indices(w: BurnWriter, node: Node) -> Code:
    return code("wrap_indices({}, {})", w.use(node.operands[0]), w.size(node.attrs["size"]))


@EMITTERS.emits("take")
def take(w: BurnWriter, node: Node) -> Code:
    x, indices = node.operands
    method = "select" if indices.rank == 1 else f"take::<{indices.rank}, {node.output.rank}>"
    return code(f"{{}}.{method}({{}}, {{}})", w.use(x), node.attrs["axis"], w.use(indices))


def _longer_axis(x: Value, indices: Value, axis: int) -> int | None:
    """Burn wants the two to agree on all other axes."""
    for at, (size, count) in enumerate(zip(x.shape, indices.shape, strict=True)):
        if at != axis and size != count:
            return at
    return None


@EMITTERS.lowers("take_along")
def take_from_corner(node: Node) -> Replacement:
    (x, indices), axis = node.operands, node.attrs["axis"]
    if (longer := _longer_axis(x, indices, axis)) is None:
        return None
    while longer is not None:
        x = ops.slice(x, longer, 0, indices.shape[longer])
        longer = _longer_axis(x, indices, axis)
    return ops.take_along(x, indices, axis)


@EMITTERS.lowers("scatter_along")
def scatter_into_corner(node: Node) -> Replacement:
    (x, indices, updates), axis = node.operands, node.attrs["axis"]

    def scattered(part: Value) -> Value:
        if (longer := _longer_axis(part, indices, axis)) is None:
            return ops.scatter_along(part, indices, updates, **node.attrs)
        count = indices.shape[longer]
        near, far = ops.split(part, longer, [count, part.shape[longer] - count])
        return ops.concat([scattered(near), far], longer)

    return None if _longer_axis(x, indices, axis) is None else scattered(x)


@EMITTERS.lowers("scatter_along", "scatter_rows")
def scatter_bools(node: Node) -> Replacement:
    x, indices, updates = node.operands
    if x.dtype != BOOL:
        return None
    return ops.cast(
        ops.like(node, [ops.cast(x, INT32), indices, ops.cast(updates, INT32)], INT32), BOOL
    )


@EMITTERS.emits("take_along")
def take_along(w: BurnWriter, node: Node) -> Code:
    x, indices = map(w.use, node.operands)
    return code("{}.gather({}, {})", x, node.attrs["axis"], indices)


@EMITTERS.emits("scatter_along", "scatter_rows")
def scatter(w: BurnWriter, node: Node) -> Code:
    method = "scatter" if node.op == "scatter_along" else "select_assign"
    axis, reduction = node.attrs.get("axis", 0), node.attrs["reduction"]
    update = "Assign" if reduction == "none" else reduction.title()
    template = f"{{}}.{method}({axis}, {{}}, {{}}, IndexingUpdateOp::{update})"
    return code(template, *map(w.use, node.operands))


@EMITTERS.lowers("argsort")
def sort_bools(node: Node) -> Replacement:
    (x,) = node.operands
    return ops.argsort(ops.cast(x, INT32), **node.attrs) if x.dtype == BOOL else None


@EMITTERS.emits("argsort")
def argsort(w: BurnWriter, node: Node) -> Code:
    (x,), (axis, descending) = node.operands, node.attrs.values()
    return code("stable_argsort({}, {}, {})", w.use(x), axis, literal(descending, BOOL))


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
    if dims.is_flag(numbers[0]):
        return code("{}.into_scalar::<bool>()", w.use(x))
    if x.dtype == BOOL:
        return code("usize::from({}.into_scalar::<bool>())", w.use(x))
    if len(numbers) == 1:
        return code("{}.into_scalar::<i64>()" + " as usize" * is_size, w.use(x))
    return as_array(code("read_ints({})" + ".map(|size| size as usize)" * is_size, w.use(x)))


@EMITTERS.emits("list_length", when=lambda node: node.operands[0].optional)
def is_some(w: BurnWriter, node: Node) -> Code:
    return code("{}.is_some()", w.look(node.operands[0]))


@EMITTERS.emits("list_item", when=lambda node: node.operands[0].optional)
def unwrap(w: BurnWriter, node: Node) -> Code:
    return code("unwrapped({})", w.use(node.operands[0]))


@EMITTERS.emits("make_list", when=lambda node: node.output.optional)
def make_option(w: BurnWriter, node: Node) -> Code:
    return code("Some({})", w.use(node.operands[0])) if node.operands else code("None")


@EMITTERS.lowers("make_list")
def of_one_type(node: Node) -> Replacement:
    if len({item.rank for item in node.operands}) > 1:
        raise Unsupported("a Vec can't hold tensors of different ranks; convert to pytorch")
    return None


@EMITTERS.emits("make_list")
def make_list(w: BurnWriter, node: Node) -> Code:
    if not node.inputs:
        return code(f"Vec::<Tensor{type_arguments(node.output)}>::new()")
    return w.list_of(node.operands, "vec![{}]")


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
    axis = node.attrs["axis"]
    if rank == rank_of(items):
        function = "Tensor::cat"
    elif may_be_empty(*items.shape[axis:]):
        function = f"stack_exactly::<_, {rank}, _>"
    else:
        function = f"Tensor::stack::<{rank}>"
    return code(f"{function}({{}}, {{}})", w.use(items), axis)
