"""Results whose rank depends on a size: PyTorch follows, and Burn declines where it can't."""

from dataclasses import replace

import numpy as np
import pytest

from tests.codegen.edges.shaped import of_x
from tests.codegen.edges.test_stored import CASES
from tests.codegen.harness import Suite, convert, pytorch, source_of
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
    *(
        replace(CASES[name], feeds=[{"x": _random(shape)} for shape in shapes], expected=None)
        for name, shapes in {
            "squeeze_all_batch_one": [(2, 5, 3, 4), (1, 5, 3, 4)],
            "squeeze_dim_if_at_output": [(1, 4), (3, 4)],
        }.items()
    ),
)


@pytest.mark.parametrize("case", OF_ANY_RANK, ids=lambda case: case.name)
def test_pytorch_follows(case, tmp_path):
    case.verify(pytorch.run(case, convert(case.model, tmp_path, "pytorch")))


def test_burn_declines_other_ranks(tmp_path):
    require_program("cargo")
    bundles = Bundles(OF_ANY_RANK, tmp_path, "burn")
    for case in OF_ANY_RANK:
        usual, *others = (replace(case, feeds=[feed], expected=None) for feed in case.feeds)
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
    case = of_x(
        "collected",
        """(float[N,4] x) => (y) <int64 two = {2}> {
            y = Loop(two, "") <body = b (int64 i, bool go) => (bool again, s) {
                again = Identity(go)  s = Squeeze(x) }> }""",
        (3, 4),
        (1, 4),
    )
    bundle = convert(case.model, tmp_path, "pytorch")
    usual, single = (replace(case, feeds=[feed]) for feed in case.feeds)
    usual.verify(pytorch.run(usual, bundle))
    with pytest.raises(ValueError, match=UNSUPPORTED_INPUT):
        pytorch.run(single, bundle)
