import numpy as np
import pytest

from tests.codegen.harness import Suite, case, model_of, source_of
from unonnx.errors import ConversionError

_EDGES = [-np.inf, -30, -1, -1e-8, 0, 1e-8, 0.5, 30, np.inf]


def each(name, operators, declared="float[N,3] x", operands="x", **more):
    """One output for each operator."""
    calls = {call.partition("<")[0].lower() + "_y": call for call in operators.split()}
    nodes = "  ".join(f"{output} = {call}({operands})" for output, call in calls.items())
    return case(name, f"({declared}) => ({', '.join(calls)}) {{ {nodes} }}", **more)


def _floats(*numbers):
    return np.array(numbers, np.float32)


class TestElementwise(Suite):
    snapshot = "elementwise"
    cases = (
        each("algebra", "Abs Neg Sign Reciprocal Sqrt Exp Log Erf Floor Ceil Round Identity"),
        each("angles", "Sin Cos Tan Asin Acos Atan Sinh Cosh Tanh Asinh Acosh Atanh"),
        each(
            "near_zero",
            "Expm1 Log1p",
            "float[3] x",
            opset=29,
            inputs={"x": [1e-8, -1e-20, 0.5]},
            expected=[_floats(1e-8, -1e-20, np.expm1(0.5)), _floats(1e-8, -1e-20, np.log(1.5))],
            atol=0,
        ),
        each("tests", "IsNaN IsInf<detect_negative=0>", "float[9] x", inputs={"x": _EDGES}),
        each("activations", "Relu Sigmoid Softplus Softsign HardSwish Mish Gelu Selu"),
        each(
            "activations_with_attributes",
            """LeakyRelu<alpha=0.1> Elu<alpha=0.5> Celu<alpha=2.0> Selu<alpha=2.0,gamma=3.0>
            HardSigmoid ThresholdedRelu<alpha=0.25> Shrink<bias=0.5> Gelu<approximate="tanh">""",
        ),
        case(
            "swish",
            "(float[2] x) => (y, z) { y = Swish(x)  z = Swish<alpha=2.0>(x) }",
            opset=24,
            inputs={"x": [0, 1]},
            expected=[_floats(0, 1 / (1 + np.exp(-1))), _floats(0, 1 / (1 + np.exp(-2)))],
        ),
        case(
            "rounded_quotients",
            """(float[4] x) => (y, z, half) <float size = {41}, float two = {2}> {
                a = Div(x, size)  y = Floor(a)  b = Abs(x)  c = Div(b, size)  z = Cast<to=7>(c)
                d = Div(x, two)  half = Floor(d) }""",
            inputs={"x": [41, 82, -41, 40]},
        ),
        each("normalised", "Softmax<axis=0> LogSoftmax Hardmax"),
        each("arithmetic", "Add Sub Mul Div Pow Mod<fmod=1>", "float[N,3] a, float[3] b", "a, b"),
        each("variadic", "Sum Mean Min Max", "float[N,3] a, float[3] b, float c", "a, b, c"),
        each(
            "comparisons",
            "Equal Less LessOrEqual Greater GreaterOrEqual",
            "int64[N,3] a, int64[3] b",
            "a, b",
        ),
        each("logic", "And Or Xor", "bool[N,3] a, bool[3] b", "a, b"),
        each(
            "bits",
            'BitwiseAnd BitwiseOr BitwiseXor BitShift<direction="LEFT">',
            "uint8[N,3] a, uint8[3] b",
            "a, b",
            inputs={"b": [0, 3, 7]},
        ),
        case("negations", "(bool[N] a, int32[N] b) => (y, z) { y = Not(a)  z = BitwiseNot(b) }"),
        case("where", "(bool[N,1] c, float[3] a, float[N,3] b) => (y) { y = Where(c, a, b) }"),
        case(
            "clip",
            """(float[N] x, float top) => (y, z) <float low = {-0.5}, float high = {0.25}> {
                y = Clip(x, low, high)  z = Clip(x, , top) }""",
        ),
        case(
            "casts",
            "(float[N] x, bool[1] b) => (y, z) { y = Cast<to=6>(x)  z = CastLike(x, b) }",
        ),
        case(
            "bit_cast",
            "(float[2] x, int64 n) => (y, z) { y = BitCast<to=6>(x)  z = BitCast<to=11>(n) }",
            opset=26,
            inputs={"x": [1, -0.0], "n": 2**62},
            expected=[np.array([0x3F800000, -(2**31)], np.int32), np.array(2.0)],
        ),
    )


