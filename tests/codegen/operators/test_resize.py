import numpy as np
import pytest

from tests.codegen.harness import Suite, case, model_of, source_of
from unonnx.errors import ConversionError

_ROUNDINGS = ("floor", "ceil", "round_prefer_floor", "round_prefer_ceil")
_TRANSFORMS = (
    "half_pixel",
    "pytorch_half_pixel",
    "half_pixel_symmetric",
    "align_corners",
    "asymmetric",
)


def _attributes(mode, transform, **more):
    named = {"mode": mode, "coordinate_transformation_mode": transform, **more}
    return ", ".join(f"{key}={value!r}".replace("'", '"') for key, value in named.items())


def _resize(
    name,
    shape,
    mode,
    transform,
    *,
    scales=None,
    sizes=None,
    dtype="float",
    inputs=None,
    **attributes,
):
    operands = "x, , target" if scales else "x, , , target"
    target = np.array(scales, np.float32) if scales else np.array(sizes)
    node = f"y = Resize<{_attributes(mode, transform, **attributes)}>({operands})"
    text = f"({dtype}[{shape}] x) => (y) {{ {node} }}"
    return case(name, text, weights={"target": target}, inputs=inputs)


def _like(name, mode, transform, inputs=None, **attributes):
    """To the size of another tensor, as the decoders of segmentation models do."""
    text = f"""(float[N,2,H,W] x, float[N,2,A,B] other) => (y) {{
        own = Shape<end=2>(x)  space = Shape<start=2>(other)  sizes = Concat<axis=0>(own, space)
        y = Resize<{_attributes(mode, transform, **attributes)}>(x, , , sizes) }}"""
    return case(name, text, inputs=inputs)


def _pairs(*sizes):
    random = np.random.default_rng(0)
    return [
        {"x": random.normal(0, 1, (1, 2, *old)), "other": np.zeros((1, 2, *new))}
        for old, new in sizes
    ]


def _old(name, op, opset, mode, scales):
    text = f'(float[N,2,H,W] x) => (y) {{ y = {op}<mode="{mode}">(x, scales) }}'
    return case(name, text, opset=opset, weights={"scales": np.array(scales, np.float32)})


class TestResize(Suite):
    snapshot = "resize"
    cases = (
        _resize(
            "doubled", "N,2,H,W", "nearest", "asymmetric", scales=[1, 1, 2, 2], nearest_mode="floor"
        ),
        _resize("linear_1d", "N,2,L", "linear", "half_pixel", scales=[1, 1, 3]),
        _resize("cubic", "1,2,5,6", "cubic", "half_pixel", sizes=[1, 2, 8, 4]),
        _like("aligned_corners", "linear", "align_corners"),
        _like("nearest_to_any_size", "nearest", "asymmetric", nearest_mode="floor"),
        _resize("asymmetric_linear", "N,2,H,W", "linear", "asymmetric", scales=[1, 1, 2, 2]),
        _resize(
            "antialias", "N,2,H,W", "linear", "half_pixel", sizes=[3, 2], axes=[2, 3], antialias=1
        ),
        case(
            "upsample_attribute",
            "(float[N,2,3,4] x) => (y) { y = Upsample<scales=[1.0,1.0,2.0,3.0]>(x) }",
            opset=7,
        ),
    )


