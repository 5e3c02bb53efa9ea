import numpy as np
import pytest

from tests.codegen.harness import Suite, case, convert, model_of, pytorch, source_of
from unonnx.errors import ConversionError

BOTH_WAYS = [{"c": True}, {"c": False}]
TRIPS = [{"n": 4}, {"n": 0}, {"n": 1}, {"n": -2}]
ONE = "one = Constant<value_int=1>() zero = Constant<value_int=0>()"


def _if(then, otherwise, outputs="y", condition="c"):
    """Each branch is "(outputs) { nodes }"."""
    return (
        f"{outputs} = If({condition}) <then_branch=t () => {then}, else_branch=e () => {otherwise}>"
    )


def _loop(operands, outputs, carried, results, nodes, condition="again = Identity(go)"):
    signature = f"(int64 i, bool go{carried and ', '}{carried}) => (bool again, {results})"
    return f"{outputs} = Loop({operands}) <body=b {signature} {{ {condition} {nodes} }}>"


def _squeeze(source, result):
    """As PyTorch exports `squeeze(-1)` on an axis of unknown size."""
    r = result
    return f"""{r}_n = Shape<start=-1>({source}) {r}_1 = Constant<value_ints=[1]>()
        {r}_c = Equal({r}_n, {r}_1)""" + _if(
        f"({r}_a) {{ {r}_axis = Constant<value_ints=[-1]>() {r}_a = Squeeze({source}, {r}_axis) }}",
        f"({r}_b) {{ {r}_b = Identity({source}) }}",
        r,
        f"{r}_c",
    )


def _columns(*counts):
    return [{"x": np.arange(3.0 * count).reshape(3, count)} for count in counts]


def _graph(signature, *nodes):
    return f"{signature} {{ {' '.join(nodes)} }}"


SQUEEZE_THEN_SCALE = _graph(
    "(float[N,M] x) => (float[N] y)", _squeeze("x", "s"), 'y = Einsum<equation="i->i">(s)'
)


SUM_BODY = "body=b (float[2] s, float[2] v) => (float[2] t, float[2] o) {t = Add(s, v) o = Neg(t)}"
RUNNING_SUM = f"""(float[2] h, float[T,2] x) => (y, all) {{
    y, all = Scan<num_scan_inputs=1, {SUM_BODY}>(h, x) }}"""


class TestIf(Suite):
    snapshot = "if"
    cases = (
        case(
            "captures_and_weights",
            _graph(
                "(bool c, float[N,3] x) => (y)",
                "h = Relu(x)",
                _if("(a) { a = MatMul(h, w) }", "(b) { b = Sub(h, x) }"),
            ),
            weights={"w": (3, 3)},
            inputs=BOTH_WAYS,
        ),
        case(
            "unused_result",
            _graph(
                "(bool c, float[N] x) => (y)",
                _if("(a, p) { a = Exp(x) p = Neg(x) }", "(b, q) { b = Sin(x) q = Abs(x) }", "u, y"),
            ),
            inputs=BOTH_WAYS,
        ),
        case(
            "sizes_differ",
            _graph(
                "(bool c, float[N,2] x) => (y)",
                _if("(a) { a = Concat<axis=0>(x, x) }", "(b) { b = Identity(x) }", "h"),
                "n = Shape(h) y = ConstantOfShape(n)",
            ),
            inputs=BOTH_WAYS,
        ),
        case(
            "chooses_a_shape",
            _graph(
                "(bool c, float[2,6] x) => (y)",
                _if(
                    "(a) { a = Constant<value_ints=[3,4]>() }",
                    "(b) { b = Constant<value_ints=[4,3]>() }",
                    "shape",
                ),
                "y = Reshape(x, shape)",
            ),
            inputs=BOTH_WAYS,
        ),
        case(
            "squeeze_decided",
            _graph("(float[N,1] x) => (y)", _squeeze("x", "s"), "y = Relu(s)"),
        ),
        case(
            "ranks_meet_again",
            _graph(
                "(float[N,M] x) => (y)",
                _squeeze("x", "s"),
                "p = Softmax<axis=-1>(s) f = Flatten<axis=1>(p) g = Relu(f) y = Neg(g)",
            ),
            inputs=_columns(1, 4),
        ),
        case("one_rank_is_impossible", SQUEEZE_THEN_SCALE, inputs=_columns(1)),
    )