class TestOddOperands(Suite):
    cases = (
        each(
            "activations_at_the_edges",
            "Relu Sigmoid Softplus Selu Elu Celu LeakyRelu HardSigmoid Tanh Erf Shrink",
            "float[9] x",
            inputs={"x": _EDGES},
        ),
        each(
            "activations_far_out",
            "Mish Gelu HardSwish Softsign",
            "float[4] x",
            inputs={"x": [-200, -20, 20, 200]},
        ),
        each("rank_zero", "Neg Sqrt Selu Shrink Sign IsNaN Dropout", "float x"),
        each("value_with_itself", "Sub Div Equal Less Max Pow", operands="x, x"),
        each("bool_with_itself", "And Or Xor Equal", "bool[N] x", "x, x"),
        each(
            "number_on_the_left",
            "Sub Div Pow Less Min Mod<fmod=1>",
            operands="k, x",
            weights={"k": np.float32(2)},
        ),
        each(
            "negative_number_on_the_left",
            "Sub Div Greater Mod",
            "int64[3] x",
            "k, x",
            weights={"k": np.int64(-7)},
            inputs={"x": [2, -2, 9]},
        ),
        each(
            "signs",
            "Div Mod",
            "int32[4] a, int32[4] b",
            "a, b",
            inputs={"a": [7, -7, 7, -7], "b": [2, 2, -2, -2]},
        ),
        each(
            "beyond_53_bits",
            "Add Mul Div Mod Equal Max",
            "int64[2] x",
            "x, k",
            weights={"k": np.int64(2**53 + 1)},
            inputs={"x": [1, 3]},
        ),
        each(
            "nonfinite_number",
            "Add Mul Min Max Less Equal",
            operands="x, k",
            weights={"k": np.float32(-np.inf)},
        ),
        each("nan_number", "Add Min Max Less", operands="x, k", weights={"k": np.float32(np.nan)}),
        each(
            "neutral_numbers",
            "Add Sub Mul Pow",
            operands="x, k",
            weights={"k": np.float32(0)},
            options={"simplify": False},
        ),
        each(
            "neutral_integers",
            "Mul Div Mod BitwiseAnd",
            "int64[N] x",
            "x, k",
            weights={"k": np.int64(1)},
            options={"simplify": False},
        ),
        each(
            "zero_integers",
            "Add Mul BitwiseOr BitwiseAnd",
            "int64[N] x",
            "x, k",
            weights={"k": np.int64(0)},
            options={"simplify": False},
        ),
        each(
            "old_softmaxes",
            "Softmax LogSoftmax<axis=0> Hardmax<axis=-2>",
            "float[N,3,M] x",
            opset=11,
        ),
        each("old_clip", "Clip<max=0.5>", opset=7),
        case("negated_twice", "(float[N] x) => (y) { n = Neg(x)  y = Neg(n) }"),
        case("inverted_twice", "(bool[N] x) => (y) { n = Not(x)  y = Not(n) }"),
        case(
            "negated_on_the_right",
            "(float[N] x) => (y) <float k = {1}> { n = Neg(x)  y = Sub(k, n) }",
        ),
        case(
            "inverted_mask",
            """(float[N] x, bool[N] m) => (y) <float k = {1}> { n = Not(m)  y = Where(n, x, k) }""",
        ),
        case(
            "crossed_bounds",
            "(float[N] x) => (y) <float low = {1}, float high = {-1}> { y = Clip(x, low, high) }",
        ),
        case("no_bounds", "(int64[N] x) => (y) { y = Clip(x) }"),
        case(
            "powers_of_mixed_types",
            "(int64[3] n, float[3] x) => (y, z) { y = Pow(n, x)  z = Pow(x, n) }",
            inputs={"n": [4, 3, -2], "x": [0.5, 2, 3]},
        ),
        case(
            "negative_integer_powers",
            "(int64[5] a, int64[5] b) => (y, z) <int64 k = {-1}> { y = Pow(a, b)  z = Pow(a, k) }",
            inputs={"a": [1, -1, -1, 2, 3], "b": [-2, -3, -2, -1, 2]},
        ),
        case(
            "half_weights",
            "(float[N,3] x) => (y) { h = Cast<to=10>(x)  p = Mul(h, w)  y = Cast<to=1>(p) }",
            weights={"w": np.array([0.5, -2, 4], np.float16)},
            rtol=2**-10,
        ),
        case(
            "floats_to_integers",
            "(float[4] x) => (a, b, c) { a = Cast<to=7>(x)  b = Cast<to=3>(x)  c = Cast<to=9>(x) }",
            inputs={"x": [-2.9, -0.0, 0.9, 100.5]},
        ),
    )


@pytest.mark.parametrize(
    ("nodes", "reason"),
    [
        ("y = BitCast<to=7>(x)", "float32 and int64 differ in width"),
        ("y = Cast<to=8>(x)", "the element type string is not supported"),
        ('y = Gelu<approximate="sigmoid">(x)', "approximate='sigmoid' is not supported"),
        ("n = Cast<to=7>(x)  y = Add(x, n)", "its operands mix float32 and int64"),
    ],
)
def test_refusals(nodes, reason):
    with pytest.raises(ConversionError, match=reason):
        source_of(model_of(f"(float[2] x) => (y) {{ {nodes} }}", opset=26))
