"""An `If` around two copies of a network becomes one network, and any other `If` stays."""

import re

import numpy as np
import pytest

from tests.codegen.harness import Suite, case, source_of

LAYERS, WIDTH = 3, 8
CACHES = [f"{kind}_{part}" for kind in ("decoder", "encoder") for part in ("key", "value")]
CONSTANTS = """int64[4] heads = {0, -1, 2, 4}, int64[3] joined = {0, 0, -1}, int64 zero = {0},
    int64 one = {1}, int64 two = {2}, int64[1] first = {0}, int64[1] second = {1},
    float hidden = {-1e9}, float seen = {0}"""


def attention(scope, x, source, cache, mask):
    """`source` gives new keys and values, and `cache` names earlier ones. Either may be missing."""
    steps = []

    def step(name, operation, *operands, module=""):
        steps.append(f'["/{scope}/{module}{name}"] "{scope}/{name}" = {operation}')
        steps[-1] += f"({', '.join(operands)})"
        return f'"{scope}/{name}"'

    def project(name, x):
        weight = f'"{scope.replace("/", ".")}.{name}_proj.weight"'
        return step(name, "MatMul", x, weight, module=f"{name}_proj/")

    def split(name, x):
        rows = step(f"{name}_rows", "Reshape", project(name, x), "heads")
        return step(f"{name}_heads", "Transpose<perm=[0,2,1,3]>", rows)

    query, presents = split("q", x), []
    for name, part in (("k", "key"), ("v", "value")):
        parts = [f"{cache}_{part}"] * bool(cache) + ([split(name, source)] if source else [])
        presents.append(step(part, "Concat<axis=2>", *parts))
    turned = step("turned", "Transpose<perm=[0,1,3,2]>", presents[0])
    scores = step("scores", "MatMul", query, turned)
    scores = step("masked", "Add", scores, mask) if mask else scores
    mixed = step("mixed", "MatMul", step("weights", "Softmax", scores), presents[1])
    merged = step("merged", "Reshape", step("back", "Transpose<perm=[0,2,1,3]>", mixed), "joined")
    return steps, step("sum", "Add", x, project("out", merged)), presents


def branch(is_cached, is_masked=True):
    steps = [
        "s = Shape(x)  length = Gather(s, one)",
        "p = Shape(past_0_decoder_key)  start = Gather(p, two)"
        if is_cached
        else "start = Identity(zero)",
        """stop = Add(start, length)  q = Range(start, stop, one)  k = Range(zero, stop, one)
        rows = Unsqueeze(q, second)  sees = LessOrEqual(k, rows)  mask = Where(sees, seen, hidden)
        nothing = Constant<value=float[0,2,1,4] {}>()""",
    ]
    x, results = "x", []
    for layer in range(LAYERS):
        own, other = (f"past_{layer}_{kind}" * is_cached for kind in ("decoder", "encoder"))
        made, x, presents = attention(f"layers.{layer}/attn", x, x, own, "mask" * is_masked)
        more, x, crossed = attention(
            f"layers.{layer}/cross", x, "memory" * (not is_cached), other, ""
        )
        steps += made + more
        results += presents + (["nothing"] * 2 if is_cached else crossed)
    outputs = [f"out_{at}" for at in range(len(results) + 1)]
    steps += (
        f"{out} = Identity({value})" for out, value in zip(outputs, [x, *results], strict=True)
    )
    return f"g () => ({', '.join(outputs)}) {{ {'  '.join(steps)} }}"


def decoder(name, masks_cached_step=True, length=2):
    pasts = [f"past_{layer}_{cache}" for layer in range(LAYERS) for cache in CACHES]
    inputs = [f"float[B,2,{'P' if 'decoder' in past else 'E'},4] {past}" for past in pasts]
    outputs = ", ".join(["y", *(past.replace("past", "present") for past in pasts)])
    random = np.random.default_rng(0)

    def feed(is_cached, batch, length, past):
        shapes = {name: (batch, 2, past if "decoder" in name else 5, 4) for name in pasts}
        shapes |= {"x": (batch, length, WIDTH), "memory": (batch, 5, WIDTH)}
        arrays = {name: random.normal(size=shape) for name, shape in shapes.items()}
        return {**arrays, "use_cache_branch": [is_cached]}

    return case(
        name,
        f"""(float[B,L,8] x, float[B,E,8] memory, {", ".join(inputs)}, bool[1] use_cache_branch)
        => ({outputs}) <{CONSTANTS}> {{ {outputs} = If(use_cache_branch)
        <then_branch={branch(True, masks_cached_step)}, else_branch={branch(False)}> }}""",
        weights={
            f"layers.{layer}.{module}.{name}_proj.weight": (WIDTH, WIDTH)
            for layer in range(LAYERS)
            for module in ("attn", "cross")
            for name in ("q", "k", "v", "out")
        },
        # The first step ignores whatever cache it is given.
        inputs=[
            feed(False, 2, 3, 4),
            feed(False, 1, 1, 0),
            feed(True, 2, length, 3),
            feed(True, 1, 1, 0),
        ],
        atol=1e-4,
    )


