"""Make `forward` raise for other sizes than the file's, where its code is made for those."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import takewhile

from unonnx.codegen.batching.layer_rules import ELEMENT_WISE
from unonnx.codegen.ir import dims, ops
from unonnx.codegen.ir.builder import building
from unonnx.codegen.ir.dims import Atom, Dim, Shape
from unonnx.codegen.ir.graph import (
    BatchAxes,
    Block,
    FixedBatch,
    Model,
    Node,
    Value,
    node_formulas,
    value_formulas,
)
from unonnx.codegen.ir.ops.recurrent import GATES
from unonnx.codegen.passes.liveness import drop_dead

# The file's graph for other inputs, or None if it can't be translated for them.
Translate = Callable[[Sequence[Value]], Block | None]

# No pass and no target makes these depend on a size that their attributes don't name.
_FOR_ANY_SIZE = {
    *ELEMENT_WISE,
    *GATES,
    *("transpose", "concat", "take", "embedding", "softmax", "log_softmax", "argmax", "argmin"),
    *("sum", "mean", "prod", "reduce_max", "reduce_min", "cumsum", "dynamic_quantize"),
    *("cumprod", "logsumexp", "block_linear"),
    *("matmul", "integer_matmul", "linear", "attention", "conv", "integer_conv", "conv_transpose"),
    *("batch_norm", "layer_norm", "rms_norm", "group_norm", "prelu"),
}
_ALONG_AXIS = ("slice", "split", "index", "flip", "take_along", "scatter_along", "argsort")


def guard_fixed_sizes(model: Model, declared: Sequence[Value], translate: Translate) -> None:
    """`declared` are the inputs as the file has them."""
    needed = _built_in_axes(declared, translate)
    readers: dict[Value, set[str]] = {}
    for node in model.body.walk():
        for value in node.operands:
            readers.setdefault(value, set()).add(node.op)
    batch: Dim | None = None
    with building(guards := Block()):
        for at, (x, axes) in enumerate(zip(model.body.inputs, needed, strict=True)):
            if isinstance(model.batch, FixedBatch) and x.rank > 1 and x.shape[0] == 1:
                axes.add(0)
            if isinstance(model.batch, BatchAxes) and (axis := model.batch.inputs[at]) is not None:
                # The first input gives the batch. A concatenation checks its operands by itself.
                is_open = batch is not None and readers.get(x) != {"concat"}
                axes = axes | {axis} if is_open else axes - {axis}
                batch = x.shape[axis]
            sizes = ("batch" if n == batch else n if isinstance(n, int) else "_" for n in x.shape)
            message = f"expected an input of shape [{', '.join(map(str, sizes))}]"
            ops.require_sizes(x, {axis: x.shape[axis] for axis in axes}, message)
    model.body.nodes[:0] = guards.nodes


def _built_in_axes(declared: Sequence[Value], translate: Translate) -> list[set[int]]:
    """For each input, the fixed axes whose sizes may have found their way into the code.

    Import folds them away, so the file is translated once more with a symbol for each.
    """
    fixed = [
        {axis for axis, size in enumerate(x.shape) if isinstance(size, int) and not x.is_list}
        for x in declared
    ]
    if not any(fixed):
        return fixed
    # All symbols are new, since what a translation learns of a size is kept in its symbol.
    inputs = [
        replace(x, shape=x.shape if x.is_list else tuple(dims.axis_size() for _ in x.shape))
        for x in declared
    ]
    body = translate(inputs)
    if body is None:
        return fixed
    drop_dead(body)
    sizes = [size for node in body.walk() for size in _sizes_used(node)]
    sizes += [size for value in body.outputs for size in value_formulas(value)]
    used: set[Atom] = {symbol for size in sizes for symbol in dims.symbols(size)}
    return [
        {axis for axis in axes if dims.as_atom(x.shape[axis]) in used}
        for x, axes in zip(inputs, fixed, strict=True)
    ]


def _sizes_used(node: Node) -> Iterator[Dim]:
    if node.op == "reshape" and not node.operands[0].is_free:
        yield from _split_sizes(node.operands[0].shape, node.output.shape)
        return
    yield from node_formulas(node)
    if node.op == "index" and node.output.rank:
        return
    if node.op in _ALONG_AXIS:
        yield from (x.shape[node.attrs["axis"]] for x in node.operands)
    elif node.op in ("max_pool", "avg_pool"):
        yield from node.operands[0].shape[2:] if node.attrs["window"].ceil_mode else ()
    elif node.op not in _FOR_ANY_SIZE and (node.op, node.attrs.get("mode")) != ("pad", "constant"):
        yield from (size for x in node.operands for size in x.shape)
    for block in node.blocks:
        # What a branch or a loop gives has new symbols for the sizes that it doesn't keep.
        for inner, outer in zip(block.outputs, node.outputs, strict=True):
            yield from (size for size in inner.shape if size not in outer.shape)


def _split_sizes(old: Shape, new: Shape) -> Shape:
    """A reshape that only merges axes, or adds some of size 1, does so for any size or raises."""
    before, after = ([size for size in shape if size != 1] for shape in (old, new))
    for _ in range(2):
        kept = sum(1 for _ in takewhile(lambda p: p[0] == p[1], zip(before, after, strict=False)))
        before, after = before[kept:][::-1], after[kept:][::-1]
    return tuple(after) if len(after) > 1 else ()
