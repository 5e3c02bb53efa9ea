"""A fixed batch of 1 is freed, or else `forward` raises. So it does for other built-in sizes."""

import os
from dataclasses import replace
from random import Random

import numpy as np
import pytest

from tests.codegen.harness import Suite, case, convert, model_of, pytorch, source_of
from tests.codegen.harness.bundles import Bundles
from tests.codegen.random_batches import batch_of, batched, random_batch_case
from tests.support import require_program

SCALE = int(os.environ.get("RANDOM_GRAPHS", "1"))


def of_three(name, text, **more):
    one = case(name, text, inputs=[{}] * 3, **more)
    return batched(one, one.feeds)


FREED = (
    of_three(
        "class_token",
        """(float[1,4,6] x) => (y) <int64 first = {0}> {
            all = Concat<axis = 1>(token, x)  placed = Add(all, positions)
            s = Softmax<axis = 1>(placed)  y = Gather<axis = 1>(s, first) }""",
        weights={"token": (1, 1, 6), "positions": (1, 5, 6)},
    ),
    of_three(
        "sequence_first_heads",
        """(float[1,5,8] x) => (y) <int64[3] heads = {5, 2, 4}, int64[2] rows = {5, 8},
                                    int64[3] back = {5, 1, 8}> {
            t = Transpose<perm = [1, 0, 2]>(x)  split = Reshape(t, heads)
            q = Transpose<perm = [1, 0, 2]>(split)  k = Transpose<perm = [1, 2, 0]>(split)
            scores = MatMul(q, k)  p = Softmax(scores)  mixed = MatMul(p, q)
            u = Transpose<perm = [1, 0, 2]>(mixed)  flat = Reshape(u, rows)
            out = Gemm(flat, w)  steps = Reshape(out, back)
            y = Transpose<perm = [1, 0, 2]>(steps) }""",
        weights={"w": (8, 8)},
    ),
    of_three(
        "windows",
        """(float[1,4,4,3] x) => (y) <int64[6] grid = {1, 2, 2, 2, 2, 3},
                                      int64[3] windows = {4, 4, 3}, int64[2] flat = {1, -1}> {
            g = Reshape(x, grid)  t = Transpose<perm = [0, 1, 3, 2, 4, 5]>(g)
            w = Reshape(t, windows)  k = Transpose<perm = [0, 2, 1]>(w)  scores = MatMul(w, k)
            masked = Add(scores, mask)  p = Softmax(masked)  y = Reshape(p, flat) }""",
        weights={"mask": (4, 4, 4)},
    ),
    of_three(
        "constant_states",
        """(float[1,5,3] x) => (y, h) { t = Transpose<perm = [1, 0, 2]>(x)
            y, h = LSTM<hidden_size = 2>(t, w, r, "", "", h0, c0) }""",
        weights={"w": (1, 8, 3), "r": (1, 8, 2), "h0": (1, 1, 2), "c0": (1, 1, 2)},
    ),
    of_three(
        "given_states",
        """(float[1,5,3] x, float[2,1,2] h0) => (y, h) { t = Transpose<perm = [1, 0, 2]>(x)
            y, h = GRU<hidden_size = 2, direction = "bidirectional">(t, w, r, "", "", h0) }""",
        weights={"w": (2, 6, 3), "r": (2, 6, 2)},
    ),
    of_three(
        "statistics_of_everything",
        """(float[1,4,6] x) => (y) { m = ReduceMean<keepdims = 0>(x)  c = Sub(x, m)
            top = ReduceMax(c)  y = Div(c, top) }""",
    ),
    of_three(
        "the_token_with_the_greatest_id",
        """(float[1,5,3] x, int64[1,5] ids) => (y) <int64[2] rows = {5, 3}> {
            flat = Reshape(x, rows)  at = ArgMax<axis = 1, keepdims = 0>(ids)
            y = Gather(flat, at) }""",
    ),
    of_three(
        "a_flipped_copy_in_the_batch",
        """(float[1,2,4,4] x) => (y) <int64[1] axis = {0}> {
            t = Transpose<perm = [0, 1, 3, 2]>(x)  both = Concat<axis = 0>(x, t)
            c = Conv(both, w)  y = ReduceMean(c, axis) }""",
        weights={"w": (3, 2, 3, 3)},
    ),
    of_three(
        "learnt_queries",
        """(float[1,2,5,4] x, float[1,1,3,5] mask) => (y) { y = Attention(q, x, x, mask) }""",
        weights={"q": (1, 2, 3, 4)},
        opset=23,
    ),
    of_three(
        "a_fixed_grid",
        "(float[1,2,4,4] x) => (y) { y = GridSample(x, grid) }",
        weights={"grid": (1, 3, 3, 2)},
    ),
)


