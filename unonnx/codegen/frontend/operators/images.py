"""Operators that sample an image at given points, or rearrange it in blocks."""

from collections.abc import Sequence

from unonnx.codegen.frontend.operators.windows import Ints
from unonnx.codegen.frontend.registry import Translations, choice, fixed, sized
from unonnx.codegen.ir import dims, ops
from unonnx.codegen.ir.dims import Dim
from unonnx.codegen.ir.dtypes import FLOATS, DType
from unonnx.codegen.ir.graph import Unsupported, Value
from unonnx.codegen.ir.ops import sampling, vision
from unonnx.codegen.ir.ops.windows import add_patches

operator = Translations()


@operator("GridSample")
def grid_sample(
    x: Value,
    grid: Value,
    *,
    align_corners: int = 0,
    mode: str = "linear",
    padding_mode: str = "zeros",
) -> Value:
    choice("mode", mode, "nearest", "linear", "bilinear", "cubic", "bicubic")
    choice("padding_mode", padding_mode, "zeros", "border", "reflection")
    if x.dtype not in FLOATS:
        raise Unsupported("only floats can be sampled")
    wide = sampling.widened(x)
    points, mode = ops.cast(grid, wide.dtype), mode.removeprefix("bi")
    result = vision.grid_sample(wide, points, mode, padding_mode, bool(align_corners))
    return ops.cast(result, x.dtype)


def _centres(size: Dim, align_corners: int, dtype: DType) -> Value:
    """The elements of an axis from -1 to 1. onnxruntime aligns a lone one with the end."""
    doubled = sampling.counting(size, dtype) * 2
    if align_corners:
        return (doubled - 2 * (size - 1)) / dims.maximum(size - 1, 1) + 1
    return (doubled + 1) / size - 1


@operator("AffineGrid")
def affine_grid(theta: Value, size: Value, *, align_corners: int = 0) -> Value:
    space = ops.read_ints(sized(size, theta.shape[1] + 2), 0, dims.MAX_SIZE)[2:]
    rank = len(space)
    with ops.function("affine_grid"):
        wide = sampling.widened(theta)
        columns = ops.reshape(wide, [theta.shape[0], *[1] * rank, rank, rank + 1])
        grid = ops.index(columns, -1, rank)
        for axis, length in enumerate(space):  # The matrix lists the last axis first.
            centres = ops.along(_centres(length, align_corners, wide.dtype), axis, rank + 1)
            grid = grid + centres * ops.index(columns, -1, rank - 1 - axis)
        return ops.cast(grid, theta.dtype)


@operator("DepthToSpace")
def depth_to_space(x: Value, *, blocksize: int, mode: str = "DCR") -> Value:
    choice("mode", mode, "DCR", "CRD")
    return vision.depth_to_space(x, blocksize, mode == "CRD")


@operator("SpaceToDepth")
def space_to_depth(x: Value, *, blocksize: int, mode: str = "DCR") -> Value:
    choice("mode", mode, "DCR", "CRD")
    return vision.space_to_depth(x, blocksize, mode == "CRD")


@operator("Col2Im")
def col2im(
    x: Value,
    image_shape: Value,
    block_shape: Value,
    *,
    dilations: Ints = None,
    pads: Sequence[int] = (),
    strides: Ints = None,
) -> Value:
    if known_rank := len(strides or dilations or ()) or len(pads) // 2:
        image_shape = sized(image_shape, known_rank)
    if not isinstance((image_shape := sized(image_shape, block_shape.size)).size, int):
        raise ops.LengthUnknown(image_shape.size, range(1, 4))
    image = tuple(ops.read_ints(image_shape, 0, dims.MAX_SIZE))
    rank = len(image)
    kernel = tuple(ops.read_ints(sized(block_shape, rank), 1, dims.MAX_SIZE))
    known, edges = fixed(kernel), pads or [0] * 2 * rank
    window = ops.Window(
        tuple(known or [1] * rank),
        tuple(strides or [1] * rank),
        tuple(dilations or [1] * rank),
        tuple(zip(edges[:rank], edges[rank:], strict=True)),
    )
    return vision.fold_columns(x, image, window) if known else add_patches(x, image, kernel, window)
