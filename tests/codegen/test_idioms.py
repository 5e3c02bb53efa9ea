"""What exporters spell out is written as a person would write it, and a near miss is not."""

import numpy as np
import pytest

from tests.codegen.harness import Suite, case, source_of

NUMBERS = """int64 zero = {0}, int64 one = {1}, int64 two = {2}, int64 three = {3},
    int64[1] at0 = {0}, int64[1] at1 = {1}, int64[1] at2 = {2}, int64[1] at3 = {3},
    int64[1] at4 = {4}, int64[1] last = {-1}, float half = {0.5}"""
ODD = [[np.nan, -np.inf, np.inf, 0], [0, 0, 0, 0], [-3, 0.5, 2, 7]]
# Each is a case, a text, and whether the case's source has that text.
FORMS = []


def form(name, idiom, inputs_text, nodes, *misses, constants="", **options):
    """Each miss is a name and a change that makes it something else. "!a" is the absence of a."""
    text = f"({inputs_text}) => (y) <{NUMBERS}{constants and ', '}{constants}> {{ {nodes} }}"
    shown, is_there = idiom.removeprefix("!"), not idiom.startswith("!")
    FORMS.append((case(name, text, **options), shown, is_there))
    for label, old, new in misses:
        assert old in text
        miss = case(f"{name}_but_{label}", text.replace(old, new), **options)
        FORMS.append((miss, shown, not is_there))


def feeds(*shapes, **fixed):
    """One feed for each dict of shapes."""
    random = np.random.default_rng(0)
    return [{k: random.normal(0, 2, shape) for k, shape in one.items()} | fixed for one in shapes]


GRID = """s = Shape(x)  b = Gather(s, zero)  n = Gather(s, one)
    i = Range(zero, b, one)  rows = Unsqueeze(i, at1)  j = Range(zero, n, one)"""
FLAT = """t = Shape(mask)  width = Gather(t, one)  starts = Mul(rows, width)  at = Add(starts, j)
    flat = Flatten<axis=2>(mask)  g = Gather(flat, at)  m = Squeeze(g, last)"""
# In the last two, rows that are too short run on into the next.
MASKS = [((2, 3), (2, 3)), ((1, 1), (3, 4)), ((2, 2), (3, 5)), ((1, 3), (3, 1)), ((2, 4), (3, 3))]
form(
    "mask_gather",
    "[:b, :s]",
    "float[b,s] x, float[b,t] mask",
    f"{GRID}  {FLAT}  p = Mul(x, m)  y = Reshape(p, shape)",
    ("other_stride", "Mul(rows, width)", "Mul(rows, n)"),
    ("one_column", "Add(starts, j)", "Add(starts, at0)"),
    constants="int64[3] shape = {0, 0, -1}",
    inputs=feeds(*({"x": x, "mask": mask} for x, mask in MASKS)),
)
form(
    "gather_through_identity",
    "!arange",
    "float[b,4] x",
    f"""{GRID}  starts = Mul(rows, n)  at = Add(starts, columns)  flat = Reshape(x, last)
    g = Gather(flat, at)  y = Exp(g)""",
    ("shuffled", "{0, 1, 2, 3}", "{0, 2, 1, 3}"),
    ("from_the_end", "{0, 1, 2, 3}", "{-4, -3, -2, -1}"),
    constants="int64[4] columns = {0, 1, 2, 3}",
    inputs=feeds({"x": (3, 4)}, {"x": (1, 4)}, {"x": (0, 4)}),
)
form(
    "exp_of_zeros",
    "!exp(",
    "float[b,4] x",
    """s = Shape(x)  z = ConstantOfShape<value = float[1] {0}>(s)  n = Neg(z)  e = Exp(n)
    y = Mul(x, e)""",
    ("of_ones", "float[1] {0}", "float[1] {1}"),
    inputs=feeds({"x": (3, 4)}, {"x": (0, 4)}),
)
PAIRS = """a = Expand(rows, size)  c = Expand(j, size)  u = Unsqueeze(a, last)
    v = Unsqueeze(c, last)  at = Concat<axis=-1>(u, v)"""