class TestIfVariants(Suite):
    cases = (
        case(
            "weights_as_results",
            _graph("(bool[1] c) => (y)", _if("(a) { a = Identity(v) }", "(b) { b = Identity(w) }")),
            weights={"v": (3, 4), "w": (2, 5)},
            inputs=[{"c": [True]}, {"c": [False]}],
        ),
        case(
            "same_value_and_scalars",
            _graph(
                "(bool c, float x, int32[N] k, int32[N] j) => (y, z, m)",
                _if(
                    "(a, p, r) { a = Identity(x) p = Neg(x) r = Greater(k, j) }",
                    "(b, q, s) { b = Identity(x) q = Identity(x) s = Equal(k, j) }",
                    "y, z, m",
                ),
            ),
            inputs=BOTH_WAYS,
        ),
        case(
            "equal_branches",
            _graph(
                "(bool c, float[N] x) => (y)",
                _if("(a) { p = Neg(x) a = Exp(p) }", "(b) { q = Neg(x) b = Exp(q) }"),
            ),
            inputs=BOTH_WAYS,
        ),
        case(
            "one_branch_is_invalid",
            _graph(
                "(bool c, float[2] x) => (y)",
                _if("(a) { a = MatMul(x, w) }", "(b) { b = Neg(x) }"),
            ),
            weights={"w": (3, 3)},
            inputs={"c": False, "x": [1, 2]},
            expected=[np.float32([-1, -2])],
        ),
        case(
            "only_a_check_is_left",
            _graph(
                "(bool c, bool d, float[2] x) => (y)",
                _if(
                    "(r) {"
                    + _if("(a) { a = MatMul(x, w) }", "(b) { b = Identity(x) }", "r", "d")
                    + "}",
                    "(e) { e = Identity(x) }",
                ),
            ),
            weights={"w": (3, 3)},
            inputs={"c": True, "d": False, "x": [1, 2]},
            expected=[np.float32([1, 2])],
        ),
        case(
            "same_condition_inside",
            _graph(
                "(float[N,M] x) => (y)",
                _squeeze("x", "s"),
                _if(
                    "(a) { axis = Constant<value_ints=[1]>() a = Unsqueeze(s, axis) }",
                    "(b) { b = Neg(s) }",
                    condition="s_c",
                ),
            ),
            inputs=_columns(1, 4),
        ),
        case(
            "many_squeezes",
            _graph(
                "(float[N,M] x) => (x20)",
                "x0 = Relu(x)",
                *(
                    _squeeze(f"x{n}", f"s{n}") + f"x{n + 1} = Flatten<axis=1>(s{n})"
                    for n in range(20)
                ),
            ),
            inputs=_columns(1, 4),
        ),
        case(
            "ranks_differ_out_of_a_branch",
            _graph(
                "(bool c, float[N,M] x) => (y)",
                _if(f"(s) {{ {_squeeze('x', 's')} }}", "(b) { b = Neg(x) }", "h"),
                "p = Softmax<axis=-1>(h) y = Flatten<axis=1>(p)",
            ),
            inputs=[way | columns for way in BOTH_WAYS for columns in _columns(1, 4)],
        ),
        case(
            "weights_after_a_fork",
            _graph(
                "(float[N,M] x) => (y)",
                _squeeze("x", "s"),
                "t = Transpose(s) p = MatMul(t, w) y = Flatten<axis=-1>(p)",
            ),
            weights={"w": (3, 5)},
            inputs=_columns(1, 4),
        ),
        case(
            "declared_rank_decides",
            _graph("(float[N,M] x) => (float[N] y)", _squeeze("x", "s"), "y = Relu(s)"),
            inputs=_columns(1),
        ),
    )


class TestLoop(Suite):
    snapshot = "loop"
    cases = (
        case(
            "counted_with_layer",
            _graph(
                "(int64 n, float[2,3] x) => (y, all)",
                _loop(
                    'n, "", x',
                    "y, all",
                    "float[2,3] h",
                    "float[2,3] next, float[2,3] each",
                    "p = MatMul(h, w) next = Tanh(p) each = Neg(next)",
                ),
            ),
            weights={"w": (3, 3)},
            inputs=TRIPS,
        ),
        case(
            "while",
            _graph(
                "(float x, float limit) => (y)",
                "c = Less(x, limit)",
                _loop(
                    '"", c, x', "y", "h", "next", "", "next = Add(h, h) again = Less(next, limit)"
                ),
            ),
            inputs=[{"x": 1, "limit": 100}, {"x": 3, "limit": 2}],
        ),
        case(
            "grows",
            _graph(
                "(int64 n, float[N,2] x) => (y)",
                _loop('n, "", x', "y", "h", "next", "m = Neg(h) next = Concat<axis=0>(m, x)"),
            ),
            inputs=TRIPS,
        ),
        case(
            "unused_and_unchanged",
            _graph(
                "(float[N] x) => (y)",
                "n = Constant<value_int=3>()",
                _loop(
                    'n, "", x, x, x',
                    "y, u, v, each",
                    "h, idle, same",
                    "h2, idle2, same2, waste",
                    "h2 = Mul(h, same) idle2 = Exp(idle) same2 = Identity(same) waste = Sin(h)",
                ),
            ),
        ),
    )


