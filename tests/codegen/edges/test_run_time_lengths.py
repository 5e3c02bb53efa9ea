"""Kernels, and lists of sizes or axes, whose length only the run decides."""

import numpy as np
import pytest

from tests.codegen.harness import Suite, case, convert, pytorch
from unonnx.codegen import UNSUPPORTED_INPUT

_AXES = ([1], [-1, 0], [0, 1, 2], [], [2, -1])


def _listed(name, text, *lists, **more):
    """The input `list` is given each of `lists`."""
    return case(name, text, inputs=[{"list": each} for each in lists], **more)


def _reduction(operator, dtype="float", attributes="keepdims=1", lists=_AXES):
    text = f"({dtype}[2,3,4] x, int64[K] list) => (y) {{ y = {operator}<{attributes}>(x, list) }}"
    return _listed(f"{operator}_{dtype}_{attributes}", text, *lists)


class TestLengthsAtRunTime(Suite):
    cases = (
        *map(_reduction, ["ReduceMax", "ReduceL2", "ReduceLogSumExp"]),
        _reduction("ReduceMean", "int32"),
        _reduction("ReduceSum", attributes="noop_with_empty_axes=1"),
        _listed(
            "ranks_meet_again",
            """(float[2,3,4] x, int64[K] list) => (y) <int64[1] flat = {-1}> {
                r = ReduceSum<keepdims=0>(x, list) y = Reshape(r, flat) }""",
            *_AXES,
        ),
        case(
            "slice",
            """(float[4,5] x, int64[A] starts, int64[B] ends, int64[C] axes) => (y) {
                y = Slice(x, starts, ends, axes) }""",
            inputs=[
                {"starts": [1], "ends": [3], "axes": [1]},
                {"starts": [1, -2], "ends": [4, 9], "axes": [-1, 0]},
            ],
        ),
        _listed("tile", "(float[2,3] x, int64[K] list) => (y) { y = Tile(x, list) }", [2, 3]),
        _listed("pad", "(float[2,3] x, int64[K] list) => (y) { y = Pad(x, list) }", [1, 0, 2, 1]),
        _listed("split", "(float[5] x, int64[K] list) => (y, z) { y, z = Split(x, list) }", [2, 3]),
        _listed(
            "resize",
            '(float[2,3] x, float[K] list) => (y) { y = Resize(x, "", list) }',
            [2, 1.5],
        ),
        _listed(
            "index_tuples",
            """(float[3,4] x, int64[2,K] list) => (y) {
                g = GatherND(x, list) y = ReduceSum<keepdims=0>(g) }""",
            [[0], [2]],
            [[0, 1], [2, -1]],
        ),
        _listed(
            "real_or_complex",
            "(float[1,4,K] list) => (y) { y = DFT<axis=1>(list) }",
            np.arange(4).reshape(1, 4, 1),
            np.arange(8).reshape(1, 4, 2),
            opset=17,
        ),
    )


def _kernels(name, node, kernel="2,2"):
    text = f"(float[N,2,H,W] x, float[{kernel},A,B] k, float[2] b) => (y) {{ y = {node}(x, k, b) }}"
    random = np.random.default_rng(0)
    feeds = [
        {"x": random.normal(size=(2, 2, 7, 6)), "k": random.normal(size=(2, int(kernel[-1]), *n))}
        for n in ((3, 2), (1, 1), (4, 3))
    ]
    return case(name, text, inputs=feeds)


class TestUnusualKernels(Suite):
    cases = (
        _kernels("correlation", "Conv"),
        _kernels("grouped", "Conv<group=2, pads=[1,0,2,1], dilations=[2,1], strides=[1,2]>", "2,1"),
        _kernels("same", 'Conv<auto_pad="SAME_LOWER", strides=[2,3]>'),
        _kernels(
            "transposed", "ConvTranspose<strides=[2,3], pads=[1,0,0,1], output_padding=[1,2]>"
        ),
        *(
            case(
                f"{operator}_over_four_axes",
                f"""(float[N,2,5,3,2,3] x) => (y) {{ y = {operator}<strides=[2,1,1,2],
                    dilations=[2,1,1,1], pads=[1,0,1,0,0,1,0,0]>(x, w, b) }}""",
                weights={"w": (2, 2, 2, 2, 1, 2), "b": (2,)},
            )
            for operator in ("Conv", "ConvTranspose")
        ),
    )


@pytest.mark.parametrize(
    "made",
    [
        _reduction("ReduceSum", attributes="keepdims=0"),
        _listed(
            "reshape",
            "(float[2,6] x, int64[K] list) => (y) { r = Reshape(x, list) y = Relu(r) }",
            *([12], [3, -1], [0, 2, 1, 3]),
        ),
        _listed(
            "squeeze",
            "(float[1,3,1] x, int64[K] list) => (y) { y = Squeeze(x, list) }",
            *([0], [-1, 0]),
        ),
    ],
    ids=lambda made: made.name,
)
def test_pytorch_follows_the_rank(made, tmp_path):
    made.verify(pytorch.run(made, convert(made.model, tmp_path, "pytorch")))


@pytest.mark.parametrize(
    ("text", "given"),
    [
        ("(float[1] x, int64[K] list) => (y) { y = Expand(x, list) }", [1] * 7),
        ("(float[2,3,4] x, int64[2] list) => (y) { y = ReduceSum(x, list) }", [1, -2]),
    ],
)
def test_a_list_that_no_path_takes_is_declined(text, given, tmp_path):
    made = _listed("declined", text, given)
    with pytest.raises(ValueError, match=UNSUPPORTED_INPUT):
        pytorch.run(made, convert(made.model, tmp_path, "pytorch"))
