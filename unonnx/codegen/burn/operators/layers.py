"""Layers: a field when the weights are the module's own, and a function call otherwise."""

import math
from collections.abc import Sequence

from unonnx.codegen.burn.syntax import literal
from unonnx.codegen.burn.writer import BurnWriter
from unonnx.codegen.emit.emitters import Emitters
from unonnx.codegen.emit.tensors import Stored, stored_size
from unonnx.codegen.ir import ops
from unonnx.codegen.ir.dtypes import BOOL, FLOAT32, FLOATS
from unonnx.codegen.ir.emptiness import is_filled, may_be_empty
from unonnx.codegen.ir.graph import Node, Value
from unonnx.codegen.passes.empty_axes import filled_unless
from unonnx.codegen.passes.rewriting import Replacement
from unonnx.codegen.source.code import Argument, Code, Size, Unless, bracketed, code, joined
from unonnx.codegen.structure.weights import is_layer

EMITTERS = Emitters[BurnWriter]()
_KERNELS = {"Conv1d": "conv1d", "Conv2d": "conv2d", "MaxPool2d": "max_pool2d"}


def _add(
    w: BurnWriter,
    node: Node,
    layer: str,
    arguments: Sequence[Argument],
    options: Sequence[Argument] = (),
    names: Sequence[str] = ("weight", "bias"),
    is_transposed: bool = False,
) -> Code:
    """Add the layer, and give the expression for it."""
    pairs = enumerate(zip(names, node.inputs[1:], strict=False))
    tensors = {name: Stored(v, is_transposed and not at) for at, (name, v) in pairs if v}
    template = f"{layer}Config::new({{}}){{}}.init({'device' if tensors else ''})"
    build = code(template, joined(arguments), joined(options, ""))
    if layer == "BatchNorm":
        build = code("with_stored_statistics({})", build)
    return w.layer(node, layer, build, tensors)


def _apply(
    w: BurnWriter,
    node: Node,
    layer: str,
    arguments: Sequence[Argument],
    options: Sequence[Argument] = (),
    names: Sequence[str] = ("weight", "bias"),
) -> Code:
    """Add the layer, and call it on the node's first operand."""
    member = _add(w, node, layer, arguments, options, names)
    if layer in _KERNELS and w.has_kernel(node):
        return code(f"kernels::{_KERNELS[layer]}(&{{}}, {{}})", member, w.use(node.operands[0]))
    return code("{}.forward({})", member, w.use(node.operands[0]))


def _bias(w: BurnWriter, node: Node) -> Argument:
    bias = node.inputs[2]
    return code("Some({})", w.use(bias)) if bias else "None"


def _no_bias(node: Node) -> list[str]:
    return [] if node.inputs[2] else [".with_bias(false)"]


def _epsilon(node: Node) -> list[str]:
    text = literal(node.attrs["epsilon"])
    return [] if text == "1e-5" else [f".with_epsilon({text})"]


def _per_axis(sizes: Sequence[int], hint: str) -> Code:
    """One-dimensional layers take a number where the others take an array."""
    holes = [Size(size, hint) for size in sizes]
    return bracketed(holes) if len(holes) > 1 else code("{}", holes[0])


def _option(method: str, sizes: Sequence[int], default: int, hint: str = "") -> Unless:
    value = _per_axis(sizes, hint or method)
    return Unless((default,) * len(sizes), code(f".with_{method}({{}})", value))


def _padding(window: ops.Window) -> Unless:
    before, after = zip(*window.pads, strict=True)
    edges = [Size(edge, "padding") for edge in (before if window.rank == 3 else before + after)]
    template = f".with_padding(PaddingConfig{window.rank}d::Explicit({{}}))"
    return Unless((0,) * len(edges), code(template, joined(edges)))


