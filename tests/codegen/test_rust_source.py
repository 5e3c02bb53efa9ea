"""Ownership and imports. Suites build with warnings denied, so an unused import fails them too."""

import re

import numpy as np
import pytest

from tests.codegen.harness import Suite, case, source_of

XZ = "(float[3] x, float[3] z)"
# Each with the body of `forward`.
EXAMPLES = [
    (case("moved", XZ + " => (y) { y = Add(x, z) }"), "x + z"),
    (
        case("twice_in_one_node", XZ + " => (y) { a = Mul(x, x)  y = Add(a, z) }"),
        "x.clone() * x + z",
    ),
    (
        case(
            "rebound", XZ + " => (y) { a = Add(x, z)  b = Mul(a, a)  c = Sub(b, z)  y = Mul(c, b) }"
        ),
        "let x = x + z.clone();\nlet x = x.clone() * x;\n(x.clone() - z) * x",
    ),
    (
        case("read_after_return", XZ + " => (a, y) { a = Sub(x, z)  y = Exp(a) }"),
        "let a = x - z;\n(a.clone(), a.exp())",
    ),
    (case("unused_input", XZ + " => (y) { y = Exp(z) }"), "z.exp()"),
    (
        case(
            "only_measured",
            """(float[N,M] x) => (y) {
                s = Shape(x)  t = Transpose(x)  y = Reshape<allowzero=1>(t, s) }""",
        ),
        "let [n, m] = x.dims();\nreshape_exactly(x.transpose(), [n, m])",
    ),
]


@pytest.mark.parametrize(("example", "body"), EXAMPLES, ids=[e.name for e, _ in EXAMPLES])
def test_clones_only_while_a_use_remains(example, body):
    source = source_of(example.model, "burn")
    found = re.search(r"pub fn forward.*?\{\n(.*?)\n    \}", source, re.DOTALL)[1]
    assert "\n".join(line.strip() for line in found.splitlines()) == body


class TestOwnership(Suite):
    cases = tuple(example for example, _ in EXAMPLES)


TIED = [
    case(
        name,
        f"(int64{shape} ids) => (y) {{ h = Gather(table, ids)  t = Transpose(table) {head} }}",
        weights={"table": (7, 4), "shift": (7,)},
        inputs={"ids": ids},
    )
    for name, shape, head, ids in [
        ("tied_head", "[N,M]", "y = MatMul(h, t)", np.int64([[1, 6, 0], [3, 3, 2]])),
        ("tied_head_with_bias", "[N]", "p = MatMul(h, t)  y = Add(p, shift)", np.int64([5, 0])),
    ]
]


@pytest.mark.parametrize("example", TIED, ids=lambda example: example.name)
def test_a_tied_head_leaves_its_table_as_it_lies(example):
    source = source_of(example.model, "burn")
    assert "transposed_linear(" in source
    assert ".val().transpose()" not in source


class TestTiedHeads(Suite):
    cases = tuple(TIED)


def test_imports_follow_what_was_emitted():
    plain = source_of(EXAMPLES[0][0].model, "burn")
    assert "use burn::tensor::{Bytes, Device, Tensor};" in plain
    assert "burn::nn" not in plain
    assert "functional" not in source_of(EXAMPLES[0][0].model)
