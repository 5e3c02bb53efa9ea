"""Operators that make tensors or rearrange them."""

from typing import Any

from unonnx.codegen.emit.emitters import Emitters
from unonnx.codegen.ir import dims, ops
from unonnx.codegen.ir.builder import cursor, emit
from unonnx.codegen.ir.dtypes import FLOATS, INT64
from unonnx.codegen.ir.emptiness import may_be_empty
from unonnx.codegen.ir.graph import Node, Value
from unonnx.codegen.passes.rewriting import Replacement, made_by, used_once
from unonnx.codegen.pytorch.syntax import call, literal, tuple_of
from unonnx.codegen.pytorch.writer import TorchWriter
from unonnx.codegen.source.code import Argument, Code, bracketed, code, joined
from unonnx.codegen.source.shapes import inserted_axes, merged_axes, swapped_axes

EMITTERS = Emitters[TorchWriter]()


def axis_text(axis: int, x: Value) -> int:
    """The last axis reads best as -1."""
    return -1 if axis == x.rank - 1 and axis > 1 else axis


def subscript(w: TorchWriter, x: Value, axis: int, index: Argument) -> Code:
    before = ["..."] if axis == x.rank - 1 and axis > 1 else [":"] * axis
    return code("{}[{}]", w.use(x), joined([*before, index]))


@EMITTERS.emits("reshape")
def reshape(w: TorchWriter, node: Node) -> Code:
    (x,), shape = node.operands, node.output.shape
    if added := inserted_axes(x.shape, shape):
        if len(added) == 1:
            return code("{}.unsqueeze({})", w.use(x), axis_text(added[0], node.output))
        marks = ["None" if axis in added else ":" for axis in range(added[-1] + 1)]
        return code("{}[{}]", w.use(x), joined(marks))
    if dropped := inserted_axes(shape, x.shape):
        return code("{}.squeeze({})", w.use(x), joined(axis_text(axis, x) for axis in dropped))
    if merged := merged_axes(x.shape, shape):
        bounds = merged if merged[1] < x.rank - 1 else merged[: int(merged[0] > 0)]
        return code("{}.flatten({})", w.use(x), joined(bounds))
    far = [size for size in shape if not w.ints.is_at_hand(size)]
    is_inferred = len(far) == 1 and not may_be_empty(*(n for n in shape if n != far[0]))
    sizes = [-1 if is_inferred and size in far else w.size(size) for size in shape]
    return code("{}.reshape({})", w.use(x), joined(sizes or ["()"]))


EMITTERS.rows({"squeeze_all": "{}.squeeze()", "copy": "{}.clone()", "same": "{}"})


@EMITTERS.lowers("if")
def of_any_rank(node: Node) -> Replacement:
    """Branches that differ only in the ranks of their tensors are the same code."""
    then, otherwise = node.blocks
    if not ops.varies_in_rank(node) or len(then.nodes) != len(otherwise.nodes):
        return None
    twins: dict[Value | None, Value | None] = {}
    for a, b in zip(then.nodes, otherwise.nodes, strict=True):
        if not (_ignores_rank(a) and (a.op, a.attrs) == (b.op, b.attrs)):
            return None
        if [twins.get(value, value) for value in a.inputs] != b.inputs:
            return None
        twins.update(zip(a.outputs, b.outputs, strict=True))
    if [twins.get(value, value) for value in then.outputs] != otherwise.outputs:
        return None
    kept = ops.usual_branch(node)
    cursor().block.nodes += kept.nodes
    return kept.outputs


def _ignores_rank(node: Node) -> bool:
    # A stored [1] is written as a number, which wouldn't add its axis to a scalar.
    if node.op in ops.BINARY:
        return not any(x.is_free and x.size == 1 and x.rank for x in node.operands)
    return node.op in (*ops.UNARY, "squeeze_all", "linear", "cast", "clip")


@EMITTERS.emits("transpose")
def transpose(w: TorchWriter, node: Node) -> Code:
    (x,), perm = node.operands, node.attrs["perm"]
    if x.rank == 2:
        return code("{}.T", w.use(x))
    swapped = swapped_axes(perm)
    return code(
        "{}.transpose({})" if swapped else "{}.permute({})", w.use(x), joined(swapped or perm)
    )


