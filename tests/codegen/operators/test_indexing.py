import numpy as np
import pytest

from tests.codegen.harness import Suite, case, model_of, source_of
from unonnx.errors import ConversionError

_FAR = 2**63 - 1
_TIES = [[1, 3, 3, 0, 3], [2, 2, 2, 2, 2]]


def _ints(**lists):
    return {name: np.array(numbers, np.int64) for name, numbers in lists.items()}


def sliced(name, start, end, step):
    text = "(float[N,M] x) => (y) { y = Slice(x, start, end, axes, step) }"
    return case(name, text, weights=_ints(start=[start], end=[end], axes=[-1], step=[step]))


def scattered(reduction, **more):
    text = f"""(float[3,2] x, int64[4,1] at, float[4,2] new) => (y) {{
        y = ScatterND<reduction="{reduction}">(x, at, new) }}"""
    inputs = {"x": [[1, 2]] * 3, "at": [[0], [-1], [0], [2]], "new": [[4, 5], [0, 1]] * 2}
    return case(f"scatter_nd_{reduction}", text, inputs=inputs, **more)


class TestShapes(Suite):
    snapshot = "shapes"
    cases = (
        case("sizes", "(float[N,3,M] x) => (y, z) { y = Shape<start=-2>(x)  z = Size(x) }"),
        case(
            "constant",
            "(float[2] x) => (y) { k = Constant<value_floats=[1.0, 2.0]>()  y = Mul(x, k) }",
        ),
        case("reshape", "(float[N,6] x) => (y) { y = Reshape(x, s) }", weights=_ints(s=[0, -1, 2])),
        case("flatten", "(float[N,3,M] x) => (y) { y = Flatten<axis=-1>(x) }"),
        case(
            "unit_axes",
            "(float[N,1,M] x) => (y, z) { y = Squeeze(x, one)  z = Unsqueeze(x, ends) }",
            weights=_ints(one=[1], ends=[0, -1]),
        ),
        case("transpose", "(float[N,3,M] x) => (y) { y = Transpose<perm=[1,2,0]>(x) }"),
        case(
            "repeats",
            "(float[N,1] x) => (y, z) { y = Expand(x, s)  z = Tile(x, s) }",
            weights=_ints(s=[1, 3]),
        ),
        case("concat", "(float[N,2] a, float[N,M] b) => (y) { y = Concat<axis=-1>(a, b, a) }"),
        case("split", "(float[N,5] x) => (y, z) { y, z = Split<axis=1, num_outputs=2>(x) }"),
        case(
            "triangles",
            "(float[N,M] x, int64 k) => (y, z) { y = Trilu<upper=0>(x)  z = Trilu(x, k) }",
        ),
    )


class TestIndexing(Suite):
    snapshot = "indexing"
    cases = (
        sliced("slice", 1, -1, 1),
        sliced("slice_backwards", -1, -_FAR, -2),
        case(
            "gather",
            """(float[N,4] x, int32[2] at) => (y, z) <int64 last = {-1}> {
                y = Gather<axis=1>(x, at)  z = Gather(x, last) }""",
            inputs={"at": [-4, 3]},
        ),
        case(
            "gather_elements",
            "(float[2,M] x, int64[2,2] at) => (y) { y = GatherElements<axis=1>(x, at) }",
            inputs={"at": [[0, -1], [1, 1]]},
        ),
        case(
            "gather_nd",
            "(float[3,4,M] x, int64[2,2] at) => (y) { y = GatherND(x, at) }",
            inputs={"at": [[0, -1], [-1, 2]]},
        ),
        case(
            "scatter_elements",
            """(float[2,M] x, int64[2,2] at, float[2,2] new) => (y) {
                y = ScatterElements<axis=1>(x, at, new) }""",
            inputs={"at": [[0, -1], [1, -2]]},
        ),
        case(
            "scatter_nd",
            "(float[3,4] x, int64[2,2] at, float[2] new) => (y) { y = ScatterND(x, at, new) }",
            inputs={"at": [[0, -1], [-1, 2]]},
        ),
        scattered("max"),
        case(
            "tensor_scatter",
            """(float[2,3,1] cache, float[2,2,1] new, int64[2] at) => (y) {
                y = TensorScatter<mode="circular">(cache, new, at) }""",
            opset=24,
            inputs={"cache": np.zeros((2, 3, 1)), "new": [[[1], [2]], [[3], [4]]], "at": [0, 2]},
            expected=[np.array([[[1], [2], [0]], [[4], [0], [3]]], np.float32)],
        ),
        case("nonzero", "(bool[N,M] x) => (y) { y = NonZero(x) }"),
        case("compress", "(float[N,M] x, bool[M] keep) => (y) { y = Compress<axis=1>(x, keep) }"),
        case(
            "reverse_sequence",
            "(float[4,3,M] x, int64[3] lengths) => (y) { y = ReverseSequence(x, lengths) }",
            inputs={"lengths": [1, 4, 2]},
        ),
        case(
            "top_k",
            "(float[2,5] x) => (y, at) { y, at = TopK(x, k) }",
            weights=_ints(k=[2]),
            inputs={"x": _TIES},
        ),
        case(
            "unique", "(int64[N,M] x) => (y, first, at, count) { y, first, at, count = Unique(x) }"
        ),
        case(
            "one_hot",
            "(int64[N] x) => (y) <int64 n = {6}, float[2] v = {0, 1}> { y = OneHot(x, n, v) }",
        ),
    )


