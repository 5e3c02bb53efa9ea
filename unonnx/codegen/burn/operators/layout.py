"""Operators that make tensors or rearrange them."""

import math

from unonnx.codegen.burn.syntax import literal, rank_of
from unonnx.codegen.burn.writer import BurnWriter
from unonnx.codegen.emit.emitters import Emitters
from unonnx.codegen.ir import dims, ops
from unonnx.codegen.ir.builder import emit
from unonnx.codegen.ir.dims import Shape
from unonnx.codegen.ir.dtypes import BOOL, FLOAT32, FLOATS, INT64
from unonnx.codegen.ir.emptiness import empties, is_filled, may_be_empty
from unonnx.codegen.ir.graph import Node
from unonnx.codegen.passes.empty_axes import filled_unless
from unonnx.codegen.passes.rewriting import Replacement, made_by, used_once
from unonnx.codegen.source.code import Code, as_array, bracketed, code, joined
from unonnx.codegen.source.shapes import inserted_axes, merged_axes, swapped_axes

EMITTERS = Emitters[BurnWriter]()


def _reads_zeros_right(old: Shape, new: Shape) -> bool:
    """Burn's `reshape` and `unsqueeze` take a size of 0 for "keep this axis"."""
    return all(empties(size, old[axis : axis + 1]) for axis, size in enumerate(new))


@EMITTERS.lowers("reshape")
def one_reshape(node: Node) -> Replacement:
    """A decomposition may end in a reshape that the graph reshapes again."""
    inner = made_by(node.operands[0], "reshape")
    is_private = inner and used_once(inner.output) and inner.origin.scope == node.origin.scope
    return ops.like(node, inner.inputs, node.output.dtype) if inner and is_private else None


@EMITTERS.emits("reshape")
def reshape(w: BurnWriter, node: Node) -> Code:
    (x,), rank = node.operands, rank_of(node.output)
    old, new = x.shape or (1,), node.output.shape or (1,)
    if old == new:
        return w.use(x)
    if (dropped := inserted_axes(new, old)) and len(dropped) == 1:
        return code(f"{{}}.squeeze_dim::<{rank}>({dropped[0]})", w.use(x))
    if merged := merged_axes(old, new):
        return code(f"{{}}.flatten::<{rank}>({{}})", w.use(x), joined(merged))
    if not _reads_zeros_right(old, new):
        return code("reshape_exactly({}, {})", w.use(x), w.shape(new))
    if added := inserted_axes(old, new):
        if added == list(range(len(added))):
            return code(f"{{}}.unsqueeze::<{rank}>()", w.use(x))
        if len(added) == 1:
            return code(f"{{}}.unsqueeze_dim::<{rank}>({added[0]})", w.use(x))
        return code(f"{{}}.unsqueeze_dims::<{rank}>(&{added})", w.use(x))
    return code("{}.reshape({})", w.use(x), w.shape(new))


EMITTERS.rows({"same": "{}"})


@EMITTERS.emits("squeeze_all")
def squeeze_all(w: BurnWriter, node: Node) -> Code:
    rank = node.output.rank
    return code(f"{{}}.squeeze::<{rank}>()" if rank else "{}.reshape([1])", w.use(node.operands[0]))


@EMITTERS.lowers("transpose")
def into_heads(node: Node) -> Replacement:
    """Written out, this takes two lines for each of attention's three inputs."""
    spread = made_by(node.operands[0], "reshape")
    if not spread or node.attrs["perm"] != (0, 2, 1, 3) or not used_once(spread.output):
        return None
    (x,), (batch, length, heads, width) = spread.operands, spread.output.shape
    is_fixed = isinstance(heads, int) and isinstance(width, int) and x.dtype in FLOATS
    if not is_fixed or x.shape != (batch, length, heads * width) or may_be_empty(*x.shape):
        return None
    return emit("split_heads", [x], x.dtype, node.output.shape, heads=heads)


@EMITTERS.emits("split_heads")
def split_heads(w: BurnWriter, node: Node) -> Code:
    return code(
        "split_heads({}, {})", w.use(node.operands[0]), w.size(node.attrs["heads"], "heads")
    )


@EMITTERS.emits("transpose")
def transpose(w: BurnWriter, node: Node) -> Code:
    (x,), perm = node.operands, node.attrs["perm"]
    if x.rank == 2:
        return code("{}.transpose()", w.use(x))
    if swapped := swapped_axes(perm):
        return code("{}.swap_dims({})", w.use(x), joined(swapped))
    return code("{}.permute({})", w.use(x), bracketed(perm))


@EMITTERS.emits("expand")
def expand(w: BurnWriter, node: Node) -> Code:
    (x,), shape = node.operands, w.shape(node.output.shape)
    if may_be_empty(*node.output.shape):  # The plain form refuses a size of 0.
        return code(f"{{}}.expand::<{node.output.rank}, _>(Shape::new({{}}))", w.use(x), shape)
    return code("{}.expand({})", w.use(x), shape)


@EMITTERS.emits("tile")
def tile(w: BurnWriter, node: Node) -> Code:
    return code("{}.repeat(&{})", w.use(node.operands[0]), w.shape(node.attrs["repeats"]))


@EMITTERS.emits("concat")
def concat(w: BurnWriter, node: Node) -> Code:
    return code("Tensor::cat(vec![{}], {})", joined(map(w.use, node.operands)), node.attrs["axis"])