SQUARES = feeds(*({"x": (n, n), "z": (n, n)} for n in (3, 1, 0)))
form(
    "gather_of_grid",
    "!arange",
    "float[b,s] x, float[b,s] z",
    f"{GRID}  size = Identity(s)  {PAIRS}  g = GatherND(x, at)  y = Add(g, z)",
    ("transposed", "(u, v)", "(v, u)"),
    inputs=SQUARES,
)
form(
    "scatter_over_everything",
    "!index_put",
    "float[b,s] x, float[b,s] z",
    f"{GRID}  size = Identity(s)  {PAIRS}  e = Exp(x)  y = ScatterND(x, at, e)",
    ("transposed", "(u, v)", "(v, u)"),
    ("added", "ScatterND", 'ScatterND<reduction="add">'),
    inputs=SQUARES,
)
form(
    "scatter_into_columns",
    "!index_put",
    "float[b,5] x",
    f"""{GRID.replace("Range(zero, n, one)", "Identity(columns)")}
    k = Unsqueeze(b, at0)  size = Concat<axis=0>(k, at2)  {PAIRS}
    p = Slice(x, at0, at2, at1)  e = Exp(p)  y = ScatterND(x, at, e)""",
    ("apart", "{1, 2}", "{1, 3}"),
    ("from_the_end", "{1, 2}", "{-2, -1}"),
    constants="int64[2] columns = {1, 2}",
    inputs=feeds({"x": (3, 5)}, {"x": (1, 5)}, {"x": (0, 5)}),
)
form(
    "gather_of_one_column",
    "x[:, 2]",
    "float[N,4] x",
    "g = Gather<axis=1>(x, column)  c = Squeeze(g, at1)  y = Exp(c)",
    ("from_the_end", "column = {2}", "column = {-1}"),
    constants="int64[1] column = {2}",
)
form(
    "floor_division_of_positions",
    "!where",
    "float[N] x",
    """p = Greater(x, half)  i = NonZero(p)  q = Div(i, three)  a = Less(i, zero)
    b = Less(divisor, zero)  signs = Xor(a, b)  r = Mod(i, three)  e = Equal(r, zero)  n = Not(e)
    c = And(signs, n)  lower = Sub(q, one)  y = Where(c, lower, q)""",
    ("negative_divisor", "divisor = {3}", "divisor = {-3}"),
    constants="int64 divisor = {3}",
)
form(
    "positions_found_twice",
    "!mask = ",
    "float[N] x",
    """mask = Greater(x, half)  i = NonZero(mask)  j = NonZero(mask)  s = Shape(j)
    c = ConstantOfShape<value=int64[1] {1}>(s)  y = Concat<axis=1>(i, c, j)""",
    ("in_another_mask", "j = NonZero(mask)", "other = Not(mask)  j = NonZero(other)"),
)
form(
    "not_equal",
    "!~",
    "float[N,4] x",
    "e = Equal(x, half)  y = Not(e)",
    ("of_an_order", "Equal", "Less"),
    inputs=[{"x": ODD}],
)
form(
    "bounds",
    "x.clamp(0.5, 2.0)",
    "float[N,4] x",
    "m = Max(x, half)  y = Min(m, high)",
    ("crossed", "high = {2}", "high = {0.25}"),
    constants="float high = {2}",
    inputs=[{"x": ODD}],
)
form(
    "filled_operand",
    "x.clamp(max=2.0)",
    "float[N,4] x",
    "s = Shape(x)  c = ConstantOfShape<value=float[1] {2}>(s)  y = Min(x, c)",
    ("not_uniform", "c = ConstantOfShape<value=float[1] {2}>(s)", "c = Expand(row, s)"),
    constants="float[4] row = {2, 2, 2, 3}",
    inputs=[{"x": ODD}, {"x": np.zeros((0, 4))}],
)
form(
    "causal_triangle",
    "!triu",
    "float[b,s] x",
    f"""{GRID}  c = ConstantOfShape<value=float[1] {{-9}}>(s)  t = Trilu(c, one)
    later = Greater(j, rows)  f = Cast<to=1>(later)  y = Mul(t, f)""",
    ("higher_diagonal", "Trilu(c, one)", "Trilu(c, two)"),
    ("earlier", "Greater(j, rows)", "Greater(rows, j)"),
    inputs=feeds({"x": (3, 5)}, {"x": (1, 1)}, {"x": (0, 2)}),
)
form(
    "outer_product",
    "!expand",
    "float[N,1,S] x",
    """s = Shape<end=1>(x)  size = Concat<axis=0>(s, at1, at1)  e = Expand(column, size)
    y = MatMul(e, x)""",
    (
        "a_matrix",
        "y = MatMul(e, x)",
        "d = Concat<axis=2>(e, e)  z = Concat<axis=1>(x, x)  y = MatMul(d, z)",
    ),
    constants="float[1,3,1] column = {1, 2, 3}",
)
form(
    "normalize",
    "F.normalize(x, dim=1, eps=0.0)",
    "float[N,4] x",
    "p = Mul(x, x)  t = ReduceSum(p, at1)  n = Pow(t, half)  y = Div(x, n)",
    ("of_another", "Div(x, n)", "Div(p, n)"),
    ("mean", "ReduceSum", "ReduceMean"),
    inputs=[{"x": ODD}, {"x": np.zeros((0, 4))}],
)
form(
    "normalize_with_floor",
    "F.normalize(x, dim=1)",
    "float[N,4] x",
    "n = ReduceL2(x, at1)  c = Clip(n, tiny)  s = Shape(x)  e = Expand(c, s)  y = Div(x, e)",
    ("floor_added", "Clip(n, tiny)", "Add(n, tiny)"),
    constants="float tiny = {1e-12}",
    inputs=[{"x": ODD}],
)
ROWS = feeds({"x": (3, 4)}, {"x": (1, 4)}, {"x": (0, 4)})
form(
    "stack",
    "torch.stack(",
    "float[N,4] x",
    "e = Exp(x)  a = Unsqueeze(x, at0)  b = Unsqueeze(e, at0)  y = Concat<axis=0>(a, b)",
    ("along_another_axis", "axis=0", "axis=2"),
    inputs=ROWS,
)
form(
    "chunk",
    "x.chunk(2, dim=1)",
    "float[N,4] x",
    "a = Slice(x, at0, at2, at1)  b = Slice(x, at2, at4, at1)  y = Mul(a, b)",
    ("overlapping", "at2, at4", "at1, at3"),
    inputs=ROWS,
)
form(
    "unbind",
    "x[:, 0] * x[:, 3]",
    "float[N,4] x",
    """a, b, c, d = Split<axis=1, num_outputs=4>(x)
    p = Squeeze(a, at1)  q = Squeeze(d, at1)  y = Mul(p, q)""",
    ("not_squeezed", "Mul(p, q)", "Mul(a, d)"),
    inputs=ROWS,
)
form(
    "parts_rejoined",
    "!cat",
    "float[N,4] x",
    "a, b = Split<axis=1, num_outputs=2>(x)  c = Concat<axis=1>(a, b)  y = Exp(c)",
    ("swapped", "(a, b)", "(b, a)"),
    ("along_another_axis", "Concat<axis=1>", "Concat<axis=0>"),
    inputs=ROWS,
)
form(
    "items_restacked",
    "!x[:, 0]",
    "float[N,2] x",
    """a = Gather<axis=1>(x, zero)  b = Gather<axis=1>(x, one)  p = Unsqueeze(a, at1)
    q = Unsqueeze(b, at1)  c = Concat<axis=1>(p, q)  y = Exp(c)""",
    ("swapped", "(p, q)", "(q, p)"),
)
form(
    "index_of_new_axis",
    "torch.exp(x)",
    "float[N,4] x",
    "u = Unsqueeze(x, at0)  g = Gather<axis=0>(u, zero)  y = Exp(g)",
    ("of_an_old_one", "axis=0", "axis=1"),
)
form(
    "one_subscript",
    "x[1:3, None, :2]",
    "float[4,4] x",
    "a = Slice(x, at1, at3, at0)  b = Slice(a, at0, at2, at1)  c = Unsqueeze(b, at1)  y = Exp(c)",
    ("one_axis_twice", "at0, at2, at1", "at1, at2, at0"),
)
form(
    "rotary",
    "apply_rotary(x, cos, sin)",
    "float[N,2,S,4] x, float[N,2,S,4] z, float[S,4] cos, float[S,4] sin",
    """a = Slice(x, at0, at2, at3)  b = Slice(x, at2, at4, at3)  n = Neg(b)
    r = Concat<axis=-1>(n, a)  p = Mul(x, cos)  q = Mul(r, sin)  y = Add(p, q)""",
    ("half_of_another", "Slice(x, at2", "Slice(z, at2"),
    ("no_sign", "Neg(b)", "Identity(b)"),
)
form(
    "repeat_heads",
    "repeat_heads(x)",
    "float[2,2,3,4] x",
    "u = Unsqueeze(x, at2)  e = Expand(u, wide)  r = Reshape(e, heads)  y = Exp(r)",
    ("tiled", "Unsqueeze(x, at2)", "Unsqueeze(x, at1)"),
    constants="int64[5] wide = {2, 2, 2, 3, 4}, int64[4] heads = {2, 4, 3, 4}",
)
BOX_AXIS = """lo{0} = Gather<axis=1>(anchors, {1})  hi{0} = Gather<axis=1>(anchors, {2})
    shift{0} = Gather<axis=1>(deltas, {1})  growth{0} = Gather<axis=1>(deltas, {2})
    side{0} = Sub(hi{0}, lo{0})  moved{0} = Mul(shift{0}, side{0})  c{0} = Add(moved{0}, lo{0})
    e{0} = Exp(growth{0})  full{0} = Mul(e{0}, side{0})  h{0} = Mul(half, full{0})
    a{0} = Sub(c{0}, h{0})  b{0} = Add(c{0}, h{0})
    min{0} = Unsqueeze(a{0}, last)  max{0} = Unsqueeze(b{0}, last)  """
