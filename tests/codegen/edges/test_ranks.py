"""Results whose rank depends on a size: PyTorch follows, and Burn declines where it can't."""

from dataclasses import replace

import numpy as np
import pytest

from tests.codegen.edges.shaped import of_x
from tests.codegen.edges.test_stored import CASES
from tests.codegen.harness import Suite, case, convert, pytorch, source_of
from tests.codegen.harness.bundles import Bundles
from tests.support import require_program
from unonnx.codegen import UNSUPPORTED_INPUT, generate
from unonnx.options import Options

_TWO_AXES = ((3, 4), (1, 4), (3, 1), (1, 1), (0, 1))


class TestRanksThatMeetAgain(Suite):
    cases = (
        of_x(
            "then_reshaped",
            """(float[N,M] x) => (y) <int64[2] to = {1, -1}> {
                s = Squeeze(x)  r = Relu(s)  y = Reshape(r, to) }""",
            *_TWO_AXES[:4],
        ),
        of_x(
            "then_summed",
            "(float[N,1,M] x) => (y) { s = Squeeze(x)  y = ReduceSum<keepdims=0>(s) }",
            *((n, 1, m) for n, m in _TWO_AXES),
        ),
        of_x(
            "rank_is_counted",
            "(float[N,M] x) => (y) { s = Squeeze(x)  h = Shape(s)  y = Size(h) }",
            *_TWO_AXES,
        ),
        case(
            "carried_from_a_scalar",
            """(float[T,3] x, int64 n) => (y, rows) <float zero = {0}> {
                total, rows = Loop(n, "", zero) <body = b (int64 i, bool go, s) => (go, next, row) {
                    row = Gather(x, i)  next = Add(s, row) }>
                y = ReduceSum<keepdims=0>(total) }""",
            inputs=[{"n": steps} for steps in (3, 2, 1)],
        ),
    )


def _random(shape):
    return np.random.default_rng(0).normal(0, 1, shape).astype(np.float32)


# In each, the first feed has the rank that Burn's signature takes.
OF_ANY_RANK = (
    of_x("squeezed", "(float[N,M] x) => (y) { y = Squeeze(x) }", *_TWO_AXES),
    of_x(
        "then_softmax",
        "(float[N,4] x) => (y, z) { s = Squeeze(x)  y = Softmax<axis=0>(s)  z = Neg(x) }",
        (3, 4),
        (1, 4),
    ),
    case(
        "carried_placeholder",
        """(float[T,2,3] x, int64 n) => (float[2,3] y) <float none = {0}> {
            y = Loop(n, "", none) <body = b (int64 i, bool go, last) => (go, next) {
                row = Gather(x, i)  next = Tanh(row) }> }""",
        inputs=[{"n": 3}, {"n": 0}],
    ),
    case(
        "an_axis_more_each_step",
        """(float[2] x, int64 n) => (float[1,1,2] y) <int64[1] front = {0}> {
            y = Loop(n, "", x) <body = b (int64 i, bool go, last) => (go, next) {
                next = Unsqueeze(last, front) }> }""",
        inputs=[{"n": steps} for steps in (2, 0, 6)],
    ),
    case(
        "item_of_a_mixed_list",
        """(float[2] a, float[2,3] b, int64 at) => (y) {
            both = SequenceConstruct(a, b)  item = SequenceAt(both, at)  y = Relu(item) }""",
        inputs=[{"at": -1}, {"at": 0}],
    ),
    case(
        "branches_in_a_function",
        "(float[2,3] x, bool c) => (y) { h = local.Either(x, c)  y = Relu(h) }",
        functions="""<domain: "local", opset_import: ["" : 21]> Either (a, flag) => (b) {
            b = If(flag) <then_branch = t () => (p) { p = Neg(a) },
                else_branch = e () => (q) { q = ReduceSum<keepdims=0>(a) }> }""",
        inputs=[{"c": True}, {"c": False}],
    ),
    *(
        replace(CASES[name], feeds=[{"x": _random(shape)} for shape in shapes], expected=None)
        for name, shapes in {
            "squeeze_all_batch_one": [(2, 5, 3, 4), (1, 5, 3, 4)],
            "squeeze_dim_if_at_output": [(1, 4), (3, 4)],
        }.items()
    ),
)


@pytest.mark.parametrize("made", OF_ANY_RANK, ids=lambda made: made.name)
def test_pytorch_follows(made, tmp_path):
    made.verify(pytorch.run(made, convert(made.model, tmp_path, "pytorch")))


def test_burn_declines_other_ranks(tmp_path):
    require_program("cargo")
    bundles = Bundles(OF_ANY_RANK, tmp_path, "burn")
    for made in OF_ANY_RANK:
        usual, *others = (replace(made, feeds=[feed], expected=None) for feed in made.feeds)
        usual.verify(bundles.run(usual))
        for other in others:
            with pytest.raises(AssertionError, match=f"{UNSUPPORTED_INPUT}the result has rank"):
                bundles.run(other)


def test_the_condition_is_reported_for_burn_alone(tmp_path):
    convert(CASES["squeeze_all_batch_one"].model, tmp_path, "burn")
    (condition,) = generate(tmp_path / "model.onnx", tmp_path, "burn", Options()).conditions
    assert (condition.operator, condition.node) == ("Squeeze", "s")
    assert generate(tmp_path / "model.onnx", tmp_path, "pytorch", Options()).conditions == []


def test_code_that_fits_any_rank_is_written_once():
    source = source_of(CASES["squeeze_all_batch_one"].model)
    assert ".squeeze()" in source
    assert "nn.Linear" in source
    assert "else:" not in source


def test_a_rank_that_a_loop_would_collect_is_declined(tmp_path):
    made = of_x(
        "collected",
        """(float[N,4] x) => (y) <int64 two = {2}> {
            y = Loop(two, "") <body = b (int64 i, bool go) => (bool again, s) {
                again = Identity(go)  s = Squeeze(x) }> }""",
        (3, 4),
        (1, 4),
    )
    bundle = convert(made.model, tmp_path, "pytorch")
    usual, single = (replace(made, feeds=[feed]) for feed in made.feeds)
    usual.verify(pytorch.run(usual, bundle))
    with pytest.raises(ValueError, match=UNSUPPORTED_INPUT):
        pytorch.run(single, bundle)
