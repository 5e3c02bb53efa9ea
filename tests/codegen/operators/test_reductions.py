import numpy as np
import pytest

from tests.codegen.harness import Suite, case, model_of, source_of
from tests.codegen.operators.test_elementwise import each
from unonnx.errors import ConversionError

_REDUCTIONS = """ReduceSum ReduceMean ReduceProd ReduceMax ReduceMin ReduceL1 ReduceL2
ReduceSumSquare ReduceLogSum ReduceLogSumExp"""


def einsum(name, equation, *shapes, dtype="float"):
    names = "abc"[: len(shapes)]
    inputs = ", ".join(f"{dtype}{shape} {n}" for n, shape in zip(names, shapes, strict=True))
    node = f'y = Einsum<equation="{equation}">({", ".join(names)})'
    return case(name, f"({inputs}) => (y) {{ {node} }}")


class TestReductions(Suite):
    snapshot = "reductions"
    cases = (
        each("reduce", _REDUCTIONS, "float[N,3,M] x", "x, axes", weights={"axes": np.array([-1])}),
        each("positions", "ArgMax<axis=1> ArgMin<keepdims=0,select_last_index=1>", "int32[N,9] x"),
        case(
            "cumsum",
            """(float[N,M] x) => (y, z) <int64 axis = {-1}> {
                y = CumSum(x, axis)  z = CumSum<exclusive=1, reverse=1>(x, axis) }""",
        ),
        case(
            "cumprod",
            "(int32[3] x) => (y) <int64 axis = {0}> { y = CumProd<exclusive=1>(x, axis) }",
            opset=26,
            inputs={"x": [2, 3, 4]},
            expected=[np.array([1, 2, 6], np.int32)],
        ),
        case(
            "log_cum_sum_exp",
            "(float[5] x) => (y) { y = LogCumSumExp(x) }",
            opset=29,
            inputs={"x": [-np.inf, -1000, -1000, 1000, 0]},
            expected=[np.array([-np.inf, -1000, -1000 + np.log(2), 1000, 1000], np.float32)],
        ),
        case("matmul", "(float[N,2,3] a, float[3] b) => (y) { y = MatMul(a, b) }"),
        case(
            "gemm",
            """(float[3,N] a, float[2,3] b, float[2] c) => (y) {
                y = Gemm<transA=1, transB=1, alpha=0.5, beta=2.0>(a, b, c) }""",
        ),
        einsum("einsum", "bid,bjd->bij", "[N,2,4]", "[N,M,4]"),
        einsum("einsum_of_integers", "ij,jk", "[N,4]", "[4,M]", dtype="int64"),
        case("determinant", "(float[N,4,4] x) => (y) { y = Det(x) }"),
        case(
            "cross_entropy",
            "(float[3,M] x, int64[3] labels) => (y) { y = SoftmaxCrossEntropyLoss(x, labels) }",
            inputs={"labels": [0, 1, 1]},
        ),
        case(
            "weighted_nll",
            """(float[3,4] x, int64[3] labels, float[4] w) => (y) {
                y = NegativeLogLikelihoodLoss<ignore_index=-100>(x, labels, w) }""",
            inputs={"labels": [3, -100, 1]},
        ),
        case(
            "tf_idf",
            """(int64[2,5] x) => (y) { y = TfIdfVectorizer<mode="TFIDF", min_gram_length=1,
                max_gram_length=2, max_skip_count=1, ngram_counts=[0,2], ngram_indexes=[3,0,1,2],
                pool_int64s=[1,2,1,2,2,2], weights=[0.5,1.5,2.5,3.5]>(x) }""",
            inputs={"x": [[1, 2, 2, 1, 2], [2, 0, 2, 1, 1]]},
        ),
    )


class TestOddReductions(Suite):
    cases = (
        each("everything", _REDUCTIONS.replace(" ", "<keepdims=0> "), "float[N,3] x"),
        each("rank_zero", _REDUCTIONS, "float x"),
        each(
            "by_attribute",
            "ReduceSum<axes=[0,-1]> ReduceMean<axes=[1]>",
            "float[N,2,M] x",
            opset=11,
        ),
        each("of_integers", "ReduceSum ReduceMean ReduceL1 ReduceL2 ReduceMax", "int32[N,4] x"),
        each(
            "axes_at_run_time",
            "ReduceSum<keepdims=0> ReduceMax",
            "float[N,2,M] x, int64[2] axes",
            "x, axes",
            inputs=[{"axes": [0, -1]}, {"axes": [2, 1]}],
        ),
        case(
            "halves_sum_past_their_range",
            "(float16[4096] x) => (y, z) { y = ReduceMean(x)  z = ReduceL2(x) }",
            inputs={"x": np.full(4096, 300)},
            expected=[np.array([300], np.float16), np.array([19200], np.float16)],
        ),
        case(
            "cumsum_axis_at_run_time",
            "(float[N,2,M] x, int32 axis) => (y) { y = CumSum(x, axis) }",
            inputs=[{"axis": -1}, {"axis": 0}, {"axis": 1}],
        ),
        case(
            "gemm_of_integers",
            "(int64[1,2] a, int64[2,1] b) => (y) { y = Gemm<alpha=0.5>(a, b) }",
            inputs={"a": [[1, 2]], "b": [[3], [2]]},
            expected=[np.array([[3]])],
        ),
        case(
            "vector_products",
            "(float[N] a, float[M,N,2] b) => (y, z) { y = MatMul(a, a)  z = MatMul(a, b) }",
        ),
        case("batches_broadcast", "(float[N,1,2,3] a, float[M,3,2] b) => (y) { y = MatMul(a, b) }"),
        *(
            einsum(f"{name}_{dtype}", equation, *shapes, dtype=dtype)
            for dtype in ("float", "int64")
            for name, equation, *shapes in (
                ("trace", "ii", "[N,N]"),
                ("diagonal", "...ii ->...i", "[M,3,3]"),
                ("dot", "i,i", "[N]", "[N]"),
                ("scaled", ",ij->ji", "", "[N,2]"),
                ("letters_sort", "ba", "[N,2]"),
                ("ellipses_broadcast", "...ij,...jk->...ik", "[N,1,2,3]", "[1,M,3,2]"),
                ("three", "ij,jk,kl->li", "[N,2]", "[2,3]", "[3,M]"),
            )
        ),
        case(
            "determinants_that_need_pivots",
            "(float[3,3,3] x) => (y) { y = Det(x) }",
            inputs={"x": [np.eye(3)[::-1], np.ones((3, 3)), np.eye(3)[[1, 2, 0]] * 2]},
        ),
        case("determinant_of_any_size", "(float[N,N] x) => (y) { y = Det(x) }"),
    )


@pytest.mark.parametrize(
    ("equation", "reason"),
    [
        ("ij", "not an equation for 2 inputs"),
        ("i{},jk", "not an equation for 2 inputs"),
        ("ijk,jk", "doesn't fit the ranks"),
        ("ij,jk->iz", "has a new one"),
    ],
)
def test_malformed_equations_are_refused(equation, reason):
    text = f'(float[2,2] x) => (y) {{ y = Einsum<equation="{equation}">(x, x) }}'
    with pytest.raises(ConversionError, match=reason):
        source_of(model_of(text))