form(
    "boxes",
    "decode_boxes(anchors, deltas)",
    "float[N,4] anchors, float[N,4] deltas",
    BOX_AXIS.format("x", "zero", "two")
    + BOX_AXIS.format("y", "one", "three")
    + "y = Concat<axis=-1>(minx, miny, maxx, maxy)",
    ("other_centre", "Add(cx, hx)", "Add(cy, hx)"),
    ("no_exponential", "Exp(", "Abs("),
)
form(
    "buckets",
    "position_buckets(",
    "float[b,s] x",
    f"""{GRID}  k = Unsqueeze(j, at0)  d = Sub(k, rows)  a = Abs(d)  near = Less(a, two)
    m = Max(a, one)  f = Cast<to=1>(m)  l = Log(f)  far = Cast<to=7>(l)  y = Where(near, a, far)""",
    ("of_sums", "Sub(k, rows)", "Add(k, rows)"),
)
CUT_LAYER = """["/layers.{0}/a"] k{0} = Concat<axis=2>(past{0}, {1})
    ["/layers.{0}/b"] s{0} = Shape<start=2, end=3>(k{0})
    ["/layers.{0}/c"] m{0} = Slice(mask, at0, s{0}, last)
    ["/layers.{0}/q/d"] q{0} = MatMul({1}, w{0})
    ["/layers.{0}/e"] t{0} = Transpose<perm=[0,1,3,2]>(k{0})
    ["/layers.{0}/f"] p{0} = MatMul(q{0}, t{0})  ["/layers.{0}/g"] a{0} = Add(p{0}, m{0})
    ["/layers.{0}/h"] n{0} = Softmax(a{0})  ["/layers.{0}/i"] {2} = MatMul(n{0}, k{0})  """