class TestLoopVariants(Suite):
    cases = (
        case(
            "limit_and_condition",
            _graph(
                "(int64 n, bool c, float[2] x) => (y, all)",
                "bound = Constant<value_int=2>()",
                _loop(
                    "n, c, x",
                    "y, all",
                    "h",
                    "next, int64 each",
                    "next = Sin(h) each = Identity(i)",
                    "again = Less(i, bound)",
                ),
            ),
            inputs=[{"n": 9, "c": True}, {"n": 2, "c": True}, {"n": 9, "c": False}],
        ),
        case(
            "condition_passed_on",
            _graph(
                "(int64 n, bool c, float[2] x) => (y)",
                _loop("n, c, x", "y", "h", "k", "k = Sin(h)"),
            ),
            inputs=[{"n": 3, "c": True}, {"n": 3, "c": False}],
        ),
        case(
            "condition_only_in_body",
            _graph(
                "(int64 n, float[2] x) => (y)",
                ONE,
                _loop('n, "", x', "y", "h", "k", "k = Sin(h)", "again = Less(i, one)"),
            ),
            inputs=TRIPS,
        ),
        case(
            "until_long_enough",
            _graph(
                "(float[2] x) => (y)",
                "most = Constant<value_int=9223372036854775807>() ten = Constant<value_int=10>()",
                _loop(
                    'most, "", x',
                    "y",
                    "h",
                    "k",
                    "",
                    "k = Concat<axis=0>(h, h) size = Size(k) again = Less(size, ten)",
                ),
            ),
        ),
        case(
            "never_runs",
            _graph(
                "(float[2] x) => (y, all)",
                ONE,
                _loop('zero, "", x', "y, all", "h", "k, float[2] each", "k = Sin(h) each = Cos(h)"),
            ),
        ),
        case(
            "swaps_its_values",
            _graph(
                "(int64 n, int64 a, int64 b) => (y, z)",
                _loop('n, "", a, b', "y, z", "p, q", "r, s", "r = Identity(q) s = Add(p, q)"),
            ),
            inputs=TRIPS,
        ),
        case(
            "overwrites_its_value",
            _graph(
                "(float[N] x) => (y)",
                "n = Constant<value_int=3>()",
                _loop('n, "", x', "y", "h", "k", "f = Cast<to=1>(i) k = Mul(x, f)"),
            ),
        ),
        case(
            "slices_by_step",
            _graph(
                "(float[N] x) => (all)",
                "n = Constant<value_int=4>() axis = Constant<value_ints=[0]>()",
                _loop(
                    'n, ""',
                    "all",
                    "",
                    "each",
                    "to = Unsqueeze(i, axis) s = Slice(x, axis, to) each = ReduceSum(s)",
                ),
            ),
        ),
        case(
            "only_its_size_is_used",
            _graph(
                "(int64 n, float[2] x) => (y)",
                _loop('n, "", x', "h2", "h", "k", "k = Concat<axis=0>(h, x)"),
                "y = Shape(h2)",
            ),
            inputs=TRIPS,
        ),
        case(
            "nested_with_branch",
            _graph(
                "(int64 n, float[N] x) => (y)",
                ONE,
                _loop(
                    'n, "", x',
                    "y",
                    "h",
                    "k",
                    'm = Loop(i, "", h) <body=inner (int64 j, bool on, g) => (bool on2, g2) {'
                    "on2 = Identity(on) g2 = Add(g, x) }> c = Greater(i, one)"
                    + _if("(a) { a = Neg(m) }", "(b) { b = Identity(h) }", "k"),
                ),
            ),
            inputs=TRIPS,
        ),
        case(
            "vector_step_and_condition",
            _graph(
                "(int64[1] n, bool[1] c, int64[1] x) => (y)",
                "y = Loop(n, c, x) <body=b (int64[1] i, bool[1] go, h) => (bool[1] again, k) {",
                "k = Concat<axis=0>(h, i) again = Less(i, x) }>",
            ),
            inputs=[{"n": [5], "c": [True], "x": [2]}],
        ),
        case(
            "gathers_an_outer_value",
            _graph(
                "(float[N] x) => (all, ones)",
                "n = Constant<value_int=3>()",
                _loop(
                    'n, ""',
                    "all, ones",
                    "",
                    "each, fixed",
                    "each = Identity(x) fixed = Constant<value_float=1.0>()",
                ),
            ),
        ),
        case(
            "carries_a_fixed_result",
            _graph(
                "(int64 n, float[2] x) => (y, z)",
                _loop('n, "", x, w', "y, z", "h, g", "k, m", "k = Identity(w) m = Add(h, g)"),
            ),
            weights={"w": (2,)},
            inputs=TRIPS,
        ),
        case(
            "stops_after_one_step",
            _graph(
                "(float[2] x) => (y)",
                _loop(
                    '"", "", x', "y", "h", "k", "k = Sin(h)", "again = Constant<value=bool {0}>()"
                ),
            ),
        ),
        case(
            "counts_modulo",
            _graph(
                "(float[2] x) => (y)",
                "n = Constant<value_int=5>() two = Constant<value_int=2>()",
                _loop(
                    'n, "", x',
                    "y",
                    "h",
                    "k",
                    "odd = Mod(i, two) c = Cast<to=9>(odd)"
                    + _if("(a) { a = Sin(h) }", "(b) { b = Add(h, x) }", "k"),
                ),
            ),
        ),
        case(
            "scan_of_nothing",
            RUNNING_SUM,
            inputs={"h": [1, 2], "x": np.zeros((0, 2))},
            expected=[np.float32([1, 2]), np.zeros((0, 2), np.float32)],
        ),
        case(
            "calls_a_function",
            _graph(
                "(int64 n, float[N,3] x) => (y)",
                _loop('n, "", x', "y", "h", "k", "g = local.Step(h, w) k = Concat<axis=0>(g, x)"),
            ),
            functions='<domain: "local", opset_import: ["" : 21]>'
            "Step (a, m) => (b) { p = MatMul(a, m) b = Tanh(p) }",
            weights={"w": (3, 3)},
            inputs=TRIPS,
        ),
    )


