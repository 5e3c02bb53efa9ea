import itertools

import numpy as np
import pytest

from tests.codegen.harness import Suite, case, model_of, source_of
from unonnx.errors import ConversionError

_random = np.random.default_rng(0)


def _sampled(mode, padding, align, space="4,5", points="3,6"):
    attributes = f'mode="{mode}", padding_mode="{padding}", align_corners={align}'
    rank = space.count(",") + 1
    text = f"""(float[N,2,{space}] x, float[N,{points},{rank}] grid) => (y) {{
        y = GridSample<{attributes}>(x, grid) }}"""
    return case(f"sampled_{rank}d_{mode}_{padding}_{align}", text)


def _one(name, node, shape, dtype="float", **more):
    return case(name, f"({dtype}[{shape}] x) => (y) {{ y = {node} }}", **more)


def _affine(name, size, align):
    rank = len(size) - 2
    node = f"AffineGrid<align_corners={align}>(x, size)"
    return _one(name, node, f"2,{rank},{rank + 1}", weights={"size": np.array(size)})


def _folded(name, image, block, attributes, shape):
    weights = {"image": np.array(image), "block": np.array(block)}
    return _one(name, f"Col2Im<{attributes}>(x, image, block)", shape, weights=weights)


def _regions(count):
    """Some reach outside the image, and some are smaller than a pixel."""
    starts = _random.uniform(-3, 14, (count, 2))
    return np.concatenate([starts, starts + _random.uniform(0, 3.5, (count, 2)) ** 2], 1)


def _aligned(name, attributes, opset=16):
    text = f"""(float[2,3,7,8] x, float[R,4] rois, int64[R] images) => (y) {{
        y = RoiAlign<output_height=2, output_width=3, spatial_scale=0.5, {attributes}>(
            x, rois, images) }}"""
    feeds = [{"rois": _regions(n), "images": np.arange(n) % 2} for n in (9, 1, 0)]
    return case(name, text, inputs=feeds, opset=opset)


def _boxes(batch, classes, count, **more):
    scores = _random.integers(0, 10, (batch, classes, count)) / 8  # With many ties.
    return {"boxes": _random.uniform(0, 4, (batch, count, 4)), "scores": scores, **more}


def _suppressed(name, node, declared="", feeds=None):
    text = f"""(float[N,B,4] boxes, float[N,C,B] scores{declared}) => (y)
        <int64[1] three = {{3}}, int64[1] all = {{9223372036854775807}}, float[1] overlap = {{0.2}},
         float[1] least = {{0.5}}, float[1] high = {{9.0}}, int64 two = {{2}}> {{ {node} }}"""
    return case(name, text, inputs=feeds or [_boxes(2, 3, 30), _boxes(1, 2, 5)])


class TestVision(Suite):
    snapshot = "vision"
    cases = (
        _sampled("linear", "border", 1),
        _sampled("cubic", "zeros", 0),
        _affine("affine", [2, 1, 3, 4], 0),
        _one("shuffled", 'DepthToSpace<blocksize=2, mode="CRD">(x)', "N,8,H,W"),
        _one("depth_to_space", "DepthToSpace<blocksize=2>(x)", "N,8,H,W"),
        _one("space_to_depth", "SpaceToDepth<blocksize=2>(x)", "N,3,4,6"),
        _folded("folded", [4, 5], [2, 3], "strides=[2,1], pads=[1,1,1,1]", "N,12,15"),
        _aligned("aligned", "sampling_ratio=2"),
        case(
            "pooled_regions",
            """(float[2,3,7,8] x, float[R,5] rois) => (y) {
                y = MaxRoiPool<pooled_shape=[2,3], spatial_scale=0.5>(x, rois) }""",
            inputs=[{"rois": np.c_[np.arange(n) % 2, _regions(n)]} for n in (12, 1)],
        ),
        _suppressed("suppressed", "y = NonMaxSuppression(boxes, scores, three, overlap, least)"),
    )


class TestSampling(Suite):
    cases = (
        *(
            _sampled(*settings)
            for settings in itertools.product(
                ("nearest", "linear", "cubic"), ("zeros", "border", "reflection"), (0, 1)
            )
        ),
        _sampled("linear", "reflection", 0, "3,4,5", "2,3,4"),
        _sampled("linear", "zeros", 1, "3,H,W", "2,3,4"),
        _sampled("nearest", "border", 0, "3,4,5", "2,3,4"),
        _affine("affine_3d", [2, 1, 2, 3, 4], 1),
        _affine("affine_one_row", [2, 1, 1, 4], 1),
        _folded("folded_uneven", [4, 5], [2, 2], "pads=[0,1,1,0], dilations=[2,1]", "N,8,15"),
        _folded("folded_1d", [7], [3], "strides=[2]", "N,6,3"),
        _one(
            "depth_to_space_of_bytes",
            'DepthToSpace<blocksize=2, mode="CRD">(x)',
            "N,4,2,3",
            "uint8",
        ),
    )


