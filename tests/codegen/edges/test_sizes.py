"""Axes of size 0 and 1, and axes of one name that differ."""

import numpy as np
import pytest

from tests.codegen.edges.shaped import of_x, shaped
from tests.codegen.harness import Suite, model_of, source_of

_PAIRS = [{"a": (m, 4), "b": (n, 4)} for m, n in ((3, 3), (1, 3), (3, 1), (1, 0), (0, 1))]


def summed(name, nodes, constants=""):
    """`s` is the sum of two inputs whose first axes have one name."""
    text = f"(float[N,4] a, float[N,4] b) => (y) {constants} {{ s = Add(a, b)  {nodes} }}"
    return shaped(name, text, *_PAIRS)


class TestAxesOfOneName(Suite):
    cases = (
        summed("size", "y = Shape(s)"),
        summed("filled", "h = Shape(s)  y = ConstantOfShape(h)"),
        summed(
            "reversed",
            "y = Slice(s, m, far, z, m)",
            "<int64[1] m={-1}, int64[1] far={-99}, int64[1] z={0}>",
        ),
        summed("joined", "y = Concat<axis=0>(s, a)"),
        shaped(
            "reshaped_by_the_other",
            """(float[N,M] a, float[N,M] b) => (y) <int64[1] rest = {-1}> {
                h = Shape(b)  t = Concat<axis=0>(h, rest)  y = Reshape(a, t) }""",
            {"a": (2, 3), "b": (2, 3)},
            {"a": (2, 3), "b": (1, 3)},
            {"a": (1, 4), "b": (4, 1)},
        ),
        shaped(
            "fewer_indices",
            "(float[N,4] a, int64[N,2] at) => (y) { y = GatherElements<axis=1>(a, at) }",
            {"a": (3, 4), "at": [[1, -1]]},
        ),
        shaped(
            "longer_condition",
            "(float[N] a, bool[N] keep) => (y) { y = Compress<axis=0>(a, keep) }",
            {"a": (1,), "keep": [1, 1, 1]},
        ),
    )


def after_first(name, nodes, constants="", **more):
    """`t` is `x[:, 1:]`, which has no steps if `x` has one."""
    text = f"""(float[N,T,4] x) => (y) <int64[1] one = {{1}}, int64[1] end = {{99}} {constants}> {{
        t = Slice(x, one, end, one)  {nodes} }}"""
    return of_x(name, text, (2, 3, 4), (2, 1, 4), (0, 3, 4), (1, 2, 4), **more)


def _recurrent(kind, gates, attributes=""):
    weights = {"w": (1, 3 * gates, 4), "r": (1, 3 * gates, 3)}
    text = f"""(float[T,N,4] x, float[1,N,3] h) => (y, last) {{
        y, last = {kind}<hidden_size=3 {attributes}>(x, w, r, "", "", h) }}"""
    feeds = [{"x": (steps, 2, 4), "h": (1, 2, 3)} for steps in (0, 2)]
    return shaped(f"no_steps_{kind}", text, *feeds, weights=weights)


def _no_gru_steps():
    """onnxruntime aborts on this one, so it is held to what the other two give."""
    case = _recurrent("GRU", 3, ", linear_before_reset=1")
    case.feeds = case.feeds[:1]
    case.expected = [[np.zeros((0, 1, 2, 3), np.float32), np.zeros((1, 2, 3), np.float32)]]
    return case