class TestOddIndexing(Suite):
    cases = (
        sliced("backwards_from_beyond", _FAR, 0, -1),
        sliced("backwards_to_nothing", 0, 3, -1),
        sliced("backwards_in_one_step", -2, -_FAR - 1, -_FAR),
        sliced("forwards_in_one_step", 1, _FAR, _FAR),
        sliced("both_from_the_end", -3, -1, 1),
        sliced("start_beyond_the_end", 4, -3, 1),
        sliced("end_before_the_start", -2, 3, 1),
        sliced("end_before_everything", 1, -100, 2),
        sliced("from_before_the_start", -100, 2, 3),
        case(
            "slice_at_run_time",
            """(float[N,6] x, int64[1] a, int64[1] b, int64[1] axis, int64[1] step) => (y) {
                y = Slice(x, a, b, axis, step) }""",
            inputs=[
                {"a": [-1], "b": [-_FAR], "axis": [1], "step": [-2]},
                {"a": [1], "b": [_FAR], "axis": [-2], "step": [1]},
                {"a": [4], "b": [2], "axis": [1], "step": [1]},
            ],
        ),
        case(
            "slice_by_attributes",
            "(float[N,M] x) => (y) { y = Slice<starts=[1,-3], ends=[9,-1]>(x) }",
            opset=9,
        ),
        case(
            "reshape_at_run_time",
            "(float[4,6] x, int64[3] s) => (y) { y = Reshape(x, s) }",
            inputs=[{"s": [0, -1, 2]}, {"s": [2, 3, 4]}],
        ),
        case(
            "gather_by_rank_zero",
            "(float[N] x, int64 at) => (y) { y = Gather(x, at) }",
            inputs={"at": -2},
        ),
        case(
            "gather_from_weights",
            "(int64[2,2] at) => (y) { y = Gather(table, at) }",
            weights={"table": (5, 3)},
            inputs={"at": [[-5, 4], [-1, 0]]},
        ),
        case(
            "gather_nd_in_batches",
            "(float[2,3,M] x, int64[2,2,1] at) => (y) { y = GatherND<batch_dims=1>(x, at) }",
            inputs={"at": [[[0], [-1]], [[1], [1]]]},
        ),
        case(
            "one_index_tuple",
            """(float[3,4] x, int64[2] at, float new) => (y, z) {
                y = GatherND(x, at)  z = ScatterND(x, at, new) }""",
            inputs={"at": [-1, 2]},
        ),
        case(
            "indices_cover_a_corner",
            """(float[N,4,M] x, int64[1,2,2] at, float[1,2,2] new) => (y, z) {
                y = GatherElements<axis=1>(x, at)  z = ScatterElements<axis=1>(x, at, new) }""",
            inputs={"at": [[[0, -1], [2, 1]]]},
        ),
        case(
            "old_scatter",
            "(float[3] x, int32[2] at, float[2] new) => (y) { y = Scatter(x, at, new) }",
            opset=9,
            inputs={"at": [2, 0]},
        ),
        case(
            "scatter_into_a_broadcast",
            """(float[1,2] row, float[1,2] new) => (y) {
                x = Expand(row, s)  y = ScatterND(x, at, new) }""",
            weights=_ints(s=[3, 2], at=[[1]]),
        ),
        scattered("add"),
        scattered("mul"),
        scattered("mean", opset=29, expected=[np.array([[3, 4], [1, 2], [1 / 3, 4 / 3]], "f")]),
        case(
            "nonzero_of_rank_zero",
            "(float x) => (y) { y = NonZero(x) }",
            inputs=[{"x": 0}, {"x": 2}],
        ),
        case("compress_flattens", "(float[N,M] x, bool[7] keep) => (y) { y = Compress(x, keep) }"),
        case(
            "top_k_at_run_time",
            "(int64[2,5] x, int64[1] k) => (y, at) { y, at = TopK<largest=0>(x, k) }",
            inputs=[{"x": _TIES, "k": [k]} for k in (0, 1, 5)],
        ),
        case(
            "top_k_of_many_ties",
            "(int64[300,2] x) => (y, at) { y, at = TopK<axis=0>(x, k) }",
            weights=_ints(k=[90]),
        ),
        case(
            "top_one",
            "(float[2,5] x) => (y, at) { y, at = TopK<k=1>(x) }",
            opset=9,
            inputs={"x": _TIES},
        ),
        case(
            "unique_columns_as_they_come",
            """(int64[2,5] x) => (y, first, at, count) {
                y, first, at, count = Unique<axis=1, sorted=0>(x) }""",
            inputs={"x": _TIES},
        ),
        case(
            "one_hot_at_run_time",
            "(float[N,2] x, float n, float[2] v) => (y) { y = OneHot<axis=0>(x, n, v) }",
            inputs=[{"x": [[0, 2], [-1, 7], [-4, 1]], "n": 3}],
        ),
    )


@pytest.mark.parametrize(
    ("inputs", "nodes", "reason"),
    [
        ("int64[2,3] at", "y = ScatterND(x, at, x)", "it has 3 indices for 2 axes"),
        ("int64[2] at", "y = GatherElements(x, at)", "its inputs differ in rank"),
        ("int64[2,2] at", 'y = ScatterElements<reduction="or">(x, at, x)', "'or' is not supported"),
        ("int64 k", "n = Constant<value_ints=[3]>()  y, z = TopK(x, n)", "asks for 3 of 2"),
    ],
)
def test_refusals(inputs, nodes, reason):
    with pytest.raises(ConversionError, match=reason):
        source_of(model_of(f"(float[2,2] x, {inputs}) => (y) {{ {nodes} }}"))


def test_an_initializer_that_is_listed_as_an_input_gives_fixed_sizes():
    text = "(float[N,6] x, int64[2] s) => (y) { y = Reshape(x, s) }"
    model = model_of(text, weights=_ints(s=[-1, 3]))
    assert "def forward(self, x: Tensor) -> Tensor" in source_of(model)
