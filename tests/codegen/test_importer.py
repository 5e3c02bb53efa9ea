"""Local functions, inputs without a declared rank, and refusals that list everything at once."""

from dataclasses import replace

import numpy as np
import onnx
import pytest

from tests.codegen.harness import Suite, case, model_of, source_of
from unonnx.codegen.frontend.operators import OPERATORS
from unonnx.errors import ConversionError

LOCAL = '<domain: "local", opset_import: ["" : 21, "local" : 1]>'


def _without_ranks(made, *names):
    for entry in made.model.graph.input:
        if entry.name in names:
            entry.type.tensor_type.ClearField("shape")
    return made


def _blockers(model):
    with pytest.raises(ConversionError) as caught:
        source_of(model)
    return caught.value.blockers


class TestLocalFunctions(Suite):
    snapshot = "local_functions"
    cases = (
        case(
            "called_twice_with_weights",
            "(float[N,3] x) => (y) { h = local.Dense(x, v) y = local.Dense(h, w) }",
            functions=f"{LOCAL} Dense (a, m) => (b) {{ p = MatMul(a, m) b = Relu(p) }}",
            weights={"v": (3, 4), "w": (4, 2)},
        ),
        case(
            "attribute_defaults_and_forwarding",
            "(float[N] x) => (y) { h = local.Outer<slope=0.5>(x) y = local.Leak(h) }",
            functions=f"""{LOCAL} Leak <alpha: float = 0.25> (a) => (b) {{
                b = LeakyRelu<alpha: float = @alpha>(a) }}
            {LOCAL} Outer <slope> (a) => (b) {{ b = local.Leak<alpha: float = @slope>(a) }}""",
        ),
        case(
            "omitted_input_and_output",
            "(float[N] x, float top) => (y) { y = local.Limit(x, top) }",
            functions=f"""{LOCAL} Limit (a, high, low) => (b, spare) {{
                b = Clip(a, low, high) spare = Exp(a) }}""",
            inputs={"x": [-1, 0, 3], "top": 1},
            expected=[np.float32([-1, 0, 1])],
        ),
        case(
            "branch_reads_an_attribute",
            "(bool c, float[N] x) => (y) { y = local.Maybe<k=0.5>(c, x) }",
            functions=f"""{LOCAL} Maybe <k> (flag, a) => (b) {{
                b = If(flag) <then_branch=t () => (p) {{ p = Elu<alpha: float = @k>(a) }},
                    else_branch=e () => (q) {{ q = Neg(a) }}> }}""",
            inputs=[{"c": True}, {"c": False}],
        ),
    )


class TestUndeclaredRanks(Suite):
    cases = (
        _without_ranks(
            case(
                "from_a_convolution",
                "(float[N,2,H,5] x) => (y) { y = Conv(x, w) }",
                weights={"w": (3, 2, 3, 3)},
            ),
            "x",
        ),
        _without_ranks(
            case("from_the_output", "(float[N,3] x) => (float[N,3] y) { y = Relu(x) }"), "x"
        ),
        _without_ranks(
            case(
                "from_each_other",
                """(float[N,3] a, float[N,3] b) => (y) {
                c = Concat<axis=1>(a, b) y = Transpose<perm=[1,0]>(c) }""",
            ),
            "a",
            "b",
        ),
    )


def test_a_rank_that_use_leaves_open_is_refused():
    made = case("open", "(float[2,3] x) => (float[2,3] y) { y = Add(x, w) }", weights={"w": (2, 3)})
    (blocker,) = _blockers(_without_ranks(made, "x").model)
    assert "'x' is refused: the file doesn't give its rank" in blocker.reason


def test_every_unsupported_operator_is_listed_once():
    model = model_of(
        """(bool c, float[N] x) => (y) {
        unused = Idle(x) a = First(x) b = Relu<odd=1>(a) f = local.Wrap(b) g = local.Wrap(f)
        h = If(c) <then_branch=t () => (p) { p = InThen(g) },
            else_branch=e () => (q) { q = InElse(x) }>
        y = Loop("", c, h) <body=l (i, go, v) => (go, w) { w = InLoop(v) }> }""",
        functions=f"{LOCAL} Wrap (u) => (v) {{ v = InFunction(u) }}",
    )
    operators = sorted(blocker.operator for blocker in _blockers(model))
    assert operators == ["First", "InElse", "InFunction", "InLoop", "InThen", "Relu"]


def test_declared_types_let_later_nodes_be_checked():
    model = model_of('(float[N] x) => (y) { a = First(x) y = Gelu<approximate="odd">(a) }')
    model.graph.value_info.append(onnx.helper.make_tensor_value_info("a", 1, [3]))
    assert [blocker.operator for blocker in _blockers(model)] == ["First", "Gelu"]


def test_a_branch_that_is_never_taken_may_hold_anything():
    model = model_of(
        """(float[N] x) => (y) { c = Constant<value=bool {1}>()
        y = If(c) <then_branch=t () => (p) { p = Neg(x) },
            else_branch=e () => (q) { q = Odd(x) }> }"""
    )
    assert "return -x" in source_of(model)


def test_a_function_that_calls_itself_is_refused():
    model = model_of(
        "(float[N] x) => (y) { y = local.Again(x) }",
        functions=f"{LOCAL} Again (a) => (b) {{ b = local.Again(a) }}",
    )
    (blocker,) = _blockers(model)
    assert "more than 64 deep" in blocker.reason


_IN_A_BRANCH = """(float[2,3] x, bool c) => (y) {
    y = If(c) <then_branch = a () => (p) { p = %s }, else_branch = b () => (q) { q = Neg(x) }> }"""


def test_a_bug_in_a_translation_does_not_pass_for_an_impossible_branch(monkeypatch):
    def broken(x):
        return x.shape[5]

    monkeypatch.setitem(OPERATORS, ("", "Relu"), replace(OPERATORS["", "Relu"], translate=broken))
    with pytest.raises(ConversionError, match=r"Relu.*IndexError.*a bug in unonnx"):
        source_of(model_of(_IN_A_BRANCH % "Relu(x)"))


def test_a_branch_that_the_standard_rules_out_is_impossible():
    source = source_of(model_of(_IN_A_BRANCH % "DepthToSpace<blocksize=2>(x)"))
    assert "a branch that can't run" in source


def test_an_attribute_without_a_type_is_refused():
    functions = f"{LOCAL} f <a: float = 0.5> (x) => (y) {{ y = LeakyRelu<alpha: float = @a>(x) }}"
    model = model_of("(float[2] x) => (y) { y = local.f(x) }", functions=functions)
    model.functions[0].attribute_proto[0].type = onnx.AttributeProto.UNDEFINED
    with pytest.raises(ConversionError, match="has no type"):
        source_of(model)


def test_a_size_that_is_infinite_is_refused():
    model = model_of("() => (y) { y = ConstantOfShape(s) }", weights={"s": np.float32([np.inf])})
    with pytest.raises(ConversionError, match="isn't finite"):
        source_of(model)


def test_an_axis_that_a_shape_lacks_is_the_files_fault():
    graph = "(float[N] x) => (y) <int64[1] at = {1}> { s = Shape(x)  y = Gather(s, at) }"
    with pytest.raises(ConversionError, match="out of bounds") as caught:
        source_of(model_of(graph))
    assert "unonnx failed" not in str(caught.value)
