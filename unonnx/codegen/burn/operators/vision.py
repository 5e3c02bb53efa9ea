"""Operators on images and signals."""

from unonnx.codegen.burn.writer import BurnWriter
from unonnx.codegen.emit.emitters import Emitters
from unonnx.codegen.ir import ops
from unonnx.codegen.ir.dtypes import FLOAT32, FLOAT64, FLOATS
from unonnx.codegen.ir.graph import Node
from unonnx.codegen.ir.ops import vision
from unonnx.codegen.passes.nearest import is_nearest_by_sizes, rounds_alike
from unonnx.codegen.passes.rewriting import Replacement
from unonnx.codegen.source.code import Argument, Code, code, joined

EMITTERS = Emitters[BurnWriter]()

_MODES = {"nearest": "Nearest", "linear": "Bilinear", "cubic": "Bicubic"}


def _is_wide_float(node: Node) -> bool:
    return node.output.dtype in (FLOAT32, FLOAT64)


def _burn_can_interpolate(node: Node) -> bool:
    """Burn samples by the ratio of the sizes, even when it is given factors."""
    (x,), (sizes, factors, mode, _) = node.operands, node.attrs.values()
    for old, new, factor in zip(x.shape[2:], sizes, factors or (), strict=False):
        if factor < 1 and new * round(1 / factor) != old:
            return False
    return _is_wide_float(node) and (mode != "nearest" or rounds_alike(node, "float64"))


@EMITTERS.lowers("interpolate")
def signal_as_image(node: Node) -> Replacement:
    (x,), (sizes, factors, *method) = node.operands, node.attrs.values()
    if x.rank != 3 or not _burn_can_interpolate(node):
        return None
    image = vision.interpolate(ops.unsqueeze(x, 2), (1, *sizes), factors and (1, *factors), *method)
    return ops.squeeze(image, 2)


@EMITTERS.emits(
    "interpolate", when=lambda node: node.output.rank == 4 and _burn_can_interpolate(node)
)
def interpolate(w: BurnWriter, node: Node) -> Code:
    (x,), (sizes, factors, mode, align_corners) = node.operands, node.attrs.values()
    options = f"InterpolateOptions::new(InterpolateMode::{_MODES[mode]})"
    if mode != "nearest" and not align_corners:
        options += ".with_align_corners(false)"
    if factors:
        extent = code(f"{options}.with_scale_factor({[float(factor) for factor in factors]})")
    else:
        extent = code(f"{options}.with_output_size({{}})", w.shape(sizes))
    return code("module::interpolate({}, {})", w.use(x), extent)


@EMITTERS.emits("interpolate", when=is_nearest_by_sizes)
def resize_nearest(w: BurnWriter, node: Node) -> Code:
    return code("resize_nearest({}, &{})", w.use(node.operands[0]), w.shape(node.attrs["sizes"]))


def _burn_can_sample(node: Node) -> bool:
    return _is_wide_float(node) and node.output.rank == 4 and node.attrs["mode"] != "cubic"


@EMITTERS.emits("grid_sample", when=_burn_can_sample)
def grid_sample(w: BurnWriter, node: Node) -> Code:
    mode, padding, align_corners = node.attrs.values()
    options = f"GridSampleOptions::new(InterpolateMode::{_MODES[mode]})"
    if padding != "zeros":
        options += f".with_padding_mode(GridSamplePaddingMode::{padding.title()})"
    if align_corners:
        options += ".with_align_corners(true)"
    return code(f"{{}}.grid_sample_2d({{}}, {options})", *map(w.use, node.operands))


@EMITTERS.emits("suppress_overlaps")
def suppress_overlaps(w: BurnWriter, node: Node) -> Code:
    boxes, scores, *thresholds = node.operands
    overlap, *least_score = (
        w.scalar(x, boxes) or code("{}.into_scalar::<f64>()", w.use(x)) for x in thresholds
    )
    arguments: list[Argument] = [w.use(boxes), w.use(scores), w.ints.size(node.attrs["limit"])]
    arguments += [overlap, code("Some({})", least_score[0]) if least_score else "None"]
    return code("non_max_suppression({})", joined(arguments))


@EMITTERS.emits("frames")
def frames(w: BurnWriter, node: Node) -> Code:
    (x,), sizes = node.operands, map(w.size, node.attrs.values())
    return code(f"{{}}.unfold::<{x.rank + 1}, _>({x.rank - 1}, {{}}, {{}})", w.use(x), *sizes)


@EMITTERS.emits("convolve", when=lambda node: node.output.dtype in FLOATS)
def convolve(w: BurnWriter, node: Node) -> Code:
    strides, dilations, groups, is_transposed = node.attrs["steps"]
    none = [0] * len(strides)
    settings = [list(strides), none, *[none] * is_transposed, list(dilations), groups]
    options = f"Conv{'Transpose' * is_transposed}Options::new({', '.join(map(str, settings))})"
    function = f"module::conv{'_transpose' * is_transposed}{len(strides)}d"
    return code(f"{function}({{}}, {{}}, None, {options})", *map(w.use, node.operands))
