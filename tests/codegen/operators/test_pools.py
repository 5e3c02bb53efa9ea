import itertools

import numpy as np
import pytest

from tests.codegen.harness import Suite, case, model_of, source_of
from unonnx.errors import ConversionError

_SPACE = {1: "11", 2: "10,9", 3: "7,6,8"}


def _pool(name, op, shape, attributes, dtype="float", outputs="y", **more):
    text = f"({dtype}[{shape}] x) => ({outputs}) {{ {outputs} = {op}<{attributes}>(x) }}"
    return case(name, text, **more)


def _settings(rank, kernel, stride, before, after):
    """The last axis differs from the others, so that axes can't be mixed up unnoticed."""
    kernels, strides = [kernel] * (rank - 1) + [kernel + 1], [stride] * (rank - 1) + [stride + 1]
    return f"kernel_shape={kernels}, strides={strides}, pads={[before] * rank + [after] * rank}"


def _averages(rank, pads):
    """One model with a pool for each setting of the two flags."""
    flags = list(itertools.product((0, 1), repeat=2))
    nodes = [
        f"y{count}{ceil} = AveragePool<{_settings(rank, 3, 2, *pads)}, "
        f"count_include_pad={count}, ceil_mode={ceil}>(x)"
        for count, ceil in flags
    ]
    outputs = ", ".join(f"y{count}{ceil}" for count, ceil in flags)
    text = f"(float[N,2,{_SPACE[rank]}] x) => ({outputs}) {{ {' '.join(nodes)} }}"
    return case(f"{rank}d_pads_{pads[0]}_{pads[1]}", text)


def _images(*shapes, dtype=np.float32):
    random = np.random.default_rng(0)
    return [{"x": (random.normal(0, 2, shape)).astype(dtype)} for shape in shapes]


class TestPools(Suite):
    snapshot = "pools"
    cases = (
        _pool("average_1d", "AveragePool", "N,3,12", "kernel_shape=[2], strides=[2]"),
        _pool(
            "average_2d",
            "AveragePool",
            "N,3,10,10",
            "kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1], ceil_mode=1",
        ),
        _pool("average_3d", "AveragePool", "N,2,4,6,6", "kernel_shape=[2,3,3], strides=[2,3,3]"),
        _pool("average_uneven", "AveragePool", "N,2,6,6", "kernel_shape=[3,3], pads=[0,0,1,1]"),
        _pool("average_dilated", "AveragePool", "N,2,9", "kernel_shape=[3], dilations=[2]"),
        _pool("max", "MaxPool", "N,3,9,9", "kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1]"),
        _pool("lp", "LpPool", "N,3,8,8", "kernel_shape=[2,2], strides=[2,2]"),
        case(
            "global",
            """(float[N,3,H,W] x) => (a, b, c) {
                a = GlobalAveragePool(x)  b = GlobalMaxPool(x)  c = GlobalLpPool<p=3>(x) }""",
        ),
        case(
            "max_and_back",
            """(float[N,2,4,6] x) => (y) {
                pooled, places = MaxPool<kernel_shape=[2,2], strides=[2,2]>(x)
                y = MaxUnpool<kernel_shape=[2,2], strides=[2,2]>(pooled, places) }""",
        ),
    )


class TestAveragePools(Suite):
    cases = (
        *(_averages(rank, pads) for rank in _SPACE for pads in [(0, 0), (1, 1), (2, 2), (0, 2)]),
        *(
            _pool(
                f"any_size_{name}",
                "AveragePool",
                "N,2,H,W",
                f"kernel_shape=[3,2], strides=[2,3], {attributes}",
                inputs=_images((1, 2, 7, 9), (2, 2, 8, 7), (1, 2, 3, 2)),
            )
            for name, attributes in {
                "ceil": "pads=[1,1,1,1], ceil_mode=1",
                "ceil_uneven": "pads=[0,1,2,0], ceil_mode=1, count_include_pad=1",
                "valid_ceil": 'auto_pad="VALID", ceil_mode=1',
            }.items()
        ),
        *(
            _pool(
                f"{padding}_{count}",
                "AveragePool",
                "N,2,H,W",
                f'kernel_shape=[3,2], strides=[2,2], auto_pad="{padding}", '
                f"count_include_pad={count}",
            )
            for padding, count in [("SAME_UPPER", 0), ("SAME_LOWER", 1)]
        ),
        _pool(
            "last_window_in_padding",
            "AveragePool",
            "1,2,2,5",
            "kernel_shape=[3,2], strides=[3,2], pads=[1,1,1,1], ceil_mode=1, count_include_pad=1",
        ),
        _pool(
            "dilated_ceil",
            "AveragePool",
            "1,2,9,8",
            "kernel_shape=[2,3], strides=[3,2], dilations=[2,2], pads=[1,0,0,1], ceil_mode=1",
        ),
        _pool(
            "smaller_than_kernel",
            "AveragePool",
            "1,1,2,2,2",
            "kernel_shape=[3,3,3], pads=[1,1,1,1,1,1]",
        ),
        _pool("half_3d", "AveragePool", "1,2,4,4,4", "kernel_shape=[2,2,2]", "float16"),
        _pool("opset_7", "AveragePool", "1,2,5,5", "kernel_shape=[2,2], pads=[1,1,1,1]", opset=7),
    )