@EMITTERS.emits("expand")
def expand(w: TorchWriter, node: Node) -> Code:
    (x,), shape = node.operands, node.output.shape
    old = (None,) * (len(shape) - x.rank) + x.shape
    sizes = [-1 if a == b else w.size(b) for a, b in zip(old, shape, strict=True)]
    return code("{}.expand({})", w.use(x), joined(sizes))


@EMITTERS.emits("tile")
def tile(w: TorchWriter, node: Node) -> Code:
    return code(
        "{}.repeat({})", w.use(node.operands[0]), joined(map(w.size, node.attrs["repeats"]))
    )


@EMITTERS.emits("concat", "stack")
def concat(w: TorchWriter, node: Node) -> Code:
    axis = axis_text(node.attrs["axis"], node.output)
    function = "torch.cat" if node.op == "concat" else "torch.stack"
    return call(function, bracketed(map(w.use, node.operands)), dim=axis or None)


@EMITTERS.emits("split")
def split(w: TorchWriter, node: Node) -> Code:
    (x,), sizes = node.operands, node.attrs["sizes"]
    axis = axis_text(node.attrs["axis"], x) or None
    if len(set(sizes)) == 1 and not may_be_empty(sizes[0]):
        return call(code("{}.chunk", w.use(x)), len(sizes), dim=axis)
    return call(code("{}.split", w.use(x)), bracketed(map(w.size, sizes)), dim=axis)


def _span(w: TorchWriter, size: dims.Dim, start: dims.Dim, stop: dims.Dim, step: dims.Dim) -> Code:
    def bound(position: dims.Dim, limit: dims.Dim) -> Argument:
        """Python clamps a bound and counts a negative one from the end, so leave that to it."""
        atom = dims.as_atom(position)
        if atom and atom.kind == "min" and limit in atom.args:
            other = atom.args[atom.args[0] == limit]
            position = other if dims.is_nonnegative(other) else position
            atom = dims.as_atom(position)
        from_end = (
            atom.args[0] if atom and atom.kind == "max" and atom.args[1] == 0 else position
        ) - size
        if isinstance(from_end, int) and from_end < 0 and not isinstance(position, int):
            return from_end
        return w.size(position)

    parts = ["" if start == 0 else bound(start, stop), "" if stop == size else bound(stop, size)]
    return joined([*parts, *([w.size(step)] if step != 1 else [])], ":")


@EMITTERS.emits("slice")
def slice_axis(w: TorchWriter, node: Node) -> Code:
    (x,), (axis, *span) = node.operands, node.attrs.values()
    return subscript(w, x, axis, _span(w, x.shape[axis], *span))


@EMITTERS.lowers("slice", "reshape")
def one_subscript(node: Node) -> Replacement:
    """x[:a][:, :b].unsqueeze(1) is x[:a, None, :b]."""
    added = inserted_axes(node.operands[0].shape, node.output.shape) if node.op == "reshape" else []
    x = node.output if node.op == "slice" else node.operands[0]
    spans: dict[int, tuple[dims.Dim, ...]] = {}
    while (cut := made_by(x, "slice", "subscript")) and cut.origin.scope == node.origin.scope:
        axis, *span = cut.attrs.values()
        earlier = {axis: tuple(span)} if cut.op == "slice" else dict(cut.attrs["spans"])
        is_shared = cut is not node and not used_once(x)
        if is_shared or cut.attrs.get("added") or earlier.keys() & spans.keys():
            break
        spans |= earlier
        x = cut.operands[0]
    if added is None or len(spans) + bool(added) < 2:
        return None
    attrs: dict[str, Any] = {"spans": tuple(spans.items()), "added": tuple(added)}
    return emit("subscript", [x], x.dtype, node.output.shape, **attrs)


@EMITTERS.emits("subscript")
def subscripts(w: TorchWriter, node: Node) -> Code:
    (x,), spans = node.operands, dict(node.attrs["spans"])
    marks: list[Argument] = [
        _span(w, size, *spans[axis]) if axis in spans else ":" for axis, size in enumerate(x.shape)
    ]
    for axis in node.attrs["added"]:
        marks.insert(axis, "None")
    while marks[-1] == ":":
        marks.pop()
    return code("{}[{}]", w.use(x), joined(marks))


