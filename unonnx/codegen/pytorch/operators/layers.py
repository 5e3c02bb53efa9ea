"""Layers: a field when the weights are the module's own, and a function call otherwise."""

from typing import Any

from unonnx.codegen.emit.emitters import Emitters
from unonnx.codegen.emit.tensors import Stored, stored_size
from unonnx.codegen.ir import dims, ops
from unonnx.codegen.ir.dtypes import FLOATS, HALVES, INT64
from unonnx.codegen.ir.emptiness import may_be_empty
from unonnx.codegen.ir.graph import Node
from unonnx.codegen.passes.rewriting import Replacement
from unonnx.codegen.pytorch.operators.reductions import matmul
from unonnx.codegen.pytorch.syntax import call, literal, optional, per_axis, tuple_of
from unonnx.codegen.pytorch.writer import TorchWriter, stored_dtype
from unonnx.codegen.source.code import Argument, Code, Unless, code

EMITTERS = Emitters[TorchWriter]()


def _add(
    w: TorchWriter,
    node: Node,
    layer: str,
    *arguments: Argument | Unless,
    tensors: dict[str, Stored] | None = None,
    **keywords: Argument | None,
) -> Code:
    """Add the layer, and give the expression for it."""
    if tensors is None:
        pairs = zip(("weight", "bias"), node.inputs[1:], strict=False)
        tensors = {name: Stored(value) for name, value in pairs if value}
    dtype = stored_dtype(node.output.dtype) if tensors else None
    build = call(layer, *arguments, **keywords, dtype=dtype)
    return w.layer(node, layer, build, tensors)


def _apply(w: TorchWriter, node: Node, layer: str, *arguments: Any, **keywords: Any) -> Code:
    """Add the layer, and call it on the node's first operand."""
    return w.compute(node, _add(w, node, layer, *arguments, **keywords), w.use(node.operands[0]))


def _functional(
    w: TorchWriter,
    node: Node,
    function: str,
    *extra: Argument | Unless,
    **keywords: Argument | None,
) -> Code:
    return w.compute(node, function, *map(w.use, node.operands), *extra, **keywords)


def _no_bias(node: Node) -> str | None:
    return None if node.inputs[2] else "False"


def _epsilon(node: Node) -> str | None:
    text = literal(node.attrs["epsilon"])
    return None if text == "1e-5" else text


@EMITTERS.emits("linear")
def linear(w: TorchWriter, node: Node) -> Code:
    (_, weight, *bias), transposed = node.operands, node.attrs["transposed"]
    if not w.owns(node):
        if not transposed:
            return _functional(w, node, "F.linear")
        product = matmul(w, node)
        return code("{} + {}", product, w.use(bias[0])) if bias else product
    tensors = {"weight": Stored(weight, transposed)} | ({"bias": Stored(bias[0])} if bias else {})
    sizes = (
        stored_size(weight, 1 - transposed, "in_features"),
        stored_size(weight, transposed, "out_features"),
    )
    return _apply(w, node, "nn.Linear", *sizes, tensors=tensors, bias=_no_bias(node))


@EMITTERS.emits("embedding")
def embedding(w: TorchWriter, node: Node) -> Code:
    if not w.owns(node):
        return _functional(w, node, "F.embedding")
    table = node.operands[1]
    return _apply(
        w, node, "nn.Embedding", stored_size(table, 0, "entries"), stored_size(table, 1, "features")
    )


def _is_plain_conv(node: Node) -> bool:
    window = node.attrs["window"]
    return node.operands[0].dtype in FLOATS and window.is_symmetric and window.rank <= 3


@EMITTERS.emits("conv", "conv_transpose", when=_is_plain_conv)
def conv(w: TorchWriter, node: Node) -> Code:
    weight, window, groups = node.operands[1], node.attrs["window"], node.attrs["groups"]
    options = [
        optional("stride", window.strides, 1),
        optional("padding", window.padding, 0),
        optional("dilation", window.dilations, 1),
        optional("groups", [groups], 1),
    ]
    is_transposed = node.op == "conv_transpose"
    if is_transposed:
        options.append(optional("output_padding", node.attrs["output_padding"], 0))
    if not w.owns(node):
        return _functional(w, node, f"F.{node.op}{window.rank}d", *options)
    if is_transposed:
        sizes = (
            stored_size(weight, 0, "in_channels"),
            stored_size(weight, 1, "out_channels", groups),
        )
    else:
        sizes = (
            stored_size(weight, 1, "in_channels", groups),
            stored_size(weight, 0, "out_channels"),
        )
    layer = f"nn.Conv{'Transpose' * is_transposed}{window.rank}d"
    kernel = per_axis(window.kernel, "kernel_size")
    return _apply(w, node, layer, *sizes, kernel, *options, bias=_no_bias(node))


def _is_plain_pool(node: Node) -> bool:
    window = node.attrs["window"]
    is_narrow = all(
        2 * pad <= size for pad, size in zip(window.padding, window.kernel, strict=True)
    )
    if node.op == "avg_pool":
        # The 3-D kernel has no half precision on the CPU, and refuses an input smaller than itself.
        sizes = zip(node.operands[0].shape[2:], window.kernel, strict=True)
        is_small = any(isinstance(size, int) and size < kernel for size, kernel in sizes)
        if max(window.dilations) > 1 or (
            window.rank == 3 and (is_small or node.output.dtype in HALVES)
        ):
            return False
    return _is_plain_conv(node) and is_narrow