def _with_places(name, shape, attributes, **more):
    return _pool(name, "MaxPool", shape, attributes, outputs="y, places", **more)


class TestOtherPools(Suite):
    cases = (
        *(
            _with_places(
                f"max_{rank}d_{before}_{after}_{order}",
                f"N,2,{_SPACE[rank]}",
                f"{_settings(rank, 3, 2, before, after)}, ceil_mode=1, storage_order={order}",
            )
            for rank, before, after, order in [
                (1, 2, 2, 0),
                (2, 1, 1, 1),
                (2, 0, 2, 0),
                (3, 1, 1, 1),
            ]
        ),
        _with_places(
            "max_dilated", "2,2,9,8", "kernel_shape=[2,3], dilations=[3,2], pads=[1,1,1,1]"
        ),
        _with_places(
            "max_same", "N,2,H,W", 'kernel_shape=[3,2], strides=[2,2], auto_pad="SAME_LOWER"'
        ),
        _with_places(
            "max_ties",
            "1,2,4,4",
            "kernel_shape=[3,3], pads=[1,1,1,1]",
            inputs={"x": np.random.default_rng(0).integers(0, 2, (1, 2, 4, 4))},
        ),
        _pool("max_int8", "MaxPool", "1,2,5,5", "kernel_shape=[2,2], pads=[1,0,0,1]", "int8"),
        _pool("lp_1", "LpPool", "N,2,11", f"p=1, {_settings(1, 2, 2, 1, 0)}"),
        _pool("lp_3_ceil", "LpPool", "N,2,10,9", f"p=3, ceil_mode=1, {_settings(2, 3, 2, 1, 1)}"),
        _pool(
            "lp_same",
            "LpPool",
            "N,2,H,W",
            'kernel_shape=[3,3], strides=[2,2], auto_pad="SAME_UPPER"',
        ),
        case(
            "unpool_to_odd_size",
            """(float[N,2,H,W] x) => (y) {
                pooled, places = MaxPool<kernel_shape=[2,2], strides=[2,2]>(x)
                shape = Shape(x)
                y = MaxUnpool<kernel_shape=[2,2], strides=[2,2]>(pooled, places, shape) }""",
        ),
    )


@pytest.mark.parametrize("rank", _SPACE)
@pytest.mark.parametrize("pads", [(0, 0), (1, 1)])
def test_average_pools_are_layers(rank, pads):
    model = _averages(rank, pads).model
    assert f"nn.AvgPool{rank}d(" in source_of(model)
    assert "F.pad" not in source_of(model)
    assert f"AvgPool{min(rank, 2)}dConfig::new(" in source_of(model, "burn")
    assert ".pad(" not in source_of(model, "burn")


@pytest.mark.parametrize(
    ("attributes", "reason"),
    [
        ("dilations=[2], strides=[3], ceil_mode=1, count_include_pad=1", "different counts"),
        ("pads=[3,0]", "smaller than its kernel"),
        ("strides=[0]", "must be positive"),
        ('auto_pad="FULL"', "auto_pad='FULL'"),
    ],
)
def test_refusals(attributes, reason):
    text = f"(float[1,1,9] x) => (y) {{ y = AveragePool<kernel_shape=[3], {attributes}>(x) }}"
    with pytest.raises(ConversionError, match=reason):
        source_of(model_of(text))
