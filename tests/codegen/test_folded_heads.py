"""Attention as older exports have it: heads folded into the batch, and sizes that are computed."""

import re

import numpy as np
import pytest

from tests.codegen.harness import Suite, case, source_of

LAYERS, WIDTH, POSITIONS = 3, 8, 6
CONSTANTS = """int64[1] at0 = {0}, int64[1] at1 = {1}, int64[1] at2 = {2}, int64[1] at3 = {3},
    int64[1] rest = {-1}, int64[1] two = {2}, int64[1] four = {4}, int64[1] eight = {8},
    int64 zero = {0}, int64 one = {1}, float hidden = {-1e9}, float seen = {0}"""


def layer(index, x, is_cached):
    """The steps, and the names of the result, the keys, the values and the attention's weights."""
    scope, steps = f"layers.{index}/attn", []

    def step(operation, *operands, module=""):
        name = f"{scope}/{module}{len(steps)}"
        steps.append(f'["/{name}"] "{name}" = {operation}({", ".join(operands)})')
        return f'"{name}"'

    def project(name, x):
        weight = f'"layers.{index}.attn.{name}_proj.weight"'
        return step("MatMul", x, weight, module=f"{name}_proj/")

    def view(x, *sizes):
        return step("Reshape", x, step("Concat<axis=0>", *sizes))

    def swap(x):
        return step("Transpose<perm=[0,2,1,3]>", x)

    batch, length = (step("Gather", step("Shape", x), axis) for axis in ("at0", "at1"))
    rows = step("Mul", batch, "two")
    query, key, value = (swap(view(project(n, x), batch, "rest", "two", "four")) for n in "qkv")
    if is_cached:
        key = step("Concat<axis=2>", f"past_{index}_key", key)
        value = step("Concat<axis=2>", f"past_{index}_value", value)
    queries, keys, values = (view(each, rows, "rest", "four") for each in (query, key, value))
    count = step("Gather", step("Shape", keys), "at1")
    scores = step("MatMul", queries, step("Transpose<perm=[0,2,1]>", keys))
    if not is_cached:
        masked = step("Add", view(scores, batch, "two", length, count), "mask")
        scores = view(masked, rows, length, count)
    weights = view(step("Softmax<axis=-1>", scores), batch, "two", length, count)
    mixed = step("MatMul", view(weights, rows, length, count), values)
    merged = view(swap(view(mixed, batch, "two", length, "four")), batch, length, "eight")
    return steps, step("Add", x, project("out", merged)), key, value, weights


def network(is_cached, outputs):
    start = (
        "p = Shape(past_0_key)  start = Gather(p, at2)" if is_cached else "start = Identity(at0)"
    )
    steps = [
        f"""s = Shape(x)  n = Gather(s, at1)  {start}  stop = Add(start, n)
        part = Slice("positions.weight", start, stop)  placed = Add(x, part)
        length = Squeeze(n)  q = Range(zero, length, one)  rows = Unsqueeze(q, at1)
        sees = LessOrEqual(q, rows)  mask = Where(sees, seen, hidden)"""
    ]
    x, results = "placed", []
    for index in range(LAYERS):
        made, x, *others = layer(index, x, is_cached)
        steps, results = steps + made, results + others
    steps += (f"{a} = Identity({b})" for a, b in zip(outputs, [x, *results], strict=True))
    return "  ".join(steps)


def decoder(name, *branches):
    pasts = [f"past_{index}_{part}" for index in range(LAYERS) for part in ("key", "value")]
    pasts = pasts if True in branches else []
    parts = ("present.{}.key", "present.{}.value", "attentions.{}")
    outputs = ["y", *(f'"{part.format(index)}"' for index in range(LAYERS) for part in parts)]
    inputs = ["float[B,L,8] x", *(f"float[B,2,P,4] {past}" for past in pasts)]
    if len(branches) == 1:
        body = network(branches[0], outputs)
    else:
        inner = [f"out_{at}" for at in range(len(outputs))]
        then, otherwise = (
            f"g () => ({', '.join(inner)}) {{ {network(b, inner)} }}" for b in branches
        )
        body = f"{', '.join(outputs)} = If(use_cache) <then_branch={then}, else_branch={otherwise}>"
        inputs.append("bool[1] use_cache")
    random = np.random.default_rng(0)

    def feed(is_cached, batch, length, past):
        arrays = {name: random.normal(size=(batch, 2, past, 4)) for name in pasts}
        arrays["x"] = random.normal(size=(batch, length, WIDTH))
        return arrays | ({"use_cache": [is_cached]} if len(branches) > 1 else {})

    # In the last, the table has one position left, which all three steps get.
    sizes = [(2, 3, 2), (1, 1, 0), (2, 1, POSITIONS - 1), (1, 3, POSITIONS - 1)]
    weights = {
        f"layers.{index}.attn.{name}_proj.weight": (WIDTH, WIDTH)
        for index in range(LAYERS)
        for name in ("q", "k", "v", "out")
    }
    return case(
        name,
        f"({', '.join(inputs)}) => ({', '.join(outputs)}) <{CONSTANTS}> {{ {body} }}",
        weights=weights | {"positions.weight": (POSITIONS, WIDTH)},
        inputs=[feed(is_cached, *each) for is_cached in branches for each in sizes],
        atol=1e-4,
    )