@EMITTERS.emits("linear")
def linear(w: BurnWriter, node: Node) -> Code:
    (x, weight, *_), transposed = node.operands, node.attrs["transposed"]
    may_lack_batches = may_be_empty(*x.shape[:-2])
    if not w.owns(node):
        if x.rank > 1 and (may_lack_batches or not transposed):
            rows = code("{}.transpose()" if transposed else "{}", w.use(weight))
            return code("transposed_linear({}, {}, {})", w.use(x), rows, _bias(w, node))
        matrix = code("{}" if transposed else "{}.transpose()", w.use(weight))
        return code("module::linear({}, {}, {})", w.use(x), matrix, _bias(w, node))
    sizes = [
        stored_size(weight, 1 - transposed, "in_features"),
        stored_size(weight, transposed, "out_features"),
    ]
    layer = _add(w, node, "Linear", sizes, _no_bias(node), is_transposed=not transposed)
    if w.has_kernel(node):
        return code("kernels::linear(&{}, {})", layer, w.use(x))
    return code("linear(&{}, {})" if may_lack_batches else "{}.forward({})", layer, w.use(x))


@EMITTERS.lowers("embedding")
def embedding_of_matrix(node: Node) -> Replacement:
    indices, table = node.operands
    if indices.rank == 2:
        return None
    return ops.reshape(
        ops.embedding(ops.reshape(indices, [1, indices.size]), table), node.output.shape
    )


@EMITTERS.emits("embedding")
def embedding(w: BurnWriter, node: Node) -> Code:
    indices, table = node.operands
    if not w.owns(node):
        return code("module::embedding({}, {})", w.use(table), w.use(indices))
    sizes = [stored_size(table, 0, "entries"), stored_size(table, 1, "features")]
    return _apply(w, node, "Embedding", sizes)


def _is_plain_conv(node: Node) -> bool:
    window = node.attrs["window"]
    return node.output.dtype in FLOATS and (
        window.rank < 3 or (window.rank == 3 and window.is_symmetric)
    )


@EMITTERS.emits("conv", when=_is_plain_conv)
def conv(w: BurnWriter, node: Node) -> Code:
    (x, weight, *_), (window, groups) = node.operands, node.attrs.values()
    if not w.owns(node):
        settings = code(
            "ConvOptions::new_with_padding({}, {}, {}, {})",
            bracketed(Size(stride, "stride") for stride in window.strides),
            bracketed(code("({}, {})", *(Size(n, "padding") for n in p)) for p in window.pads),
            bracketed(Size(dilation, "dilation") for dilation in window.dilations),
            Size(groups, "groups"),
        )
        template = f"module::conv{window.rank}d({{}}, {{}}, {{}}, {{}})"
        return code(template, w.use(x), w.use(weight), _bias(w, node), settings)
    channels = [
        stored_size(weight, 1, "in_channels", groups),
        stored_size(weight, 0, "out_channels"),
    ]
    arguments_ = [
        joined(channels) if window.rank == 1 else bracketed(channels),
        _per_axis(window.kernel, "kernel_size"),
    ]
    options = [
        _option("stride", window.strides, 1),
        _padding(window),
        _option("dilation", window.dilations, 1),
        _option("groups", [groups], 1),
    ]
    return _apply(w, node, f"Conv{window.rank}d", arguments_, [*options, *_no_bias(node)])


@EMITTERS.emits("conv_transpose", when=_is_plain_conv)
def conv_transpose(w: BurnWriter, node: Node) -> Code:
    (x, weight, *_), (window, groups, extra) = node.operands, node.attrs.values()
    if not w.owns(node):
        lists = ", ".join(
            str(list(sizes)) for sizes in (window.strides, window.padding, extra, window.dilations)
        )
        options = f"ConvTransposeOptions::new({lists}, {groups})"
        template = f"module::conv_transpose{window.rank}d({{}}, {{}}, {{}}, {options})"
        return code(template, w.use(x), w.use(weight), _bias(w, node))
    channels = [
        stored_size(weight, 0, "in_channels"),
        stored_size(weight, 1, "out_channels", groups),
    ]
    return _apply(
        w,
        node,
        f"ConvTranspose{window.rank}d",
        [bracketed(channels), _per_axis(window.kernel, "kernel_size")],
        [
            _option("stride", window.strides, 1),
            _option("padding", window.padding, 0),
            _option("padding_out", extra, 0),
            _option("dilation", window.dilations, 1),
            _option("groups", [groups], 1),
            *_no_bias(node),
        ],
    )


