import numpy as np
import pytest

from tests.codegen.harness import Suite, case, model_of, source_of
from unonnx.errors import ConversionError


def _conv(name, op, shape, weight, attributes, bias=4, **more):
    listed = f"<{attributes}>" if attributes else ""
    text = f"(float[{shape}] x) => (y) {{ y = {op}{listed}(x, w{', b' if bias else ''}) }}"
    return case(name, text, weights={"w": weight} | ({"b": (bias,)} if bias else {}), **more)


def _transposed(name, attributes, shape="N,2,L", weight=(2, 4, 3), **more):
    return _conv(name, "ConvTranspose", shape, weight, attributes, **more)


def _fused(activation, numbers=None):
    parameters = f", activation_params={numbers}" if numbers else ""
    attributes = f'pads=[1,1,1,1], activation="{activation}"{parameters}'
    return _conv(
        f"fused_{activation}", "com.microsoft.FusedConv", "N,2,5,5", (4, 2, 3, 3), attributes
    )


def _pad(name, mode, pads, shape="N,2,4,5", dtype="float", **more):
    text = f'({dtype}[{shape}] x) => (y) {{ y = Pad<mode="{mode}">(x, pads) }}'
    return case(name, text, weights={"pads": np.array(pads)}, **more)


class TestConvolutions(Suite):
    snapshot = "convolutions"
    cases = (
        _conv("plain", "Conv", "N,2,H,W", (4, 2, 3, 3), "strides=[2,2], pads=[1,1,1,1]"),
        _conv("same", "Conv", "N,2,H,W", (4, 2, 3, 3), 'strides=[2,2], auto_pad="SAME_UPPER"'),
        _transposed("transposed", "strides=[2], pads=[1,1], output_padding=[1]"),
        _transposed("transposed_uneven", "strides=[2,2], pads=[0,0,1,1]", "N,2,H,W", (2, 4, 3, 3)),
        _fused("Relu"),
        case(
            "deformable",
            """(float[N,4,5,6] x, float[N,16,3,6] offset, float[N,8,3,6] mask) => (y) {
                y = DeformConv<strides=[2,1], pads=[1,0,0,1], group=2, offset_group=2>(
                    x, w, offset, b, mask) }""",
            weights={"w": (6, 2, 2, 2), "b": (6,)},
        ),
    )


class TestMoreConvolutions(Suite):
    cases = (
        _conv("same_lower_1d", "Conv", "N,2,L", (4, 2, 4), 'strides=[3], auto_pad="SAME_LOWER"'),
        _conv(
            "same_3d",
            "Conv",
            "1,2,D,H,W",
            (4, 2, 2, 3, 2),
            'strides=[2,1,2], auto_pad="SAME_UPPER"',
        ),
        _conv(
            "same_pointwise",
            "Conv",
            "N,2,H,W",
            (4, 2, 1, 1),
            'strides=[2,2], auto_pad="SAME_LOWER"',
        ),
        _conv("same_sparse", "Conv", "N,2,L", (4, 2, 1), 'strides=[5], auto_pad="SAME_UPPER"'),
        _conv(
            "same_sparse_lower", "Conv", "N,2,L", (4, 2, 1), 'strides=[5], auto_pad="SAME_LOWER"'
        ),
        _conv("valid", "Conv", "N,2,7,8", (4, 2, 3, 2), 'strides=[2,2], auto_pad="VALID"'),
        _conv(
            "uneven", "Conv", "N,4,7,8", (4, 2, 3, 2), "pads=[0,2,1,0], dilations=[2,1], group=2"
        ),
        _conv("uneven_3d", "Conv", "N,2,3,4,5", (4, 2, 2, 2, 2), "pads=[0,1,0,1,0,2]", bias=0),
        case(
            "weights_at_run_time",
            """(float[N,2,6,7] x, float[4,2,3,2] w, float[4] b) => (y, z) {
                y = Conv<pads=[1,0,2,1], strides=[1,2]>(x, w, b)
                z = ConvTranspose<pads=[1,0,1,0], strides=[1,2], output_padding=[0,1]>(y, w) }""",
        ),
        case(
            "weight_computed",
            """(float[N,2,9] x) => (y) {
                norm = ReduceL2<axes=[1,2]>(v)  unit = Div(v, norm)  w = Mul(unit, g)
                y = Conv<dilations=[2]>(x, w) }""",
            weights={"v": (4, 2, 3), "g": (4, 1, 1)},
            opset=17,
        ),
        _transposed("cut_at_start", "strides=[2], pads=[2,0]"),
        _transposed("cut_at_end", "strides=[3], pads=[0,2], output_padding=[1]"),
        _transposed("grown", "strides=[3], output_padding=[2]"),
        _transposed("grouped_dilated", "strides=[2], dilations=[2], group=2", weight=(2, 2, 3)),
        _transposed("transposed_same_upper", 'strides=[2], auto_pad="SAME_UPPER"'),
        _transposed("transposed_same_lower", 'strides=[2], auto_pad="SAME_LOWER"'),
        _transposed("transposed_same_sparse", 'strides=[4], auto_pad="SAME_UPPER"'),
        _transposed("shape_smaller", "strides=[2], output_shape=[8]", "N,2,5"),
        _transposed("shape_larger", "strides=[3], output_shape=[17]", "N,2,5"),
        _transposed(
            "shape_of_any_size",
            "strides=[2], output_shape=[10]",
            inputs=[{"x": np.linspace(-1, 1, 2 * n).reshape(1, 2, n)} for n in (4, 5)],
        ),
        _transposed(
            "transposed_3d",
            "strides=[2,1,2], pads=[1,0,1,0,1,1], output_padding=[1,0,1]",
            "N,2,3,4,3",
            (2, 4, 2, 3, 3),
        ),
        _fused("Tanh"),
        _fused("Sigmoid"),
        _fused("LeakyRelu", [0.2]),
        _fused("HardSigmoid", [0.3, 0.4]),
        _fused("Clip", [-0.5, 1.5]),
        case(
            "fused_residual",
            """(float[N,2,5,5] x, float[N,4,3,3] z) => (y) {
                y = com.microsoft.FusedConv<activation="Relu">(x, w, b, z) }""",
            weights={"w": (4, 2, 3, 3), "b": (4,)},
        ),
        case(
            "deformable_dilated",
            """(float[1,2,6,6] x, float[3,2,2,2] w, float[1,8,4,5] offset) => (y) {
                y = DeformConv<dilations=[2,1]>(x, w, offset) }""",
        ),
    )