@EMITTERS.emits("cut_to")
def cut_to(w: TorchWriter, node: Node) -> Code:
    x, other = node.operands
    return code("{}[..., : {}.shape[{}]]", w.use(x), w.look(other), node.attrs["axis"])


@EMITTERS.emits("index")
def index(w: TorchWriter, node: Node) -> Code:
    return subscript(w, node.operands[0], node.attrs["axis"], w.ints.signed(node.attrs["position"]))


@EMITTERS.emits("flip")
def flip(w: TorchWriter, node: Node) -> Code:
    (x,) = node.operands
    return code("{}.flip({})", w.use(x), axis_text(node.attrs["axis"], x))


@EMITTERS.emits("triu", "tril")
def triangle(w: TorchWriter, node: Node) -> Code:
    diagonal = node.attrs["diagonal"]
    offset = "" if diagonal == 0 else w.ints.signed(diagonal)
    return code(f"{{}}.{node.op}({{}})", w.use(node.operands[0]), offset)


def _padded_axes(node: Node) -> int:
    """How many of the last axes F.pad has to be told about."""
    pads = node.attrs["pads"]
    count = len(pads) - next(axis for axis, pair in enumerate(pads) if pair != (0, 0))
    return count if node.attrs["mode"] == "constant" else max(count, len(pads) - 2)


def _torch_can_pad(node: Node) -> bool:
    (x,), mode = node.operands, node.attrs["mode"]
    if mode == "constant":  # The fill passes through a double.
        return x.dtype in FLOATS or abs(node.attrs["value"]) < 2**53
    axes = list(zip(x.shape, node.attrs["pads"], strict=True))
    fits = all(_can_repeat(mode, width, size) for size, pair in axes for width in pair)
    # Only a batch may be empty, and it has channels between it and the padded axes.
    others = axes[1:] if x.rank - _padded_axes(node) == 2 else axes
    is_plain = x.dtype in FLOATS and not may_be_empty(*(n for n, pair in others if pair == (0, 0)))
    return is_plain and fits and _padded_axes(node) <= min(3, x.rank - 1)


def _can_repeat(mode: str, width: dims.Dim, size: dims.Dim) -> bool:
    """Torch goes round an axis once at most. For reflecting, so does onnxruntime."""
    if not isinstance(width, int):
        return False
    if mode == "wrap":
        return dims.at_least(size, width) == 1
    return width == 0 or dims.at_least(width, size) != 1


@EMITTERS.emits("pad", when=_torch_can_pad)
def pad(w: TorchWriter, node: Node) -> Code:
    (x,), (pads, mode, value) = node.operands, node.attrs.values()
    widths = [width for pair in pads[::-1][: _padded_axes(node)] for width in w.pad_widths(pair)]
    name = {"constant": None, "edge": '"replicate"', "wrap": '"circular"', "reflect": '"reflect"'}
    fill = w.limit(value, x.dtype, x) if mode == "constant" and value != 0 else None
    return call("F.pad", w.use(x), tuple_of(widths), mode=name[mode], value=fill)


@EMITTERS.emits("full")
def full(w: TorchWriter, node: Node) -> Code:
    value, dtype, shape = node.attrs["value"], node.output.dtype, w.shape(node.output.shape)
    if value in (0, 1):
        return w.create("torch.ones" if value else "torch.zeros", shape, dtype=dtype)
    return w.create("torch.full", shape, w.limit(value, dtype), dtype=dtype, implied=[INT64])


@EMITTERS.emits("arange")
def arange(w: TorchWriter, node: Node) -> Code:
    start, stop = node.attrs.values()
    bounds = [w.ints.signed(start), w.ints.signed(stop)] if start != 0 else [w.size(stop)]
    return w.create("torch.arange", *bounds, dtype=INT64, implied=[INT64])


@EMITTERS.emits("random")
def random(w: TorchWriter, node: Node) -> Code:
    first, second = node.attrs["moments"]
    is_uniform = node.attrs["kind"] == "uniform"
    function = "torch.rand" if is_uniform else "torch.randn"
    draw = w.create(function, w.shape(node.output.shape), dtype=node.output.dtype)
    if (spread := second - first if is_uniform else second) != 1:
        draw = code("{} * {}", draw, literal(spread))
    return code("{} - {}" if first < 0 else "{} + {}", draw, literal(abs(first))) if first else draw
