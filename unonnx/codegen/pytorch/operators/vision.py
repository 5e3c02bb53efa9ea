"""Operators on images and signals."""

from unonnx.codegen.emit.emitters import Emitters
from unonnx.codegen.ir.dtypes import FLOATS, HALVES
from unonnx.codegen.ir.graph import Node
from unonnx.codegen.passes.nearest import is_nearest_by_sizes, rounds_alike
from unonnx.codegen.pytorch.operators.layout import axis_text
from unonnx.codegen.pytorch.syntax import call, literal, optional, per_axis, tuple_of
from unonnx.codegen.pytorch.writer import TorchWriter
from unonnx.codegen.source.code import Argument, Code, code

EMITTERS = Emitters[TorchWriter]()

_PREFIXES = {3: "", 4: "bi", 5: "tri"}


def _true(flag: bool) -> str | None:
    return "True" if flag else None


def _torch_can_interpolate(node: Node) -> bool:
    x, mode = node.output, node.attrs["mode"]
    if x.dtype not in FLOATS or x.rank not in ((4,) if mode == "cubic" else _PREFIXES):
        return False
    return mode != "nearest" or rounds_alike(node, "float32")


@EMITTERS.emits("interpolate", when=_torch_can_interpolate)
def interpolate(w: TorchWriter, node: Node) -> Code:
    (x,), (sizes, factors, mode, align_corners) = node.operands, node.attrs.values()
    extent: dict[str, Argument]
    if factors:
        texts = [f"{factor:.12g}" for factor in factors]
        extent = {"scale_factor": texts[0] if len(set(texts)) == 1 else tuple_of(texts)}
    else:
        extent = {"size": w.shape(sizes) if len(sizes) > 1 else w.size(sizes[0])}
    name = mode if mode == "nearest" else _PREFIXES[x.rank] + mode
    return call(
        "F.interpolate", w.use(x), **extent, mode=f'"{name}"', align_corners=_true(align_corners)
    )


@EMITTERS.emits("interpolate", when=is_nearest_by_sizes)
def resize_nearest(w: TorchWriter, node: Node) -> Code:
    return call("resize_nearest", w.use(node.operands[0]), w.shape(node.attrs["sizes"]))


def _torch_can_sample(node: Node) -> bool:
    """In half precision its coordinates are too coarse."""
    x, ranks = node.output, (4,) if node.attrs["mode"] == "cubic" else (4, 5)
    return x.dtype in FLOATS and x.dtype not in HALVES and x.rank in ranks


@EMITTERS.emits("grid_sample", when=_torch_can_sample)
def grid_sample(w: TorchWriter, node: Node) -> Code:
    mode, padding, align_corners = node.attrs.values()
    return call(
        "F.grid_sample",
        *map(w.use, node.operands),
        mode={"linear": None, "cubic": '"bicubic"', "nearest": '"nearest"'}[mode],
        padding_mode=None if padding == "zeros" else f'"{padding}"',
        align_corners=str(align_corners),
    )


@EMITTERS.emits("depth_to_space", "space_to_depth", when=lambda node: node.attrs["channels_first"])
def shuffle(w: TorchWriter, node: Node) -> Code:
    function = "F.pixel_shuffle" if node.op == "depth_to_space" else "F.pixel_unshuffle"
    return call(function, w.use(node.operands[0]), w.size(node.attrs["block"], "factor"))


def _torch_can_fold(node: Node) -> bool:
    window = node.attrs["window"]
    return node.output.dtype in FLOATS and window.rank == 2 and window.is_symmetric


@EMITTERS.emits("fold_columns", when=_torch_can_fold)
def fold_columns(w: TorchWriter, node: Node) -> Code:
    image, window = node.attrs.values()
    return call(
        "F.fold",
        w.use(node.operands[0]),
        w.shape(image),
        per_axis(window.kernel, "kernel_size"),
        optional("dilation", window.dilations, 1),
        optional("padding", window.padding, 0),
        optional("stride", window.strides, 1),
    )


def _torch_can_normalise(node: Node) -> bool:
    """An even window leans to the other side in PyTorch."""
    x = node.output
    return node.attrs["size"] % 2 == 1 and x.rank > 2 and x.dtype not in HALVES


@EMITTERS.emits("response_norm", when=_torch_can_normalise)
def response_norm(w: TorchWriter, node: Node) -> Code:
    size, factors = node.attrs.values()
    named = dict(zip(("alpha", "beta", "k"), map(literal, factors), strict=True))
    return call("F.local_response_norm", w.use(node.operands[0]), size, **named)


@EMITTERS.emits("suppress_overlaps")
def suppress_overlaps(w: TorchWriter, node: Node) -> Code:
    boxes, scores, *thresholds = node.operands
    numbers = [w.scalar(x, boxes) or code("float({})", w.use(x)) for x in thresholds]
    limit = w.ints.size(node.attrs["limit"])
    return call("non_max_suppression", w.use(boxes), w.use(scores), limit, *numbers)


@EMITTERS.emits("fourier")
def fourier(w: TorchWriter, node: Node) -> Code:
    (real, imaginary), (kind, axis, length) = node.inputs, node.attrs.values()
    assert real
    signal = call("torch.complex", w.use(real), w.use(imaginary)) if imaginary else w.use(real)
    usual = 2 * (real.shape[axis] - 1) if kind == "irfft" else real.shape[axis]
    result = call(
        f"torch.fft.{kind}",
        signal,
        n=None if length == usual else w.size(length),
        dim=None if axis == real.rank - 1 else axis_text(axis, real),
    )
    if kind == "ifft" and not imaginary:  # This one is returned as a conjugated view.
        result = code("{}.resolve_conj()", result)
    return result if kind == "irfft" else call("torch.view_as_real", result)


@EMITTERS.emits("frames")
def frames(w: TorchWriter, node: Node) -> Code:
    (x,), sizes = node.operands, map(w.size, node.attrs.values())
    return code("{}.unfold({}, {}, {})", w.use(x), x.rank - 1, *sizes)


@EMITTERS.emits("convolve", when=lambda node: node.output.dtype in FLOATS)
def convolve(w: TorchWriter, node: Node) -> Code:
    steps = node.attrs["steps"]
    return call(
        f"F.conv{'_transpose' * steps.is_transposed}{len(steps.strides)}d",
        *map(w.use, node.operands),
        optional("stride", steps.strides, 1),
        optional("dilation", steps.dilations, 1),
        optional("groups", [steps.groups], 1),
    )