@EMITTERS.emits("stack")
def stack(w: BurnWriter, node: Node) -> Code:
    rank, axis = node.output.rank, node.attrs["axis"]
    is_plain = not may_be_empty(*node.output.shape[axis:])
    function = f"Tensor::stack::<{rank}>" if is_plain else f"stack_exactly::<_, {rank}, _>"
    return code(f"{function}(vec![{{}}], {axis})", joined(map(w.use, node.operands)))


@EMITTERS.emits("split")
def split(w: BurnWriter, node: Node) -> Code:
    axis, sizes = node.attrs.values()
    return as_array(code("split_into({}, {}, {})", w.use(node.operands[0]), w.shape(sizes), axis))


@EMITTERS.emits("slice")
def slice_axis(w: BurnWriter, node: Node) -> Code:
    (x,), (axis, start, stop, step) = node.operands, node.attrs.values()
    span = code(
        "{}..{}", "" if start == 0 else w.size(start), "" if stop == x.shape[axis] else w.size(stop)
    )
    if step != 1:
        stride = step if isinstance(step, int) else code("{} as isize", w.ints.number(step).code)
        span = code("s![{};{}]", span, stride)
    return code("{}.slice_dim({}, {})", w.use(x), axis, span)


@EMITTERS.emits("cut_to")
def cut_to(w: BurnWriter, node: Node) -> Code:
    """Burn clamps the end of a range."""
    (x, other), axis = node.operands, node.attrs["axis"]
    return code(f"{{}}.slice_dim({x.rank - 1}, ..{{}}.dims()[{axis}])", w.use(x), w.look(other))


@EMITTERS.lowers("index")
def index_of_vector(node: Node) -> Replacement:
    (x,), (axis, position) = node.operands, node.attrs.values()
    if x.rank > 1:
        return None
    start = dims.wrap(position, x.shape[0])
    return ops.reshape(ops.slice(x, axis, start, start + 1), [])


@EMITTERS.emits("index")
def index(w: BurnWriter, node: Node) -> Code:
    (x,), (axis, position) = node.operands, node.attrs.values()
    return code(
        f"{{}}.select_dim::<{x.rank - 1}>({axis}, {{}})", w.use(x), w.ints.natural(position)
    )


@EMITTERS.emits("flip")
def flip(w: BurnWriter, node: Node) -> Code:
    return code("{}.flip([{}])", w.use(node.operands[0]), node.attrs["axis"])


@EMITTERS.guards("triu", "tril")
def triangle_of_nothing(node: Node) -> Replacement:
    return filled_unless(is_filled(*node.output.shape), node)


@EMITTERS.emits("triu", "tril", when=lambda node: node.output.dtype != BOOL)
def triangle(w: BurnWriter, node: Node) -> Code:
    diagonal = w.ints.signed(node.attrs["diagonal"])
    return code(f"{{}}.{node.op}({{}})", w.use(node.operands[0]), diagonal)


def _burn_can_pad(node: Node) -> bool:
    """The fill is an f32, and reflecting can't go round more than once."""
    (x,), (pads, mode, value) = node.operands, node.attrs.values()
    if mode == "constant":
        is_exact = x.dtype == FLOAT32 or math.isinf(value) or value in range(-256, 257)
        return x.dtype != BOOL and is_exact
    widths = [(width, size) for pair, size in zip(pads, x.shape, strict=True) for width in pair]
    is_narrow = all(w == 0 or (isinstance(w, int) and dims.at_least(w, n) != 1) for w, n in widths)
    return x.dtype in FLOATS and (mode == "edge" or (mode == "reflect" and is_narrow))


@EMITTERS.guards("pad")
def reflection_of_nothing(node: Node) -> Replacement:
    """Burn wants something to reflect on every axis, padded or not."""
    axes = zip(node.output.shape, node.attrs["pads"], strict=True)
    others = (size for size, pair in axes if pair == (0, 0))
    return filled_unless(is_filled(*others), node) if node.attrs["mode"] == "reflect" else None


@EMITTERS.emits("pad", when=_burn_can_pad)
def pad(w: BurnWriter, node: Node) -> Code:
    (x,), (pads, mode, value) = node.operands, node.attrs.values()
    first = next(axis for axis, pair in enumerate(pads) if pair != (0, 0))
    pairs = [code("({}, {})", *w.pad_widths(pair)) for pair in pads[first:]]
    fill = literal(value).replace("f64::from(", "").replace(")", "").replace("f64", "f32")
    how = f"Constant({fill})" if mode == "constant" else mode.title()
    return code(f"{{}}.pad({{}}, PadMode::{how})", w.use(x), bracketed(pairs))


@EMITTERS.emits("full")
def full(w: BurnWriter, node: Node) -> Code:
    result, value = node.output, node.attrs["value"]
    if value in (0, 1):
        return w.create(result, "ones" if value else "zeros", w.shape(result.shape))
    return w.create(result, "full", w.shape(result.shape), literal(value, result.dtype))


@EMITTERS.emits("arange")
def arange(w: BurnWriter, node: Node) -> Code:
    start, stop = map(w.ints.signed, node.attrs.values())
    return code("Tensor::arange({}..{}, {})", start, stop, w.options(INT64))


@EMITTERS.emits("random")
def random(w: BurnWriter, node: Node) -> Code:
    moments = ", ".join(map(literal, node.attrs["moments"]))
    distribution = f"Distribution::{node.attrs['kind'].title()}({moments})"
    return w.create(node.output, "random", w.shape(node.output.shape), distribution)
