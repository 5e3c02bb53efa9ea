"""Operators on the rows that a filter leaves, which may be none, as in a detector."""

from tests.codegen.harness import Suite, case

_CONSTANTS = """<int64[1] first = {0}, int64[1] last = {-1}, int64[1] second = {1},
    int64[1] far = {-9}, int64 zero = {0}, int64 one = {1}, int64 four = {4},
    int64[2] twice = {2, 2}, int64[2] swap = {2, 0}, int64[3] wide = {2, 1, 1},
    float[2] off_on = {0, 1}, float half = {0.5}>"""


def filtered(name, nodes, **more):
    """`x` is [count, 3], and `v` and `at` are its first column and its row numbers."""
    text = f"""(float[5,3] all, bool[5] keep) => (y) {_CONSTANTS} {{
        x = Compress<axis=0>(all, keep)  v = Gather<axis=1>(x, zero)
        found = NonZero(keep)  at = Squeeze(found, first)  {nodes} }}"""
    feeds = [{"keep": [0] * 5}, {"keep": [1, 0, 1, 1, 0]}, {"keep": [0, 0, 0, 1, 0]}]
    return case(name, text, inputs=feeds, weights={"w": (3, 4), "b": (4,)}, **more)


class TestNoRows(Suite):
    cases = (
        filtered("unary", "e = Exp(x)  s = Sigmoid(e)  c = Cast<to=6>(s)  y = Neg(c)"),
        filtered("broadcast", "t = Transpose(x)  s = Add(t, v)  y = Max(s, v)"),
        filtered("where", "t = Transpose(x)  m = Less(v, half)  y = Where(m, t, v)"),
        filtered("outer", "u = Unsqueeze(v, last)  y = Mul(u, v)"),
        filtered("expand", "y = Expand(x, wide)"),
        filtered("tile", "y = Tile(x, twice)"),
        filtered("concat_rows", "y = Concat<axis=0>(x, all)"),
        filtered("concat_columns", "y = Concat<axis=1>(x, x)"),
        filtered("split", "p, q, y = Split<axis=1, num_outputs=3>(x)"),
        filtered("backwards", "y = Slice(x, last, far, first, last)"),
        filtered("column_of_rank_three", "e = Expand(x, wide)  y = Gather(e, one)"),
        filtered("gather", "y = Gather<axis=1>(x, swap)"),
        filtered("gather_elements", "y = GatherElements(keep, at)"),
        filtered("gather_nd", "t = Transpose(found)  y = GatherND(all, t)"),
        filtered("scatter_nd", 't = Transpose(found)  y = ScatterND<reduction="add">(all, t, x)'),
        filtered(
            "scatter",
            "u = Unsqueeze(v, first)  t = Transpose(all)  y = ScatterElements<axis=1>(t, found, u)",
        ),
        filtered("nonzero", "y = NonZero(x)"),
        filtered("one_hot", "y = OneHot(at, four, off_on)"),
        filtered("sum_of_rows", "y = ReduceSum(x, first)"),
        filtered("sum_of_columns", "y = ReduceSum<keepdims=0>(x, last)"),
        filtered("product", "y = ReduceProd<keepdims=0>(x)"),
        filtered("mean_of_columns", "y = ReduceMean(x, last)"),
        filtered("max_of_rows", "y = ReduceMax<keepdims=0>(x, first)"),
        filtered("min_of_all", "y = ReduceMin<keepdims=0>(x)"),
        filtered("max_of_columns", "y = ReduceMax(x, last)"),
        filtered("argmax_of_columns", "y = ArgMax<axis=1>(x)"),
        filtered("cumsum", "s = CumSum<exclusive=1>(x, zero)  y = CumSum(s, one)"),
        filtered("softmax", "s = Softmax(x)  y = LogSoftmax<axis=0>(s)"),
        filtered("top_k", "n = Shape(v)  y, order = TopK(v, n)"),
        filtered("unique", "y = Unique(at)"),
        filtered("triangle", "y = Trilu(x)"),
        filtered("linear", "y = Gemm(x, w, b)"),
        filtered("matmul_rows", "t = Transpose(all)  y = MatMul(x, t)"),
        filtered("matmul_inner", "t = Transpose(x)  y = MatMul(t, x)"),
        filtered(
            "matmul_batches", "u = Unsqueeze(x, second)  t = Transpose(all)  y = MatMul(u, t)"
        ),
        filtered("linear_batches", "u = Unsqueeze(x, second)  p = MatMul(u, w)  y = Add(p, b)"),
        filtered("log_sum_exp", "y = ReduceLogSumExp(x, first)"),
        filtered("einsum", 'y = Einsum<equation="ij,kj->ki">(x, all)'),
    )