class TestEmptyAxes(Suite):
    cases = (
        after_first("mean", "y = ReduceMean(t, one)"),
        after_first("max", "y = ReduceMax<keepdims=0>(t, one)"),
        after_first("log_sum_exp", "y = ReduceLogSumExp(t, one)"),
        after_first("softmax", "y = Softmax<axis=1>(t)"),
        after_first("linear", "y = MatMul(t, w)", weights={"w": (4, 3)}),
        after_first("tied", "h = MatMul(t, w)  y = MatMul(h, w)", weights={"w": (4, 4)}),
        after_first("gram", "u = Transpose<perm=[0,2,1]>(t)  y = MatMul(u, t)"),
        after_first("einsum", 'y = Einsum<equation="bti,btj->bij">(t, t)'),
        after_first("new_axis", "y = Unsqueeze(t, one)"),
        after_first("triangle", "y = Trilu(t)"),
        after_first("halves", "p, y = Split<axis=2, num_outputs=2>(t)"),
        after_first("norm", "y = LayerNormalization(t, g)", weights={"g": (4,)}),
        _recurrent("LSTM", 4),
        _recurrent("RNN", 1),
        _no_gru_steps(),
        shaped(
            "zero_keeps_the_axis",
            """(float[N,M] a, float[K] b) => (y) <int64[1] rest = {-1}> {
                h = Shape(b)  t = Concat<axis=0>(h, rest)  y = Reshape(a, t) }""",
            {"a": (3, 4), "b": (0,)},
            {"a": (3, 4), "b": (2,)},
        ),
        of_x(
            "zero_of_its_own",
            """(float[N,T,4] x) => (y) <int64[1] rest = {-1}> {
                n = Shape<end=1>(x)  t = Shape<start=1, end=2>(x)  rows = Mul(n, t)
                to = Concat<axis=0>(rows, rest)  y = Reshape(x, to) }""",
            (2, 3, 4),
            (2, 0, 4),
        ),
        shaped(
            "empty_cache_of_other_sizes",
            """(float[A,P,C] past, float[N,T,4] new) => (y, rows) {
                y = Concat<axis=1>(past, new)  rows = Shape(y) }""",
            {"past": (0, 0, 0), "new": (2, 3, 4)},
            {"past": (1, 0, 4), "new": (2, 3, 4)},
            {"past": (2, 5, 4), "new": (2, 3, 4)},
            {"past": (2, 5, 4), "new": (1, 0, 4)},
        ),
        of_x(
            "pool_leaves_nothing",
            "(float[N,2,T] x) => (y) { y = MaxPool<kernel_shape=[3]>(x) }",
            (1, 2, 2),
            (1, 2, 4),
            (0, 2, 4),
        ),
        of_x(
            "only_padding",
            "(float[N,2,T] x) => (y) { y = Conv<pads=[1,2]>(x, w, b) }",
            (1, 2, 0),
            (2, 2, 3),
            weights={"w": (3, 2, 2), "b": (3,)},
        ),
        of_x(
            "transposed_reach",
            "(float[N,2,T] x) => (y) { y = ConvTranspose<strides=[2]>(x, w, b) }",
            (1, 2, 0),
            (2, 2, 3),
            weights={"w": (2, 3, 5), "b": (3,)},
        ),
        of_x(
            "nearest_to_nothing",
            """(float[N,2,H,W] x) => (y) <float[4] by = {1, 1, 0.25, 2}> {
                y = Resize<nearest_mode="floor", coordinate_transformation_mode="asymmetric">(
                    x, "", by) }""",
            (1, 2, 3, 2),
            (1, 2, 8, 2),
        ),
        of_x(
            "reflected_batch",
            """(float[N,2,T] x) => (y) <int64[6] by = {0,0,1,0,0,2}> {
                y = Pad<mode="reflect">(x, by) }""",
            (0, 2, 4),
            (1, 2, 4),
        ),
        of_x(
            "edge_of_no_rows",
            """(float[N,T] x) => (y) <int64[4] by = {0,1,0,2}> { y = Pad<mode="edge">(x, by) }""",
            (0, 3),
            (2, 3),
        ),
        of_x(
            "gathered_flags",
            """(float[N,3] x) => (y) <int64[2] at = {2, 0}, int64[1] one = {1},
                int64[1] end = {9}> {
                b = Cast<to=9>(x)  g = Gather<axis=1>(b, at)  y = Slice(g, one, end) }""",
            (1, 3),
            (3, 3),
        ),
        of_x(
            "heads_of_no_width",
            """(float[N,3,W] x) => (y) { t = Transpose<perm=[0,2,1]>(x)  s = MatMul(x, t)
                w = Softmax(s)  y = MatMul(w, x) }""",
            (2, 3, 0),
            (2, 3, 4),
        ),
        of_x(
            "stacked_steps",
            """(float[N] x) => (y) <int64 two = {2}> {
                y = Loop(two, "") <body = b (int64 i, bool go) => (bool again, s) {
                    again = Identity(go)  s = Neg(x) }> }""",
            (0,),
            (3,),
        ),
        shaped(
            "integer_product",
            "(uint8[N,2,3] x) => (y) { y = MatMulInteger(x, w) }",
            {"x": np.zeros((0, 2, 3))},
            {"x": np.ones((2, 2, 3))},
            weights={"w": np.arange(6, dtype=np.uint8).reshape(3, 2)},
        ),
    )


class TestSingleElements(Suite):
    cases = (
        *(
            of_x(
                f"instance_norm_of_{channels}",
                f"""(float[N,{channels},T] x) => (y) {{
                    y = InstanceNormalization<epsilon=0.5>(x, g, b) }}""",
                *((n, channels, t) for n, t in ((1, 1), (2, 3), (0, 3))),
                weights={"g": (channels,), "b": (channels,)},
            )
            for channels in (1, 3)
        ),
        of_x(
            "wrapped_twice",
            """(float[N,2,T] x) => (y) <int64[6] by = {0,0,2,0,0,3}> {
                y = Pad<mode="wrap">(x, by) }""",
            (1, 2, 1),
            (1, 2, 2),
            (2, 2, 5),
        ),
    )


_POOLED = """(float[N,2,H,W] x) => (y) <int64[2] last = {2, 3}> {
    c = %s  y = ReduceMax(c, last) }"""


@pytest.mark.parametrize(("first", "is_guarded"), [("Conv(x, w)", False), ("Relu(x)", True)])
def test_an_axis_that_can_not_be_empty_gets_no_guard(first, is_guarded):
    source = source_of(model_of(_POOLED % first, weights={"w": (3, 2, 3, 3)}))
    assert ("else:" in source) == is_guarded


def test_a_zero_that_no_run_survives_gets_no_code():
    model = model_of(
        """(float[N,T,4] x) => (y) <int64[1] four = {4}> {
            n = Shape<end=1>(x)  t = Shape<start=1, end=2>(x)  rows = Mul(n, t)
            flat = Concat<axis=0>(rows, four)  r = Reshape(x, flat)  e = Exp(r)
            back = Shape(x)  b = Reshape(e, back)  y = Add(b, x) }"""
    )
    tests = [line.strip() for line in source_of(model).splitlines() if " if " in line]
    assert tests == ["if x.shape[2] != 4:"]