class TestScan(Suite):
    snapshot = "scan"
    cases = (
        case(
            "running_sum",
            RUNNING_SUM,
        ),
        case(
            "both_ways_on_other_axes",
            """(float[N,T] x, float[T,N] z) => (p, q) {
            p, q = Scan<num_scan_inputs=2, scan_input_axes=[-1, 0], scan_input_directions=[1, 0],
                scan_output_axes=[0, -1], scan_output_directions=[0, 1],
                body=b (u, v) => (s, d) { s = Add(u, v) d = Sub(u, v) }>(x, z) }""",
        ),
        case(
            "opset_8_lengths",
            f"""(int64[3] n, float[3,2] h, float[3,4,2] x) => (y, all) {{
            y, all = Scan<num_scan_inputs=1, directions=[1], {SUM_BODY}>(n, h, x) }}""",
            opset=8,
            inputs={"n": [4, 1, 3]},
        ),
    )


def _blockers(text, **options):
    with pytest.raises(ConversionError) as caught:
        source_of(model_of(text, **options))
    return [(blocker.operator, blocker.reason) for blocker in caught.value.blockers]


def test_an_impossible_branch_stops_the_run(tmp_path):
    wide = case("wide", SQUEEZE_THEN_SCALE, inputs=_columns(4))
    with pytest.raises(ValueError, match="a branch that can't run"):
        pytorch.run(wide, convert(wide.model, tmp_path, "pytorch"))


@pytest.mark.parametrize(
    ("nodes", "operator", "reason"),
    [
        (_loop('"", "", x', "y", "h", "k", "k = Sin(h)"), "Loop", "never turns false"),
        (
            "n = Constant<value_int=9>() front = Constant<value_ints=[0]>() "
            + _loop('n, "", x', "y", "h", "k", "k = Unsqueeze(h, front)"),
            "Loop",
            "changes its rank for over 6 steps",
        ),
        (
            ONE + _loop('one, "", x', "y", "h", "k", "k = Softmax<axis=5>(h)"),
            "Softmax",
            "out of range",
        ),
        (
            " ".join(_squeeze("x", f"s{n}").replace("(x)", f"(in{n})", 1) for n in range(16))
            + " ".join(f" in{n} = NonZero(x)" for n in range(16))
            + f" y = Sum({', '.join(f's{n}' for n in range(16))})",
            "If",
            "too many branches",
        ),
    ],
    ids=["endless", "rank_of_carried", "fault_in_body", "too_many_forks"],
)
def test_refusals(nodes, operator, reason):
    ((blamed, given),) = _blockers(_graph("(float[N,M] x) => (y)", nodes))
    assert blamed == operator
    assert reason in given
