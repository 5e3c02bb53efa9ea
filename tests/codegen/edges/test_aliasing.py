"""A write to one output of a PyTorch bundle changes nothing else."""

import pytest
import torch

from tests.codegen.harness import case, convert, pytorch, source_of

_CONSTANTS = "<int64[1] zero = {0}, int64[1] one = {1}, int64 first = {0}>"
_SHARING = {
    "input": "y = Identity(x)  z = Neg(x)",
    "view_of_input": "t = Transpose(x)  y = Slice(t, zero, one)  z = Neg(x)",
    "neutral": "o = Constant<value_float=1.0>()  y = Mul(x, o)  z = Neg(x)",
    "weight": "y = Identity(w)  z = Add(x, w)",
    "expanded_weight": "s = Shape(x)  y = Expand(w, s)  z = Add(x, w)",
    "expanded": "m = ReduceSum(x, zero)  s = Shape(x)  y = Expand(m, s)  z = Neg(x)",
    "each_other": "y = Neg(x)  z = Gather(y, first)",
    "part_of_the_other": "z = Neg(x)  y, rest = Split<axis=1, num_outputs=2>(z)",
    "branch": """s = ReduceSum<keepdims=0>(x)  c = Equal(s, s)  z = Neg(x)
        y = If(c) <then_branch = a () => (p) { p = Identity(x) },
                   else_branch = b () => (q) { q = Relu(x) }>""",
    "loop_of_no_steps": """s = ReduceSum<keepdims=0>(x)  c = Less(s, s)  n = Size(x)  z = Neg(x)
        y = Loop(n, c, x) <body = b (int64 i, bool go, float[N,4] h) => (bool again, k) {
            again = Identity(go)  k = Relu(h) }>""",
}


def _example(name, nodes):
    return case(name, f"(float[N,4] x) => (y, z) {_CONSTANTS} {{ {nodes} }}", weights={"w": (4,)})


@pytest.mark.parametrize("name", _SHARING)
@pytest.mark.parametrize("written", [0, 1])
def test_a_write_stays_in_its_output(name, written, tmp_path):
    example = _example(name, _SHARING[name])
    model = pytorch.import_bundle(convert(example.model, tmp_path, "pytorch")).load()
    x = torch.randn(3, 4)
    with torch.no_grad():
        outputs = model(x)
        others = [x, outputs[1 - written], *model.state_dict().values()]
        before = [tensor.clone() for tensor in others]
        outputs[written].add_(1)
    assert all(map(torch.equal, others, before))


@pytest.mark.parametrize(
    "nodes",
    ["n = Neg(x)  y = Transpose(n)  z = Relu(x)", "n = Neg(x)  y, z = Split<num_outputs=2>(n)"],
)
def test_outputs_with_memory_of_their_own_are_not_copied(nodes):
    assert "clone" not in source_of(_example("own", nodes).model)
