import onnx
import pytest

from tests.codegen.harness import Suite, case, model_of, source_of
from unonnx.errors import ConversionError

BOTH_WAYS = [{"c": True}, {"c": False}]
NUMBERS = """zero = Constant<value_int=0>() one = Constant<value_int=1>()
    two = Constant<value_int=2>() last = Constant<value_int=-1>()"""


def _case(name, signature, nodes, **options):
    return case(name, f"{signature} {{ {NUMBERS} {nodes} }}", **options)


def _with_empty_optionals(made):
    """The text syntax can't say which type an empty optional has."""

    def visit(graph):
        for node in graph.node:
            if node.op_type == "Optional" and not node.input:
                kind = onnx.helper.make_tensor_type_proto(onnx.TensorProto.FLOAT, [2])
                node.attribute.append(onnx.helper.make_attribute("type", kind))
            for attribute in node.attribute:
                visit(attribute.g)

    visit(made.model.graph)
    return made


class TestSequences(Suite):
    snapshot = "sequences"
    cases = (
        _case(
            "known_length",
            "(float[N,2] a, float[M,2] b) => (y, z, n)",
            """s = SequenceConstruct(a, b) m = Neg(a) t = SequenceInsert(s, m, last)
            u = SequenceErase(t, zero) y = ConcatFromSequence<axis=0>(u)
            z = SequenceAt(t, last) n = SequenceLength(t)""",
        ),
        _case(
            "appended_in_a_loop",
            "(int64 n, float[N,2] x) => (y)",
            """e = SequenceEmpty()
            s = Loop(n, "", e) <body=b (int64 i, bool go, items) => (bool again, more) {
                again = Identity(go) f = Cast<to=1>(i) p = Mul(x, f)
                more = SequenceInsert(items, p) }>
            y = ConcatFromSequence<axis=-1, new_axis=1>(s)""",
            inputs=[{"n": 3}, {"n": 1}],
        ),
        _case(
            "run_time_positions",
            "(int64 p, float[2] a, float[3] b) => (y, z)",
            """s = SequenceConstruct(a, b) m = Neg(a) t = SequenceInsert(s, m, p)
            z = SequenceAt(t, p) u = SequenceErase(t, p) y = ConcatFromSequence<axis=0>(u)""",
            inputs=[{"p": 0}, {"p": -1}, {"p": 2}, {"p": -2}],
        ),
        _case(
            "split_and_map",
            "(float[N,3] x, float[3] z) => (y, n)",
            """s = SplitToSequence(x, two) n = SequenceLength(s)
            t = SequenceMap<body=b (float[K,3] u, float[3] v) => (float[K,3] w) {
                w = Mul(u, v) }>(s, z)
            y = ConcatFromSequence<axis=0>(t)""",
        ),
        _with_empty_optionals(
            _case(
                "optional_from_a_branch",
                "(bool c, float[2] x) => (y, has)",
                """o = If(c) <then_branch=t () => (a) { m = Neg(x) a = Optional(m) },
                    else_branch=e () => (b) { b = Optional() }>
                has = OptionalHasElement(o)
                y = If(has) <then_branch=t () => (p) { p = OptionalGetElement(o) },
                    else_branch=e () => (q) { q = Identity(x) }>""",
                inputs=BOTH_WAYS,
            )
        ),
    )


