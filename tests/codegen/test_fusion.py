"""Each layer is recovered from the forms that exporters write, and not from a near miss."""

import numpy as np
import pytest

from tests.codegen.harness import Suite, case, source_of

X = "(float[N,4,8] x) => (y)"
IMAGE = "(float[N,6,5,4] x) => (y)"
QKV = "float[N,2,S,8] q, float[N,2,S,8] k, float[N,2,S,8] v"
AFFINE = {"w": (8,), "b": (8,)}
# Each is a case, the text that shows a recovered layer, and whether the case is that layer.
FORMS = []


def form(name, layer, text, *misses, **options):
    """Each miss is a name and the changes to `text` that make it compute something else."""
    FORMS.append((case(name, text, **options), layer, True))
    for label, old, new in misses:
        assert old in text
        FORMS.append((case(f"{name}_but_{label}", text.replace(old, new), **options), layer, False))


form(
    "linear",
    "nn.Linear(8, 4)",
    X + " <int64[1] last = {1}> { p = MatMul(x, w)  c = Identity(b)  y = Add(c, p) }",
    ("bias_per_row", "Identity(b)", "Unsqueeze(b, last)"),
    ("product_read_again", "y = Add(c, p)", "s = Add(c, p)  y = Mul(s, p)"),
    weights={"w": (8, 4), "b": (4,)},
)
form(
    "linear_on_rows",
    "return self.linear(x)\n",
    X
    + """ <int64[2] rows = {-1, 8}, int64[3] back = {-1, 4, 6}> {
        r = Reshape(x, rows)  p = Gemm<transB=1>(r, w, b)  y = Reshape(p, back) }""",
    ("other_shape", "{-1, 4, 6}", "{-1, 2, 12}"),
    weights={"w": (6, 8), "b": (6,)},
)
form(
    "embedding",
    "nn.Embedding(10, 10)",
    "(int64[N,3] ids) => (y) { y = Gather<axis=0>(w, ids) }",
    ("columns", "axis=0", "axis=1"),
    weights={"w": (10, 10)},
)
form(
    "paddle_conv_bias",
    "nn.Conv2d(6, 5, 1)",
    IMAGE + " <int64[4] s = {1, 5, 1, 1}> { c = Conv(x, w)  r = Reshape(b, s)  y = Add(c, r) }",
    ("bias_per_row", "{1, 5, 1, 1}", "{1, 1, 5, 1}"),
    weights={"w": (5, 6, 1, 1), "b": (5,)},
)
form(
    "torch_layer_norm",
    "nn.LayerNorm(8, eps=0.001)",
    X
    + """ <float two = {2.0}, float eps = {0.001}> {
        m = ReduceMean<axes=[-1]>(x)  d = Sub(x, m)  p = Pow(d, two)  v = ReduceMean<axes=[2]>(p)
        e = Add(v, eps)  s = Sqrt(e)  n = Div(d, s)  t = Mul(n, w)  y = Add(t, b) }""",
    ("variance_over_rows", "axes=[2]", "axes=[1]"),
    ("mean_over_rows", "axes=[-1]", "axes=[1]"),
    ("fourth_power", "{2.0}", "{4.0}"),
    ("uncentred", "Div(d, s)", "Div(x, s)"),
    ("epsilon_outside", "e = Add(v, eps)  s = Sqrt(e)", "e = Sqrt(v)  s = Add(e, eps)"),
    weights=AFFINE,
    opset=13,
)
form(
    "keras_layer_norm",
    "nn.LayerNorm(8, eps=0.001)",
    X
    + """ <float eps = {0.001}> {
        m = ReduceMean<axes=[2]>(x)  d = Sub(x, m)  p = Mul(d, d)  v = ReduceMean<axes=[2]>(p)
        e = Add(v, eps)  s = Sqrt(e)  r = Reciprocal(s)  k = Mul(r, w)  t = Mul(x, k)
        c = Mul(m, k)  o = Sub(b, c)  y = Add(t, o) }""",
    ("mean_added", "Sub(b, c)", "Add(b, c)"),
    ("operands_swapped", "Sub(b, c)", "Sub(c, b)"),
    weights=AFFINE,
    opset=13,
)
form(
    "rms_norm",
    "nn.RMSNorm(8, eps=1e-6)",
    X
    + """ <float two = {2.0}, float one = {1.0}, float eps = {0.000001}> {
        p = Pow(x, two)  v = ReduceMean<axes=[-1]>(p)  e = Add(v, eps)  s = Sqrt(e)
        r = Div(one, s)  n = Mul(x, r)  y = Mul(w, n) }""",
    ("scaled", "{1.0}", "{2.0}"),
    ("sum", "ReduceMean", "ReduceL1"),
    weights={"w": (8,)},
    opset=13,
)
form(
    "torch_group_norm",
    "nn.GroupNorm(2, 6)",
    IMAGE
    + """ <int64[3] g = {0, 2, -1}, float[2] ones = {1, 1}, float[2] zeros = {0, 0}> {
        r = Reshape(x, g)  i = InstanceNormalization(r, ones, zeros)  s = Shape(x)
        n = Reshape(i, s)  t = Mul(n, w)  y = Add(t, b) }""",
    ("groups_weighted", "{1, 1}", "{1, 2}"),
    ("batch_regrouped", "{0, 2, -1}", "{-1, 2, 30}"),
    weights={"w": (6, 1, 1), "b": (6, 1, 1)},
)
form(
    "batch_norm",
    "nn.BatchNorm2d(6)",
    IMAGE + " { c = Sub(x, m)  n = Div(c, d)  t = Mul(n, w)  y = Add(t, b) }",
    ("negative_spread", "Div(c, d)", "Div(c, m)"),
    ("operands_swapped", "Sub(x, m)", "Sub(m, x)"),
    weights={
        **dict.fromkeys("wb", (6, 1, 1)),
        "m": np.float32([-1, 2, 1, 3, -2, 1]).reshape(6, 1, 1),
        "d": np.float32([1, 2, 0.5, 3, 0.1, 1]).reshape(6, 1, 1),
    },
)
_GELU = X + " <float root = {1.4142135}, float one = {1.0}, float half = {0.5}> "
form(
    "torch_gelu",
    "F.gelu(x)",
    _GELU + "{ d = Div(x, root)  e = Erf(d)  a = Add(e, one)  m = Mul(x, a)  y = Mul(m, half) }",
    ("rounded_root", "1.4142135", "1.414"),
    ("other_gate", "Div(x, root)", "Div(root, x)"),
    ("not_halved", "{0.5}", "{0.6}"),
)
form(
    "tensorflow_gelu",
    "F.gelu(x)",
    _GELU.replace("1.4142135", "0.70710678")
    + "{ h = Mul(half, x)  d = Mul(x, root)  e = Erf(d)  a = Add(one, e)  y = Mul(h, a) }",
    ("shifted", "{1.0}", "{2.0}"),
)
_TANH = X + " <float c = {0.044715}, float k = {0.7978845608}, float one = {1}, float h = {0.5}"
form(
    "gelu_tanh",
    'F.gelu(x, approximate="tanh")',
    _TANH
    + """, float n = {3}> { a = Mul(x, h)  p = Pow(x, n)  q = Mul(p, c)  s = Add(x, q)
        u = Mul(s, k)  t = Tanh(u)  g = Add(t, one)  y = Mul(a, g) }""",
    ("squared", "{3}", "{2}"),
    ("other_factor", "0.044715", "0.045"),
)
form(
    "gelu_tanh_factored",
    'F.gelu(x, approximate="tanh")',
    _TANH
    + """> { a = Mul(x, h)  l = Mul(x, k)  p = Mul(c, x)  q = Mul(p, x)  s = Add(one, q)
        u = Mul(l, s)  t = Tanh(u)  g = Add(t, one)  y = Mul(a, g) }""",
    ("linear", "Mul(p, x)", "Mul(p, one)"),
)
form(
    "silu",
    "F.silu(x)",
    X + " { s = Sigmoid(x)  y = Mul(s, x) }",
    ("other_gate", "s = Sigmoid(x)", "n = Neg(x)  s = Sigmoid(n)"),
)
form(
    "torch_hard_swish",
    "F.hardswish(x)",
    X + " { s = HardSigmoid<alpha=0.16666667, beta=0.5>(x)  y = Mul(x, s) }",
    ("other_slope", "0.16666667", "0.2"),
)
form(
    "paddle_hard_swish",
    "F.hardswish(x)",
    X
    + """ <float three = {3}, float zero = {0}, float six = {6}> {
        a = Add(x, three)  c = Clip(a, zero, six)  m = Mul(x, c)  y = Div(m, six) }""",
    ("other_offset", "{3}", "{2}"),
)
form(
    "tensorflow_hard_swish",
    "F.hardswish(x)",
    X
    + """ <float three = {3}, float six = {6}, float sixth = {0.16666667}> {
        a = Add(x, three)  r = Relu(a)  c = Min(r, six)  g = Mul(c, sixth)  y = Mul(x, g) }""",
    ("other_bound", "{6}", "{5}"),
)
_SCORES = "t = Transpose<perm=[0,1,3,2]>(k)  p = MatMul(q, t)  s = Div(p, root)"
form(
    "attention_added_mask",
    "F.scaled_dot_product_attention(query, key, v, attn_mask=m)",
    f"({QKV}, float[N,1,1,S] m) => (y) <float root = {{2.828427}}> "
    f"{{ {_SCORES}  a = Add(s, m)  w = Softmax<axis=-1>(a)  y = MatMul(w, v) }}",
    ("over_queries", "axis=-1", "axis=2"),
    ("mask_multiplied", "Add(s, m)", "Mul(s, m)"),
    ("weights_read_again", "y = MatMul(w, v)", "c = MatMul(w, v)  y = MatMul(w, c)"),
)
form(
    "attention_guarded_bool_mask",
    "attn_mask=m, scale=0.25)",
    f"({QKV}, bool[N,1,S,1] m) => (y) <float root = {{4}}, float z = {{0}}, float o = {{0}}> "
    f"""{{ {_SCORES}  low = Log(z)  b = Where(m, z, low)  a = Add(s, b)  u = Softmax(a)
        n = IsNaN(u)  w = Where(n, o, u)  y = MatMul(w, v) }}""",
    ("other_fill", "float o = {0}", "float o = {1}"),
)
form(
    "attention_filled_mask",
    "F.scaled_dot_product_attention(",
    f"({QKV}, bool[N,1,1,S] m) => (y) <float root = {{4}}, float low = {{-3.4e38}}> "
    f"{{ {_SCORES}  a = Where(m, low, s)  w = Softmax(a)  y = MatMul(w, v) }}",
    ("mild_fill", "-3.4e38", "-10.0"),
    ("keys_hidden_from_some_queries", "bool[N,1,1,S]", "bool[N,1,S,S]"),
)
form(
    "attention_without_heads",
    "F.scaled_dot_product_attention(",
    """(float[N,S,8] q, float[N,8,S] t, float[N,S,8] v) => (y) {
        p = MatMul(q, t)  w = Softmax(p)  y = MatMul(w, v) }""",
    ("values_shared", "float[N,S,8] v", "float[1,S,8] v"),
)


class TestFusedOrNot(Suite):
    cases = tuple(example for example, _, _ in FORMS)


@pytest.mark.parametrize(("example", "layer", "is_layer"), FORMS, ids=[f[0].name for f in FORMS])
def test_only_the_layer_is_recovered(example, layer, is_layer):
    assert (layer in source_of(example.model)) == is_layer


def test_a_fusion_can_be_left_out():
    example = next(example for example, _, _ in FORMS if example.name == "silu")
    assert "torch.sigmoid(x) * x" in source_of(example.model, without_fusions=["gated_activation"])