form(
    "mask_cut_in_every_layer",
    "for _ in range(2)",
    "float[1,2,3,4] x, float[1,2,P,4] past0, float[1,2,P,4] past1",
    """s = Shape(past0)  b = Gather(s, two)  n = Add(b, three)  j = Range(zero, n, one)
    r = Cast<to=1>(j)  mask = Unsqueeze(r, at0)  """
    + CUT_LAYER.format(0, "x", "h")
    + CUT_LAYER.format(1, "h", "y"),
    ("from_another_start", "Slice(mask, at0, s1, last)", "Slice(mask, at1, at2, last)"),
    weights={"w0": (4, 4), "w1": (4, 4)},
    inputs=feeds(
        *(
            {"x": (1, 2, 3, 4), "past0": (1, 2, a, 4), "past1": (1, 2, b, 4)}
            for a, b in ((2, 2), (3, 1), (0, 0))
        )
    ),
)
# Where the projection may not run, the keys may widen the queries' batch.
PROJECTED = "g () => (r) { r = MatMul(m, w) }"
SKIPPED = "g () => (r) { r = Identity(q) }"
HEADS = feeds({"q": (1, 3, 8), "k": (1, 2, 3, 4)}, {"q": (2, 1, 8), "k": (1, 2, 5, 4)}, flag=False)
form(
    "projection_fixes_the_batch",
    "!.expand(",
    "float[N,S,8] q, float[N,2,T,4] k, bool flag",
    """a = Reshape(q, heads)  h = Transpose<perm=[0,2,1,3]>(a)  t = Transpose<perm=[0,1,3,2]>(k)
    p = MatMul(h, t)  n = Softmax(p)  o = MatMul(n, k)  b = Transpose<perm=[0,2,1,3]>(o)
    s = Shape<end=2>(q)  size = Concat<axis=0>(s, last)  m = Reshape(b, size)  y = MatMul(m, w)""",
    (
        "only_in_a_branch",
        "y = MatMul(m, w)",
        f"y = If(flag) <then_branch={PROJECTED}, else_branch={SKIPPED}>",
    ),
    constants="int64[4] heads = {0, 0, 2, 4}",
    weights={"w": (8, 8)},
    inputs=HEADS,
)


@pytest.mark.parametrize(("example", "text", "is_there"), FORMS, ids=[f[0].name for f in FORMS])
def test_source(example, text, is_there):
    assert (text in source_of(example.model)) == is_there


class TestIdioms(Suite):
    cases = tuple(example for example, _, _ in FORMS)
