"""What simplifying removes, and that `simplify=False` keeps it and still computes the same."""

import dataclasses

import pytest

from tests.codegen.harness import Suite, case, model_of, source_of

X = "(float[N,4] x) => (y)"
# Each with the body of `forward` once it is simplified.
EXAMPLES = [
    (
        case("folded", X + " <float a = {2}, float b = {3}> { c = Mul(a, b)  y = Add(x, c) }"),
        "return x + 6.0",
    ),
    (
        case(
            "identities",
            X
            + """ <float one = {1}, float zero = {0}> { a = Identity(x)  b = Cast<to=1>(a)
                c = Mul(one, b)  d = Sub(c, zero)  e = Transpose(d)  f = Transpose(e)
                unused = Exp(x)  y = Relu(f) }""",
        ),
        "return F.relu(x)",
    ),
    (
        case("zero_minus", X + " <float zero = {0}> { y = Sub(zero, x) }"),
        "return 0.0 - x",
    ),
    (
        case("common", X + " { a = Exp(x)  b = Exp(x)  y = Mul(a, b) }"),
        "x = torch.exp(x)\nreturn x * x",
    ),
    (
        case(
            "shape_chain",
            """(float[batch,rows,6] x) => (y) <int64[2] at = {1, 0}, int64[2] rest = {2, 3}> {
                s = Shape(x)  g = Gather(s, at)  t = Concat<axis=0>(g, rest)
                y = Reshape<allowzero=1>(x, t) }""",
        ),
        "batch, rows, _ = x.shape\nreturn x.reshape(rows, batch, 2, 3).clone()",
    ),
    (
        case("narrowing_cast", X + " { h = Cast<to=10>(x)  y = Cast<to=1>(h) }"),
        "dtype = x.dtype\nreturn x.to(torch.float16).to(dtype)",
    ),
]


def forward_of(source):
    body = source.partition("def load(")[0].split('"""\n')[-1].split("\n\n\n")[0]
    return "\n".join(line.strip() for line in body.splitlines())


@pytest.mark.parametrize(("example", "body"), EXAMPLES, ids=[e.name for e, _ in EXAMPLES])
def test_simplified_source(example, body):
    assert forward_of(source_of(example.model)) == body


class TestSimplified(Suite):
    cases = (
        *(example for example, _ in EXAMPLES),
        *(
            dataclasses.replace(example, name=f"{example.name}_kept", options={"simplify": False})
            for example, _ in EXAMPLES
        ),
        # Files often give one name to axes that differ.
        case(
            "one_name_for_two_sizes",
            """(float[n] a, float[n] b) => (y) {
                s = Shape(a)  t = Shape(b)  y = Concat<axis=0>(s, t) }""",
            inputs=[{"a": [1, 2], "b": [1, 2, 3]}],
        ),
    )


def test_no_simplify_keeps_the_graphs_own_steps():
    folded, _, _, common, *_ = (source_of(e.model, simplify=False) for e, _ in EXAMPLES)
    assert "6.0" not in folded
    assert common.count("torch.exp(x)") == 2


def test_a_huge_constant_is_made_at_run_time():
    model = model_of(
        """(float[1,100000] x) => (y) <int64[2] s = {100000, 100000}> {
            c = ConstantOfShape<value=float[1] {2}>(s)  y = Concat<axis=0>(c, x) }"""
    )
    assert "torch.full((100000, 100000), 2.0" in source_of(model)