def _is_plain_pool(node: Node) -> bool:
    """With uneven pads Burn pads first, and then counts the padding as data."""
    window = node.attrs["window"]
    is_dilated_mean = node.op == "avg_pool" and max(window.dilations) > 1
    is_simple = window.rank < 3 and window.is_symmetric and not is_dilated_mean
    return node.output.dtype in FLOATS and is_simple


@EMITTERS.emits("max_pool", "avg_pool", when=_is_plain_pool)
def pool(w: BurnWriter, node: Node) -> Code:
    window = node.attrs["window"]
    options: list[Argument] = [_padding(window), _option("dilation", window.dilations, 1)]
    if window.strides != window.kernel:
        method = "stride" if window.rank == 1 else "strides"
        options.insert(0, code(f".with_{method}({{}})", _per_axis(window.strides, "stride")))
    options += [".with_ceil_mode(true)"] * window.ceil_mode
    options += [".with_count_include_pad(false)"] * (not node.attrs.get("count_pads", True))
    layer = f"{'Max' if node.op == 'max_pool' else 'Avg'}Pool{window.rank}d"
    return _apply(w, node, layer, [_per_axis(window.kernel, "kernel_size")], options)


@EMITTERS.lowers("max_pool", "avg_pool")
def pool_of_volume(node: Node) -> Replacement:
    """Burn has no 3-D pools. A box can be pooled over its faces, and then over its depth."""
    (x,), window = node.operands, node.attrs["window"]
    if window.rank != 3:
        return None

    def pool_2d(image: Value, part: ops.Window) -> Value:
        if node.op == "max_pool":
            return ops.max_pool(image, part)
        return ops.avg_pool(image, part, node.attrs["count_pads"])

    (batch, channels, depth, *face), (kernel, strides, dilations, pads, ceil_mode) = x.shape, window
    across = ops.Window(kernel[1:], strides[1:], dilations[1:], pads[1:], ceil_mode)
    faces = pool_2d(ops.reshape(x, [batch, channels * depth, *face]), across)
    rows = ops.reshape(faces, [batch, channels, depth, faces.shape[2] * faces.shape[3]])
    deep = ops.Window(
        (kernel[0], 1), (strides[0], 1), (dilations[0], 1), (pads[0], (0, 0)), ceil_mode
    )
    return ops.reshape(pool_2d(rows, deep), node.output.shape)


@EMITTERS.emits("prelu")
def prelu(w: BurnWriter, node: Node) -> Code:
    if not w.owns(node):
        return code("activation::prelu({})", joined(map(w.use, node.operands)))
    count = stored_size(node.operands[1], 0, "channels")
    options = [Unless((1,), code(".with_num_parameters({})", count))]
    return _apply(w, node, "PRelu", [], options, ("alpha",))


def _is_norm_layer(node: Node) -> bool:
    """Burn's norms work on the last axis alone, and its RMS norm in f32."""
    is_exact = node.op != "rms_norm" or node.output.dtype.itemsize <= FLOAT32.itemsize
    is_plain = node.attrs.get("count", 1) == 1 and node.attrs["epsilon"] > 0
    return is_layer(node) and is_plain and is_exact


@EMITTERS.emits("batch_norm", when=lambda node: node.attrs["epsilon"] > 0)
def batch_norm(w: BurnWriter, node: Node) -> Code:
    if not w.owns(node):
        arguments: list[Argument] = [*map(w.use, node.operands), literal(node.attrs["epsilon"])]
        return code("module::batch_norm({})", joined(arguments))
    names = ("gamma", "beta", "running_mean", "running_var")
    channels = stored_size(node.operands[1], 0, "channels")
    return _apply(w, node, "BatchNorm", [channels], _epsilon(node), names)


