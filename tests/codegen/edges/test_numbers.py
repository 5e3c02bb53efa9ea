"""Values at the ends of their types, and operators' own small rules."""

import numpy as np

from tests.codegen.edges.shaped import of_x, shaped
from tests.codegen.harness import Suite, case, model_of, source_of

_LARGE = np.random.default_rng(0).normal(0, 200, (2, 64))
_CODES = np.random.default_rng(0).integers(0, 256, (2, 2, 6, 7))


def half(name, nodes, constants=""):
    text = f"(float16[N,64] x) => (y) <int64[1] last = {{1}} {constants}> {{ {nodes} }}"
    return of_x(name, text, _LARGE)


def without_sign(name, kind, nodes, x, constant):
    """`h` looks positive, and overflows."""
    text = f"""({kind}[N] x) => (y) <int64 zero = {{0}}, int64 k = {{{constant}}}> {{
        {nodes}  y = Less(h, zero) }}"""
    return of_x(name, text, x)


def quantized_pool(name, attributes):
    text = f"""(uint8[2,2,6,7] x) => (y) <float step = {{0.5}}, uint8 a = {{3}}, uint8 b = {{5}}> {{
        y = com.microsoft.QLinearAveragePool<{attributes}>(x, step, a, step, b) }}"""
    return of_x(name, text, _CODES)


def _grouped(total, last, positions):
    length = len(positions[0])
    past = (2, 2, total - length, 16)
    sizes = {"q": (2, length, 64), "k": (2, length, 32), "v": (2, length, 32)}
    return sizes | {"pk": past, "pv": past, "last": [last] * 2, "total": total, "at": positions}


class TestNumberEdges(Suite):
    cases = (
        half("root_of_squares", "q = Mul(x, x)  s = ReduceSum(q, last)  y = Sqrt(s)"),
        half("mean_of_squares", "q = Mul(x, x)  m = ReduceMean(q, last)  y = Sqrt(m)"),
        half("sum_of_squares", "s = ReduceSumSquare(x, last)  r = Sqrt(s)  y = Div(x, r)"),
        half("cosine", "t = Transpose(x)  g = MatMul(x, t)  m = ReduceMax(g, last)  y = Div(g, m)"),
        half(
            "layer_norm",
            "g = Sigmoid(x)  h = ReduceMax<keepdims=0>(g, first)  y = LayerNormalization(x, h)",
            ", int64[1] first = {0}",
        ),
        of_x("mean_of_two", "(float16[N] x) => (y) { y = Mean(x, x) }", [60000, -1]),
        without_sign("product", "uint8", "c = Cast<to=7>(x)  h = Mul(c, k)", [0, 2, 3], 2**62),
        without_sign("sum", "uint8", "c = Cast<to=7>(x)  h = Add(c, k)", [0, 9], 2**63 - 2),
        without_sign("unsigned", "uint64", "h = Cast<to=7>(x)", np.uint64([1, 2**63]), 0),
        without_sign("of_a_size", "float", "n = Shape(x)  h = Mul(n, k)", (3,), 2**62),
        of_x("sign_of_nan", "(float[N] x) => (y) { y = Sign(x) }", [np.nan, -2, 0, np.inf]),
        of_x(
            "omitted_bound",
            '(float[N] x) => (y) <float top = {0}> { l = Log(x)  y = Clip(l, "", top) }',
            [0, 0.5, 3],
        ),
        shaped(
            "range_count",
            "(float a, float b, float c) => (y) { y = Range(a, b, c) }",
            *({"a": a / 10, "b": a / 10 + 0.1 * n, "c": 0.1} for a in (-7, 1) for n in (3, 9, 12)),
        ),
        shaped(
            "backwards_to_the_end",
            """(float[N] x, int64[1] end, int64[1] step) => (y)
                <int64[1] start = {2}, int64[1] axis = {0}> {
                y = Slice(x, start, end, axis, step) }""",
            *(
                {"x": (5,), "end": [end], "step": [step]}
                for end in (2**31 - 1, 2**63 - 1, 2**63 - 2)
                for step in (-1, 1)
            ),
        ),
        case(
            "negative_token",
            "(int64[N] ids) => (y) { y = Gather(table, ids) }",
            weights={"table": (9, 3)},
            inputs={"ids": [-9, -1, 0, 8]},
        ),
        quantized_pool(
            "overhang_counts",
            "kernel_shape=[3,2], strides=[2,2], ceil_mode=1, count_include_pad=1, pads=[1,0,1,0]",
        ),
        quantized_pool("overhang_left_out", "kernel_shape=[3,2], strides=[2,2], ceil_mode=1"),
        shaped(
            "given_positions",
            """(float[2,S,64] q, float[2,S,32] k, float[2,S,32] v, float[2,2,P,16] pk,
                float[2,2,P,16] pv, int32[2] last, int32 total, int64[2,S] at)
                => (y, keys, values) {
                y, keys, values = com.microsoft.GroupQueryAttention<
                    num_heads=4, kv_num_heads=2, do_rotary=1>(
                    q, k, v, pk, pv, last, total, cos, sin, at) }""",
            _grouped(3, 2, [[4, 0, 9], [7, 7, 1]]),
            _grouped(4, 3, [[9], [2]]),
            weights={"cos": (16, 8), "sin": (16, 8)},
        ),
    )


def test_half_precision_stays_narrow_where_nothing_is_scaled_down():
    model = model_of("(float16[N,4] x) => (y) { q = Mul(x, x)  y = ReduceSum(q) }")
    assert "float32" not in source_of(model)