class TestDetection(Suite):
    cases = (
        _aligned("adaptive", 'mode="avg"'),
        _aligned("greatest", 'mode="max", sampling_ratio=2'),
        _aligned("greatest_adaptive", 'mode="max"'),
        _aligned("opset_10", 'mode="avg"', opset=10),
        _suppressed(
            "centres", "y = NonMaxSuppression<center_point_box=1>(boxes, scores, all, overlap)"
        ),
        _suppressed("no_limit_given", "y = NonMaxSuppression(boxes, scores)"),
        _suppressed("no_overlap_given", "y = NonMaxSuppression(boxes, scores, three)"),
        _suppressed(
            "thresholds_at_run_time",
            "y = NonMaxSuppression(boxes, scores, limit, iou, score)",
            ", int64[1] limit, float[1] iou, float[1] score",
            [
                _boxes(1, 2, 20, limit=[5], iou=[0.3], score=[0.25]),
                _boxes(2, 1, 9, limit=[-1], iou=[0.3], score=[0.25]),
                _boxes(1, 2, 0, limit=[5], iou=[0.3], score=[0.25]),
            ],
        ),
        *(
            _suppressed(
                f"boxes_gathered_{threshold}",
                f"""rows = NonMaxSuppression(boxes, scores, all, overlap, {threshold})
                kept = Gather<axis=1>(rows, two)  y = Gather<axis=1>(boxes, kept)""",
            )
            for threshold in ("least", "high")
        ),
        _suppressed(
            "twice",
            """a = NonMaxSuppression(boxes, scores, three, overlap)
            b = NonMaxSuppression(boxes, scores, three, overlap)
            count = Size(b)  y = Add(a, count)""",
        ),
    )


def _with_slope(name, shape, slope, **more):
    return _one(name, "PRelu(x, slope)", shape, weights={"slope": slope}, **more)


def _positive(*shape):
    return _random.uniform(0.5, 2, shape).astype(np.float32)


def _batch_norm(name, shape, stored, attributes="epsilon=0.001", **more):
    weights = {"scale": stored, "bias": stored, "mean": stored, "variance": _positive(*stored)}
    node = f"BatchNormalization<{attributes}>(x, scale, bias, mean, variance)"
    return _one(name, node, shape, weights=weights, **more)


def _normed(name, op, shape, stored, **more):
    return _one(
        name, f"{op}(x, scale, bias)", shape, weights={"scale": stored, "bias": stored}, **more
    )


class TestNormalization(Suite):
    snapshot = "normalization"
    cases = (
        _batch_norm("batch", "N,3,H,W", (3,)),
        _normed("instance", "InstanceNormalization", "N,3,L", (3,)),
        _normed("group", "GroupNormalization<num_groups=2>", "N,4,H,W", (4,)),
        _normed("layer", "LayerNormalization", "N,L,6", (6,)),
        _one("rms", "RMSNormalization(x, scale)", "N,L,6", weights={"scale": (6,)}, opset=23),
        _one("response", "LRN<size=3, alpha=0.2, beta=0.6, bias=2.0>(x)", "N,5,H,W"),
        _one("unit_length", "LpNormalization(x)", "N,4"),
        _one("standardised", "MeanVarianceNormalization(x)", "N,3,H,W"),
        _with_slope("prelu", "N,3,H,W", (3, 1, 1)),
    )


class TestMoreNormalization(Suite):
    cases = (
        _batch_norm("batch_of_rows", "N,3", (3,)),
        _batch_norm("batch_of_volumes", "N,3,2,2,2", (3,)),
        _batch_norm("batch_opset_7", "N,3,4", (3,), "spatial=1, momentum=0.5", opset=7),
        _batch_norm("batch_per_element", "N,3,4", (3, 4), "spatial=0", opset=7),
        _normed(
            "instance_of_any_width",
            "InstanceNormalization",
            "N,C,L",
            (3,),
            inputs={"x": _positive(2, 3, 5)},
        ),
        _normed("layer_of_two_axes", "LayerNormalization<axis=1>", "N,3,4", (3, 4)),
        _one(
            "unit_sum_with_zeros",
            "LpNormalization<p=1, axis=0>(x)",
            "2,2",
            inputs={"x": [[0, -3], [0, 1]]},
        ),
        _with_slope("prelu_shared", "N,3,L", (1,)),
        _with_slope("prelu_of_rows", "N,3", (3,)),
        _with_slope("prelu_of_vector", "N", (1,)),
        _with_slope("prelu_along_last_axis", "N,3,3", (3,)),
        case("prelu_at_run_time", "(float[N,3,4] x, float[3,1] s) => (y) { y = PRelu(x, s) }"),
        _one(
            "response_even",
            "LRN<size=2, alpha=2.0, beta=1.0>(x)",
            "1,3,1,1",
            inputs={"x": np.reshape([1, 2, 3], (1, 3, 1, 1))},
            expected=[np.reshape([1 / 6, 2 / 14, 3 / 10], (1, 3, 1, 1)).astype(np.float32)],
        ),
    )


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("(int32[1,1,2,2] x, float[1,2,2,2] g) => (y) { y = GridSample(x, g) }", "only floats"),
        ("(float[1,3,2,2] x) => (y) { y = DepthToSpace<blocksize=2>(x) }", "must be equal"),
        ("(float[2,2] x) => (y) { y = LpNormalization<p=3>(x) }", "p=3"),
    ],
)
def test_refusals(text, reason):
    with pytest.raises(ConversionError, match=reason):
        source_of(model_of(text))
