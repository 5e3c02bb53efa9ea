"""A divergence inside a branch, a loop or a function."""

import pytest

from tests.pipeline.models import edit, generate_beside, save_model

BRANCH = """g (float[n] x, bool flag) => (float[n] y) {
    y = If(flag) <
        then_branch = a () => (float[n] r) { s = Add(x, x)  [inner] t = Tanh(s)  r = Mul(t, x) },
        else_branch = b () => (float[n] r) { s = Mul(x, x)  t = Sin(s)  r = Add(t, x) }>
}"""
LOOP = """g (float[n] x) => (float[n] y, float[5, n] all) <int64 count = {5}, float one = {1}> {
    start = Sub(x, x)
    y, all = Loop(count, "", start) <body = b (int64 i, bool c, float[n] s)
        => (bool d, float[n] next, float[n] seen)
        { d = Identity(c)  more = Add(s, one)  [inner] next = Relu(more)  seen = Mul(next, x) }>
}"""
FUNCTION = """g (float[n] x) => (float[n] y) { t = acme.Twice(x)  y = acme.Twice(t) }
<domain: "acme", opset_import: ["": 21]>
Twice (x) => (y) { s = Add(x, x)  [inner] t = Tanh(s)  y = Mul(t, x) }"""


@pytest.mark.parametrize(
    ("graph", "old", "new", "pass_number"),
    [
        pytest.param(BRANCH, "tanh(", "atan(", 1, id="branch"),
        pytest.param(LOOP, "F.relu(", "(lambda t: t.clamp(0, 3.5))(", 4, id="loop"),
        pytest.param(FUNCTION, "return torch.tanh(", "return torch.atan(", 1, id="function"),
    ],
)
def test_the_inner_node_is_named(check, tmp_path, graph, old, new, pass_number):
    model = save_model(tmp_path, graph)
    bundle = generate_beside(model)
    layers = check(model, bundle, layers=True).input_sets[0].layers
    assert {layer.verdict for layer in layers} == {"match"}
    line = edit(bundle, old, new)
    found = check(model, bundle).divergence
    assert (found.node, found.line, found.pass_number) == ("inner", line, pass_number)