@EMITTERS.emits("layer_norm", "rms_norm", when=_is_norm_layer)
def trailing_norm(w: BurnWriter, node: Node) -> Code:
    x, weight = node.operands[:2]
    is_rms, epsilon = node.op == "rms_norm", literal(node.attrs["epsilon"])
    if not w.owns(node):
        if is_rms:
            return code("rms_norm({}, {}, {})", w.use(x), w.use(weight), epsilon)
        return code(
            "module::layer_norm({}, {}, {}, {})", w.use(x), w.use(weight), _bias(w, node), epsilon
        )
    options = _epsilon(node) + ([] if is_rms else _no_bias(node))
    layer = "RmsNorm" if is_rms else "LayerNorm"
    return _apply(w, node, layer, [stored_size(weight, 0, "features")], options, ("gamma", "beta"))


def _is_group_norm_layer(node: Node) -> bool:
    """Burn's refuses a tensor of two elements or fewer."""
    fixed = (size for size in node.output.shape if isinstance(size, int))
    return _is_norm_layer(node) and math.prod(fixed) > 2


@EMITTERS.emits("group_norm", when=_is_group_norm_layer)
def group_norm(w: BurnWriter, node: Node) -> Code:
    groups = w.size(node.attrs["groups"], "groups")
    if not w.owns(node):
        return code(
            "group_norm({}, {}, {})",
            joined(map(w.use, node.operands)),
            groups,
            literal(node.attrs["epsilon"]),
        )
    arguments: list[Argument] = [groups, stored_size(node.operands[1], 0, "channels")]
    layer = _add(w, node, "GroupNorm", arguments, _epsilon(node), ("gamma", "beta"))
    is_plain = not may_be_empty(*node.output.shape)
    template = "{}.forward({})" if is_plain else "normalize_groups(&{}, {})"
    return code(template, layer, w.use(node.operands[0]))


def _masks(w: BurnWriter, mask: Value | None, like: Value) -> Code:
    """Burn takes a mask of what is hidden, and then one to add."""
    if mask is None:
        return code("None, None")
    return code(
        "Some(!{}), None" if mask.dtype == BOOL else "None, Some({})", w.aligned(mask, like)
    )


def _is_grouped(node: Node) -> bool:
    query, key, value = (x.shape[1] for x in node.operands[:3])
    return "decoding" in node.attrs and isinstance(key, int) and query != key == value


@EMITTERS.guards("attention")
def attention_without_heads(node: Node) -> Replacement:
    return filled_unless(is_filled(node.output.shape[1]), node)


@EMITTERS.lowers("attention")
def keys_for_each_sample(node: Node) -> Replacement:
    """Burn broadcasts only the mask."""
    query, key, value, mask = node.inputs
    assert query and key and value
    leading = (query.shape[0], key.shape[1] if _is_grouped(node) else query.shape[1])
    stretched = [ops.stretch(x, leading + x.shape[2:]) for x in (key, value)]
    if stretched == [key, value]:
        return None
    return ops.like(node, [query, *stretched, mask], query.dtype)


@EMITTERS.emits("attention")
def attention(w: BurnWriter, node: Node) -> Code:
    scale, options = node.attrs["scale"], "Default::default()"
    if scale is not None:
        options = f"AttentionModuleOptions {{ scale: Some({literal(scale)}), ..{options} }}"
    tensors = joined(map(w.use, node.operands[:3]))
    function = f"{'kernels' if w.has_kernel(node) else 'module'}::attention"
    start = f"grouped_attention({function}, " if _is_grouped(node) else f"{function}("
    return code(start + "{}, {}, {})", tensors, _masks(w, node.inputs[3], node.output), options)