def _pool_options(window: ops.Window) -> dict[str, Any]:
    return {
        "stride": per_axis(window.strides, "stride") if window.strides != window.kernel else None,
        "padding": per_axis(window.padding, "padding") if any(window.padding) else None,
        "dilation": per_axis(window.dilations, "dilation") if max(window.dilations) > 1 else None,
        "ceil_mode": "True" if window.ceil_mode else None,
    }


@EMITTERS.emits("max_pool", "avg_pool", when=_is_plain_pool)
def pool(w: TorchWriter, node: Node) -> Code:
    window = node.attrs["window"]
    return _apply(
        w,
        node,
        f"nn.{'Max' if node.op == 'max_pool' else 'Avg'}Pool{window.rank}d",
        per_axis(window.kernel, "kernel_size"),
        **_pool_options(window),
        count_include_pad=None if node.attrs.get("count_pads", True) else "False",
    )


@EMITTERS.emits("max_positions", when=_is_plain_pool)
def max_positions(w: TorchWriter, node: Node) -> Code:
    window = node.attrs["window"]
    function, kernel = f"F.max_pool{window.rank}d", per_axis(window.kernel, "kernel_size")
    both = _functional(w, node, function, kernel, **_pool_options(window), return_indices="True")
    return code("{}[1]", both)


@EMITTERS.emits("prelu")
def prelu(w: TorchWriter, node: Node) -> Code:
    if not w.owns(node):
        return _functional(w, node, "F.prelu")
    return _apply(w, node, "nn.PReLU", stored_size(node.operands[1], 0, "channels"))


@EMITTERS.emits("batch_norm")
def batch_norm(w: TorchWriter, node: Node) -> Code:
    x, weight, bias, mean, variance = node.operands
    if not w.owns(node) or x.rank > 5:
        operands = map(w.use, (x, mean, variance, weight, bias))
        return call("F.batch_norm", *operands, eps=_epsilon(node))
    names = ("weight", "bias", "running_mean", "running_var", "num_batches_tracked")
    stored = (weight, bias, mean, variance, ops.constant(0, INT64))
    tensors = dict(zip(names, map(Stored, stored), strict=True))
    layer = f"nn.BatchNorm{max(x.rank - 2, 1)}d"
    return _apply(
        w, node, layer, stored_size(weight, 0, "channels"), tensors=tensors, eps=_epsilon(node)
    )


@EMITTERS.emits("layer_norm", "rms_norm")
def trailing_norm(w: TorchWriter, node: Node) -> Code:
    (x, *weights), count = node.operands, node.attrs["count"]
    is_rms = node.op == "rms_norm"
    eps = literal(node.attrs["epsilon"]) if is_rms else _epsilon(node)
    if not w.owns(node):
        return call(
            f"F.{node.op}", w.use(x), w.shape(x.shape[-count:]), *map(w.use, weights), eps=eps
        )
    sizes = [stored_size(weights[0], axis, "features") for axis in range(count)]
    shape = sizes[0] if count == 1 else tuple_of(sizes)
    if is_rms:
        return _apply(w, node, "nn.RMSNorm", shape, eps=eps)
    return _apply(w, node, "nn.LayerNorm", shape, eps=eps, bias=_no_bias(node))


def _may_be_one(size: dims.Dim) -> bool:
    is_multiple = all(factor > 1 for _, factor in dims.terms(size))
    return not is_multiple and dims.equal(size, 1) != 0


@EMITTERS.emits("group_norm")
def group_norm(w: TorchWriter, node: Node) -> Code:
    (x, *weights), groups = node.operands, w.size(node.attrs["groups"], "groups")
    # F.group_norm and the layer refuse a single element for each group of a single sample.
    may_be_single = _may_be_one(x.size // node.attrs["groups"])
    if not w.owns(node):
        function = "torch.group_norm" if may_be_single else "F.group_norm"
        return call(function, w.use(x), groups, *map(w.use, weights), eps=_epsilon(node))
    channels = stored_size(weights[0], 0, "channels")
    layer = _add(w, node, "nn.GroupNorm", groups, channels, eps=_epsilon(node))
    is_odd = may_be_single or may_be_empty(*x.shape[1:])
    return code("group_norm({}, {})" if is_odd else "{}({})", layer, w.use(x))


@EMITTERS.lowers("attention")
def mask_of_rank_two(node: Node) -> Replacement:
    query, key, value, mask = node.inputs
    if not (query and key and value and mask and mask.rank < 2):
        return None
    return ops.like(node, [query, key, value, ops.with_rank(mask, 2)], query.dtype)


@EMITTERS.emits("attention")
def attention(w: TorchWriter, node: Node) -> Code:
    mask, scale = node.inputs[3], node.attrs["scale"]
    return w.compute(
        node,
        "F.scaled_dot_product_attention",
        *map(w.use, node.operands[:3]),
        attn_mask=w.use(mask) if mask else None,
        scale=None if scale is None else literal(scale),
    )