class TestSequenceVariants(Suite):
    cases = (
        _case(
            "unbind",
            "(float[N,3] x) => (y)",
            "s = SplitToSequence<axis=-1, keepdims=0>(x) y = SequenceAt(s, one)",
        ),
        _case(
            "unbind_dynamic_to_scalars",
            "(int32[N] x) => (y, z)",
            """s = SplitToSequence<keepdims=0>(x) y = SequenceAt(s, last) t = SequenceErase(s)
            z = ConcatFromSequence<axis=0, new_axis=1>(t)""",
        ),
        _case(
            "unbind_with_a_width",
            "(float[N,3] x, int64 k) => (y, z)",
            """s = SplitToSequence<keepdims=0>(x, one) y = SequenceAt(s, last)
            t = SplitToSequence<axis=1, keepdims=0>(x, k) z = SequenceAt(t, one)""",
            inputs={"k": 1},
        ),
        _case(
            "split_unevenly",
            "(float[5,N] x) => (y)",
            "s = SplitToSequence(x, two) y = SequenceAt(s, last)",
        ),
        _case(
            "split_into_many",
            "(bool[100] x) => (y)",
            "s = SplitToSequence(x) y = ConcatFromSequence<axis=1, new_axis=1>(s)",
        ),
        _case(
            "split_by_run_time_width",
            "(float[7] x, int64 k) => (y, n)",
            "s = SplitToSequence(x, k) y = SequenceAt(s, last) n = SequenceLength(s)",
            inputs=[{"k": 3}, {"k": 7}],
        ),
        *(
            _case(
                f"split_by_{count}_sizes",
                f"(float[2,6] x, int64[{count}] k) => (y, z)",
                "s = SplitToSequence<axis=1>(x, k) y = SequenceAt(s, one) z = SequenceAt(s, last)",
                inputs=[{"k": [1, 2, 3]}, {"k": [4, 0, 2]}],
            )
            for count in (3, "K")
        ),
        _case(
            "pick_at_run_time",
            "(int64 p, float[N] a, float[M] b) => (y)",
            "s = SequenceConstruct(a, b) y = SequenceAt(s, p)",
            inputs=[{"p": 0}, {"p": -1}],
        ),
        _case(
            "map_known_length",
            "(float[2] a, float[3] b) => (y, z)",
            """s = SequenceConstruct(a, b)
            t, r = SequenceMap<body=b (float[K] u, float[K] v) => (float[K] w, int64[1] n) {
                w = Mul(u, v) n = Shape(u) }>(s, s)
            y = ConcatFromSequence<axis=0>(t) z = ConcatFromSequence<axis=0>(r)""",
        ),
        _case(
            "branches_of_different_lengths",
            "(bool c, float[N] x) => (y, n)",
            """s = If(c) <then_branch=t () => (a) { a = SequenceConstruct(x, x) },
                else_branch=e () => (b) { b = SequenceEmpty() }>
            n = SequenceLength(s) m = Neg(x) t = SequenceInsert(s, m, zero)
            y = ConcatFromSequence<axis=0>(t)""",
            inputs=BOTH_WAYS,
        ),
        _case(
            "loop_reads_its_list",
            "(int64 n, float[2] x) => (y)",
            """e = SequenceConstruct(x)
            s = Loop(n, "", e) <body=b (int64 i, bool go, items) => (bool again, more) {
                again = Identity(go) p = SequenceAt(items, last) q = Concat<axis=0>(p, x)
                more = SequenceInsert(items, q) }>
            y = ConcatFromSequence<axis=0>(s)""",
            inputs=[{"n": 3}, {"n": 0}],
        ),
        _case(
            "loop_keeps_its_length",
            "(int64 n, float[2] a, float[2] b) => (y)",
            """e = SequenceConstruct(a, b)
            s = Loop(n, "", e) <body=b (int64 i, bool go, items) => (bool again, next) {
                again = Identity(go) p = SequenceAt(items, zero) q = SequenceAt(items, one)
                r = Add(p, q) next = SequenceConstruct(q, r) }>
            y = SequenceAt(s, one)""",
            inputs=[{"n": 3}, {"n": 0}],
        ),
        _case(
            "loop_indexes_a_known_list",
            "(float[2] a, float[3] b) => (y)",
            """s = SequenceConstruct(a, b)
            y = Loop(two, "") <body=b (int64 i, bool go) => (bool again, total) {
                again = Identity(go) p = SequenceAt(s, i) total = ReduceSum(p) }>""",
        ),
        _with_empty_optionals(
            _case(
                "known_optionals",
                "(float[2] x) => (y, p, q)",
                """o = Optional(x) e = Optional() y = OptionalGetElement(o)
                p = OptionalHasElement(o) q = OptionalHasElement(e)""",
            )
        ),
        _with_empty_optionals(
            _case(
                "optional_filled_by_a_loop",
                "(int64 n, float[2] x) => (y)",
                """e = Optional()
                o = Loop(n, "", e) <body=b (int64 i, bool go, held) => (bool again, next) {
                    again = Identity(go) has = OptionalHasElement(held)
                    v = If(has) <then_branch=t () => (p) {
                            g = OptionalGetElement(held) p = Sin(g) },
                        else_branch=e () => (q) { q = Identity(x) }>
                    next = Optional(v) }>
                y = OptionalGetElement(o)""",
                inputs=[{"n": 3}, {"n": 1}],
            )
        ),
    )


@pytest.mark.parametrize(
    ("nodes", "reason"),
    [
        ("y = SequenceEmpty()", "doesn't declare its type"),
        ("s = SequenceConstruct(x) y = SequenceAt(s, two)", "out of range"),
        ("s = SequenceEmpty() y = ConcatFromSequence<axis=0>(s)", "is empty"),
        ("o = Optional() y = OptionalGetElement(o)", "empty optional"),
        (
            "m = ReduceSum<keepdims=0>(x) s = SequenceConstruct(x, m) "
            "t = SequenceErase(s, p) y = SequenceLength(t)",
            "different ranks",
        ),
    ],
)
def test_refusals(nodes, reason):
    with pytest.raises(ConversionError, match=reason):
        source_of(model_of(f"(float[2] x, int64 p) => (y) {{ {NUMBERS} {nodes} }}"))