def choice(name, then, otherwise, after="y = Identity(z)", sizes=((3, 2), (1, 4))):
    random = np.random.default_rng(1)
    return case(
        name,
        f"""(float[N,8] x, float[M,8] other, bool flag) => (y)
        <int64[1] first = {{0}}, int64[1] last = {{1}}, float zero = {{0}}> {{
        z = If(flag) <then_branch=a () => (r) {{ {then} }},
            else_branch=b () => (r) {{ {otherwise} }}>
        {after} }}""",
        weights={name: (8, 8) for name in "uvw" if f", {name})" in then + otherwise},
        inputs=[
            {"x": random.normal(size=(n, 8)), "other": random.normal(size=(m, 8)), "flag": flag}
            for n, m in sizes
            for flag in (True, False)
        ],
    )


TWO_LAYERS = "h = MatMul(x, v)  r = MatMul(h, w)"
POSITIVE = """h = MatMul({}, v)  t = ReduceSum<keepdims=0>(h, last)  k = Greater(t, zero)
    c = Compress<axis=0>(h, k)"""
DECODERS = [decoder("decoder"), decoder("decoder_without_cached_mask", False, 1)]
# Each with the number of layers that its source calls.
CHOICES = [
    (choice("one_step_more", TWO_LAYERS, "g = MatMul(x, v)  h = Relu(g)  r = MatMul(h, w)"), 2),
    (
        choice(
            "sizes_read_afterwards",
            TWO_LAYERS,
            TWO_LAYERS.replace("x", "other"),
            "s = Shape(z)  c = ConstantOfShape(s)  y = Concat<axis=0>(z, c)",
            sizes=((3, 2), (0, 1), (1, 0)),
        ),
        2,
    ),
    (
        choice(
            "sizes_from_data",
            POSITIVE.format("x") + "  r = MatMul(c, w)",
            POSITIVE.format("other") + "  r = MatMul(c, w)",
        ),
        2,
    ),
    (
        choice(
            "one_value_for_two_places",
            "e = Exp(x)  g = MatMul(x, v)  h = Add(g, e)  i = MatMul(h, w)  r = Mul(i, e)",
            TWO_LAYERS,
        ),
        2,
    ),
    (choice("but_in_another_order", TWO_LAYERS, "h = MatMul(x, w)  r = MatMul(h, v)"), 4),
    (choice("but_other_weights", TWO_LAYERS, "h = MatMul(x, u)  r = MatMul(h, w)"), 4),
    (choice("but_one_counts_rows", POSITIVE.format("x") + "  r = MatMul(c, w)", TWO_LAYERS), 4),
]


class TestMerged(Suite):
    cases = (*DECODERS, *(example for example, _ in CHOICES))


@pytest.mark.parametrize("example", DECODERS, ids=lambda example: example.name)
def test_a_decoder_has_each_layer_once(example):
    source = source_of(example.model)
    assert source.count("nn.Linear(") == source.count("_proj(") == 8
    assert "F.linear" not in source
    assert f"for _ in range({LAYERS})" in source
    assert re.search(r"for .* in (enumerate\(|zip\()?self\.layers[,):]", source)


def test_the_condition_is_read_once_and_tested_in_attention():
    source = source_of(DECODERS[0].model)
    tests = {
        name: len(re.findall(r"^ +if use_cache", body, re.MULTILINE))
        for name, body in re.findall(r"class (\w+)(.*?)\n\n\n", source, re.DOTALL)
    }
    assert tests == {"Attn": 1, "Cross": 1, "Layer": 0, "Model": 0}
    assert source.count("(use_cache_branch)") == 1


@pytest.mark.parametrize(
    ("target", "signature"),
    [("pytorch", "past: list[Tensor]"), ("burn", "past: Vec<Tensor<4>>")],
)
def test_a_layer_takes_its_cache_as_one_list(target, signature):
    source = source_of(DECODERS[0].model, target)
    assert signature in source
    assert "past_encoder" not in source
    assert "use_cache: bool" in source
    assert "past_{0..2}_decoder_key" in source


@pytest.mark.parametrize(("example", "calls"), CHOICES, ids=[e.name for e, _ in CHOICES])
def test_layers_that_are_called(example, calls):
    forward = source_of(example.model).partition("def forward")[2]
    assert len(re.findall(r"self\.[\w\[\]]+\(|F\.linear|@", forward)) == calls


def test_no_simplify_keeps_both_branches():
    assert source_of(CHOICES[0][0].model, simplify=False).count("@") == 4