class TestResizeModes(Suite):
    cases = (
        *(
            _resize(f"{mode}_{transform}", "1,2,H,W", mode, transform, scales=[1, 1, 1.7, 0.6])
            for mode in ("linear", "cubic")
            for transform in _TRANSFORMS
        ),
        *(
            _resize(
                f"{rounding}_{transform}",
                "1,2,4,6",
                "nearest",
                transform,
                sizes=[1, 2, 8, 3],
                nearest_mode=rounding,
            )
            for rounding in _ROUNDINGS
            for transform in ("half_pixel", "asymmetric")
        ),
        # At these scales, multiplying by the inverse lands just short of a whole position.
        *(
            _resize(f"times_{n}", "1,1,L", "nearest", "half_pixel", scales=[1, 1, n])
            for n in (41, 49)
        ),
        _like(
            "near_ties", "nearest", "half_pixel", _pairs(((26, 14), (11, 23)), ((10, 2), (6, 41)))
        ),
        _like(
            "near_ties_up",
            "nearest",
            "half_pixel",
            _pairs(((10, 14), (6, 9))),
            nearest_mode="round_prefer_ceil",
        ),
        _like(
            "near_whole_positions",
            "nearest",
            "asymmetric",
            _pairs(((14, 26), (46, 22)), ((2, 6), (82, 74))),
            nearest_mode="floor",
        ),
        _like(
            "lone_result",
            "linear",
            "pytorch_half_pixel",
            _pairs(((4, 5), (1, 7)), ((3, 3), (6, 1))),
        ),
        _resize("halved", "N,2,H,W", "linear", "half_pixel", scales=[1, 1, 0.5, 0.5]),
        _resize(
            "rounded_size",
            "1,1,L",
            "linear",
            "half_pixel",
            scales=[1, 1, 0.7],
            inputs=[{"x": np.arange(n).reshape(1, 1, n)} for n in (10, 9, 90)],
        ),
        _resize("volume", "1,2,3,H,W", "linear", "half_pixel", scales=[1, 1, 2, 2, 3]),
        _resize("channels_last", "N,H,W,2", "linear", "half_pixel", scales=[1, 2, 3, 1]),
        _resize("matrix", "H,W", "linear", "align_corners", sizes=[4, 9]),
        _resize("bytes", "N,2,H,W", "nearest", "half_pixel", scales=[1, 1, 2, 2], dtype="uint8"),
        _resize("integers", "1,2,3,4", "linear", "half_pixel", scales=[1, 1, 2, 2], dtype="int32"),
        _resize("halves", "1,2,3,4", "linear", "half_pixel", scales=[1, 1, 2, 2], dtype="float16"),
        _resize(
            "other_cubic",
            "1,2,H,W",
            "cubic",
            "half_pixel",
            scales=[1, 1, 2, 2],
            cubic_coeff_a=-0.5,
            exclude_outside=1,
        ),
        *(
            _resize(
                f"antialias_{mode}_{policy}",
                "1,2,H,W",
                mode,
                "half_pixel",
                sizes=[3, 4],
                axes=[2, 3],
                antialias=1,
                exclude_outside=exclude,
                keep_aspect_ratio_policy=policy,
                inputs=[
                    {"x": np.random.default_rng(0).normal(0, 1, (1, 2, *size))}
                    for size in [(13, 9), (5, 16)]
                ],
            )
            for mode, policy, exclude in [("linear", "not_smaller", 1), ("cubic", "not_larger", 0)]
        ),
        case(
            "cropped",
            f"""(float[1,2,H,W] x, float[8] roi) => (y) <int64[4] sizes = {{1, 2, 4, 5}}> {{
                y = Resize<{_attributes("linear", "tf_crop_and_resize", extrapolation_value=7.0)}>(
                    x, roi, , sizes) }}""",
            inputs={"roi": [0, 0, -0.3, 0.2, 1, 1, 0.9, 1.4]},
        ),
        case(
            "scales_at_run_time",
            """(float[N,2,H,W] x, float[2] factors) => (y) <float[2] ones = {1, 1}> {
                scales = Concat<axis=0>(ones, factors)  y = Resize<mode="linear">(x, , scales) }""",
            inputs=[{"factors": [2, 0.6]}, {"factors": [1, 1.5]}],
        ),
        case(
            "sizes_at_run_time",
            '(float[2,2,3,4] x, int64[4] sizes) => (y) { y = Resize<mode="linear">(x, , , sizes) }',
            inputs=[{"sizes": [2, 2, 5, 4]}, {"sizes": [2, 2, 2, 7]}],
        ),
        _old("upsample_linear", "Upsample", 9, "linear", [1, 1, 2, 1.5]),
        _old("opset_10_nearest", "Resize", 10, "nearest", [1, 1, 0.6, 1.7]),
        _old("opset_10_linear", "Resize", 10, "linear", [1, 1, 0.6, 2]),
        case(
            "opset_11_empty_operands",
            f"""(float[1,2,3,4] x) => (y) <float[0] none = {{}}, int64[4] sizes = {{1, 2, 6, 7}}> {{
                y = Resize<{_attributes("nearest", "tf_half_pixel_for_nn", nearest_mode="floor")}>(
                    x, none, none, sizes) }}""",
            opset=11,
        ),
    )


@pytest.mark.parametrize(
    ("dtype", "node", "reason"),
    [
        ("float", 'Resize<mode="area">(x, , scales)', "mode='area'"),
        ("float", "Resize(x)", "neither scales nor sizes"),
        ("float", "Resize(x, , backwards)", "must be positive"),
    ],
)
def test_refusals(dtype, node, reason):
    scales = "float[4] scales = {1, 1, 2, 2}, float[4] backwards = {1, 1, -2, 2}"
    with pytest.raises(ConversionError, match=reason):
        source_of(model_of(f"({dtype}[1,1,4,4] x) => (y) <{scales}> {{ y = {node} }}"))


def _of_integers(dtype, mode, scales, attributes=""):
    # onnxruntime makes zeros of negative bytes.
    low, high = {"uint8": (0, 256), "int8": (0, 128), "int32": (-999, 999)}[dtype]
    pixels = np.random.default_rng(0).integers(low, high, 840)
    return case(
        f"{dtype}_{mode}_{len(attributes)}_{scales[1]}",
        f"""({dtype}[1,C,H,W] x) => (y) {{
            y = Resize<mode="{mode}", antialias=1{attributes}>(x, "", scales) }}""",
        weights={"scales": np.float32(scales)},
        inputs=[{"x": pixels.reshape(shape)} for shape in ((1, 3, 14, 20), (1, 10, 21, 4))],
    )


class TestAntialiasedIntegers(Suite):
    """To the last level."""

    cases = (
        _of_integers("uint8", "linear", [1, 1, 0.5, 0.3]),
        _of_integers("uint8", "cubic", [1, 1, 0.4, 1.5]),
        _of_integers("uint8", "linear", [1, 0.7, 0.4, 1], ", exclude_outside=1"),
        _of_integers("int8", "linear", [1, 1, 0.6, 0.7]),
        _of_integers("int32", "linear", [1, 1, 0.37, 0.71]),
    )