class TestFreed(Suite):
    cases = (
        *FREED,
        *filter(None, (random_batch_case(f"seed_{n}", Random(n)) for n in range(12 * SCALE))),
    )


def test_random_graphs_keep_their_samples_apart(tmp_path):
    drawn = [random_batch_case("drawn", Random(n)) for n in range(1000, 1000 + 60 * SCALE)]
    assert sum(each is not None for each in drawn) > len(drawn) / 2
    for number, each in enumerate(filter(None, drawn)):
        (folder := tmp_path / str(number)).mkdir()
        each.verify(pytorch.run(each, convert(each.model, folder, "pytorch", **each.options)))


def test_the_source_reads_as_a_dynamic_export():
    graph = "(float[{},3,8,8] x) => (y) {{ c = Conv(x, w)  f = Flatten(c)  y = Gemm(f, v) }}"
    weights = {"w": (2, 3, 8, 8), "v": (2, 4)}
    fixed, dynamic = (source_of(model_of(graph.format(n), weights=weights)) for n in (1, "batch"))
    assert fixed == dynamic


def test_the_report_says_where_the_batch_is():
    batch = batch_of(next(each for each in FREED if each.name == "given_states").model)
    assert (batch.inputs, batch.outputs) == ({"x": 0, "h0": 1}, {"y": 2, "h": 1})


def test_a_single_number_is_shared_if_it_must_be():
    model = model_of(
        "(float[1,4] x, int64[1] k) => (y, at) { y, at = TopK(x, k) }",
    )
    assert batch_of(model).inputs == {"x": 0}


@pytest.mark.parametrize(
    ("operator", "nodes"),
    [
        ("NonZero", "[culprit] y = NonZero(x)"),
        ("DynamicQuantizeLinear", "[culprit] y, s, z = DynamicQuantizeLinear(x)"),
        ("ReduceSum", "[culprit] y = ReduceSum<keepdims = 0>(x)"),
        ("Conv", "[culprit] y = Conv(x, x)"),
        ("RandomNormalLike", "[culprit] r = RandomNormalLike(x)  y = Add(x, r)"),
    ],
)
def test_the_node_that_prevents_it_is_named(operator, nodes):
    batch = batch_of(model_of(f"(float[1,2,4] x) => (y) {{ {nodes} }}"))
    assert (batch.is_free, batch.node, batch.operator) == (False, "culprit", operator)


def _wrong_size(name, text, shapes, **more):
    feed = {key: np.ones(shape, np.float32) for key, shape in shapes.items()}
    return replace(right := case(name, text, **more), feeds=[*right.feeds[:1], feed])


GUARDED = (
    _wrong_size(
        "first_image",
        """(float[1,4] x) => (y) <int64 first = {0}> {
            one = Gather(x, first)  y = NonZero(one) }""",
        {"x": (3, 4)},
    ),
    _wrong_size(
        "kept_on_request",
        "(float[1,4] x) => (y) { y = Relu(x) }",
        {"x": (3, 4)},
        options={"fixed_batch": True},
    ),
    _wrong_size(
        "divided_by_a_size",
        """(float[N,4] x) => (y) { s = Shape<start = 1>(x)  n = Cast<to = 1>(s)  y = Div(x, n) }""",
        {"x": (3, 5)},
    ),
    _wrong_size(
        "last_two",
        """(float[N,6] x) => (y) <int64[1] a = {-2}, int64[1] b = {99}, int64[1] axis = {1}> {
            y = Slice(x, a, b, axis) }""",
        {"x": (3, 8)},
    ),
    _wrong_size(
        "width_for_height",
        """(float[N,2,3] x) => (y) { s = Shape(x)  f = Flatten(x)  c = Softmax(f)
            y = Reshape(c, s) }""",
        {"x": (3, 3, 2)},
    ),
    _wrong_size(
        "other_batch",
        "(float[1,4] x, float[1,4] z) => (y) { y = Add(x, z) }",
        {"x": (1, 4), "z": (3, 4)},
    ),
)


@pytest.mark.parametrize("target", ["pytorch", "burn"])
def test_other_sizes_raise(tmp_path, target):
    if target == "burn":
        require_program("cargo")
    bundles = Bundles(GUARDED, tmp_path, target)
    for each in GUARDED:
        right, wrong = (replace(each, feeds=[feed]) for feed in each.feeds)
        right.verify(bundles.run(right))
        with pytest.raises((ValueError, AssertionError), match="expected an input of shape"):
            bundles.run(wrong)


def test_sizes_that_the_code_does_not_need_are_not_checked():
    model = model_of(
        """(float[2,3,8,8] x) => (y) {
            c = Conv(x, w)  p = GlobalAveragePool(c)  y = Flatten(p) }""",
        weights={"w": (2, 3, 3, 3)},
    )
    assert "raise" not in source_of(model)