def products(name, nodes, x="b,2,n,4", shapes=((2, 2, 3, 4), (1, 2, 1, 4))):
    random = np.random.default_rng(1)
    return case(
        name,
        f"""(float[{x}] x) => (y) <{CONSTANTS}> {{ s = Shape(x)  b = Gather(s, at0)
        n = Gather(s, at2)  rows = Mul(b, two)  flat = Concat<axis=0>(rows, n, four)
        q = Reshape(x, flat)  e = Exp(q)  k = Transpose<perm=[0,2,1]>(e)  p = MatMul(q, k)
        {nodes} }}""",
        inputs=[{"x": random.normal(size=shape)} for shape in shapes],
    )


def placed(name, nodes, lengths):
    """The sum is empty for one step past the table's end."""
    return case(
        name,
        f"""(float[1,L,8] x, float[P] past) => (y) <{CONSTANTS}> {{ s = Shape(x)
        start = Shape(past)  n = Gather(s, at1)  stop = Add(start, n)
        part = Slice(table, start, stop)  z = Add(x, part)  t = Shape(z)  m = Gather(t, at1)
        {nodes} }}""",
        weights={"table": (POSITIONS, WIDTH)},
        inputs=[{"x": np.ones((1, n, WIDTH)), "past": np.ones(past)} for n, past in lengths],
    )


DECODERS = [decoder("merged", True, False), decoder("cached", True), decoder("first", False)]
UNFOLDED = products("heads", "w = Softmax<axis=2>(p)  y = MatMul(w, e)")
MISSES = [
    products("but_over_queries", "w = Softmax<axis=1>(p)  y = MatMul(w, e)"),
    products("but_other_heads", "to = Concat<axis=0>(two, b, n, n)  y = Reshape(p, to)"),
]
MAY_BE_EMPTY = placed(
    "but_the_sum_may_be_empty",
    "zeros = ConstantOfShape(m)  y = Concat<axis=0>(past, zeros)",
    [(2, 1), (1, POSITIONS), (3, POSITIONS - 1)],
)
# Where n is 0 it stands for the 2 before it, and m keeps the result empty.
STAYS_EMPTY = case(
    "but_another_size_is_empty_too",
    f"""(float[2,n,m] x) => (y) <{CONSTANTS}> {{ s = Shape(x)  n = Gather(s, at1)
    m = Gather(s, at2)  to = Concat<axis=0>(n, two, m)  y = Reshape(x, to) }}""",
    inputs=[{"x": np.ones(shape)} for shape in ((2, 3, 4), (2, 0, 0))],
)


class TestFoldedHeads(Suite):
    cases = (*DECODERS, UNFOLDED, *MISSES, MAY_BE_EMPTY, STAYS_EMPTY)


@pytest.mark.parametrize("target", ["pytorch", "burn"])
@pytest.mark.parametrize("example", DECODERS, ids=lambda example: example.name)
def test_the_layers_are_one_class_without_arithmetic_on_sizes(example, target):
    source = source_of(example.model, target)
    classes = re.findall(r"(?:class|struct) (\w+)", source)
    assert [name for name in classes if name != "Positions"] == ["Attn", "Layer", "Model"]
    assert "== 0" not in source
    assert not re.search(r"2 \* \w+|\w+ \* 2\b|flatten(::<3>)?\(0, 1\)", source)


def test_a_merged_decoder_has_each_product_once():
    source = source_of(DECODERS[0].model)
    assert source.count(" @ ") == 2
    assert "if not use_cache:\n            scores = scores + mask\n" in source
    assert len(source.splitlines()) <= 1.4 * len(source_of(DECODERS[1].model).splitlines())


def test_results_of_the_layers_are_named_as_the_file_has_them():
    assert "attentions.append(attention)" in source_of(DECODERS[0].model)


def test_attention_with_folded_heads_is_fused():
    assert "scaled_dot_product_attention" in source_of(UNFOLDED.model)


@pytest.mark.parametrize("example", MISSES, ids=lambda example: example.name)
def test_other_products_keep_their_axes(example):
    assert "transpose(1, 2)" in source_of(example.model)