class TestPadding(Suite):
    snapshot = "padding"
    cases = (
        _pad("zeros", "constant", [0, 0, 1, 2, 0, 0, 1, 0]),
        _pad("reflect", "reflect", [0, 0, 1, 2, 0, 0, 1, 2]),
        _pad("wrap", "wrap", [0, 0, 1, 2, 0, 0, 3, 0]),
        _pad("negative", "constant", [0, 0, -1, 2, 0, 0, 1, -2]),
        case(
            "to_a_multiple",
            """(float[N,L] x) => (y) <int64[1] four = {4}, int64[1] zero = {0},
                    int64[1] last = {-1}, float fill = {-1.5}> {
                length = Shape<start=1>(x)  minus = Neg(length)  missing = Mod(minus, four)
                pads = Concat<axis=0>(zero, missing)  y = Pad(x, pads, fill, last) }""",
        ),
        case(
            "centre",
            """(float[N,7,4] x) => (y) <int64[2] shape = {4, 7}> {
                y = CenterCropPad<axes=[1,-1]>(x, shape) }""",
        ),
    )


class TestMorePadding(Suite):
    cases = (
        *(
            _pad(f"{mode}_{name}", mode, pads, dtype=dtype)
            for mode in ("constant", "reflect", "edge", "wrap")
            for name, dtype, pads in [
                ("every_axis", "int64", [1, 1, 0, 2, 1, 0, 3, 1]),
                ("after_cropping", "float", [0, 0, -1, 2, 0, 0, 2, -1]),
            ]
        ),
        _pad(
            "wrap_twice",
            "wrap",
            [0, 7, 0, 0],
            "2,3",
            expected=[np.arange(6.0, dtype="f").reshape(2, 3)[:, np.arange(-7, 3) % 3]],
            inputs={"x": np.arange(6).reshape(2, 3)},
        ),
        _pad("bools", "constant", [1, 0, 0, 2], "N,3", "bool"),
        _pad("empty", "constant", [1, 0, 1, 1], "0,3"),
        _pad("vector", "edge", [2, 1], "N", "double"),
        case(
            "attributes",
            "(float[N,3] x) => (y) { y = Pad<pads=[0,1,2,-1], value=2.5>(x) }",
            opset=10,
        ),
        case(
            "wide_fill",
            """(int64[3] x) => (y) <int64[2] pads = {1, 1}, int64 fill = {9007199254740993}> {
                y = Pad(x, pads, fill) }""",
        ),
        case(
            "all_at_run_time",
            """(float[3,4] x, int64[2] pads, float fill, int64[1] axes) => (y) {
                y = Pad(x, pads, fill, axes) }""",
            inputs=[{"pads": [1, -2], "axes": [-1]}, {"pads": [-1, 3], "axes": [0]}],
        ),
        case(
            "reflect_at_run_time",
            '(float[1,2,5] x, int64[6] pads) => (y) { y = Pad<mode="reflect">(x, pads) }',
            inputs=[{"pads": [0, 0, 2, 0, 0, 3]}, {"pads": [0, 1, -1, 0, 0, 2]}],
        ),
        case(
            "centre_of_any_size",
            "(float[H,W] x) => (y) <int64[2] shape = {4, 6}> { y = CenterCropPad(x, shape) }",
        ),
    )


@pytest.mark.parametrize(
    ("node", "reason"),
    [
        ('com.microsoft.FusedConv<activation="Gelu">(x, w)', "activation='Gelu'"),
        ("Pad(x, pads)", "2 pads for 6 axes"),
    ],
)
def test_refusals(node, reason):
    weights = {"w": (1, 1, 2, 2, 2, 2), "pads": np.array([1, 1])}
    model = model_of(f"(float[1,1,3,3,3,3] x) => (y) {{ y = {node} }}", weights=weights)
    with pytest.raises(ConversionError, match=reason):
        source_of(model)
