"""`torch.compile(fullgraph=True)` takes a model whose sizes don't depend on its data."""

import pytest
import torch

from tests.codegen.decoders import models
from tests.codegen.harness import case, convert
from tests.codegen.harness.pytorch import arguments_of, as_tuple, import_bundle, to_numpy

LSTM = case(
    "lstm",
    "(float[T,N,3] x) => (y) { y = LSTM<hidden_size=4>(x, w, r) }",
    weights={"w": (1, 16, 3), "r": (1, 16, 4)},
)
CASES = [
    LSTM,
    case(
        "gru",
        "(float[T,N,3] x) => (y) { y = GRU<hidden_size=4, linear_before_reset=1>(x, w, r) }",
        weights={"w": (1, 12, 3), "r": (1, 12, 4)},
    ),
    case(
        "computed_position",
        """(float[N,4] x, float[4] scores) => (y) {
            best = ArgMax<keepdims=0>(scores)  y = Gather<axis=1>(x, best) }""",
    ),
    case(
        "one_index_tuple",
        "(float[3,4,N] x, int64[2] at) => (y) { y = GatherND(x, at) }",
        inputs={"at": [-1, 2]},
    ),
]


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()
    with torch._dynamo.config.patch(allow_rnn=False):
        yield


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_the_whole_model_is_one_graph(case, tmp_path):
    model = import_bundle(convert(case.model, tmp_path, "pytorch")).load()
    compiled = torch.compile(model, fullgraph=True, backend="eager")
    with torch.no_grad():
        results = [as_tuple(compiled(*arguments_of(case, feed))) for feed in case.feeds]
    case.verify([[to_numpy(tensor) for tensor in outputs] for outputs in results])


def test_otherwise_torchs_setting_for_recurrent_layers_is_left_alone(tmp_path):
    model = import_bundle(convert(LSTM.model, tmp_path, "pytorch")).load()
    inputs = arguments_of(LSTM, LSTM.feeds[0])
    assert torch.equal(torch.compile(model, backend="eager")(*inputs), model(*inputs))
    assert not torch._dynamo.config.allow_rnn


def test_a_branch_on_an_input_compiles_when_that_is_given_as_a_number(tmp_path):
    branching = case(
        "rate",
        """(float[N] x, int64 rate) => (y) <int64 high = {16000}> {
            is_high = Equal(rate, high)
            y = If<then_branch = g () => (a) { a = Tanh(x) },
                   else_branch = g () => (b) { b = Neg(x) }>(is_high) }""",
    )
    model, x = import_bundle(convert(branching.model, tmp_path, "pytorch")).load(), torch.rand(3)
    compiled = torch.compile(model, fullgraph=True, backend="eager")
    assert torch.equal(compiled(x, 16000), x.tanh())
    assert torch.equal(compiled(x, 8000), -x)


@pytest.mark.parametrize(
    "build", [models.interleaved, models.grouped, models.stacked, models.merged]
)
@pytest.mark.parametrize("past", [0, 3])
def test_a_decoder_is_one_graph(build, past, tmp_path):
    model = import_bundle(convert(build(), tmp_path, "pytorch")).load()
    feed = {name: torch.from_numpy(x) for name, x in models.feed(build(), [[5]], past).items()}
    expected = model(*feed.values())
    given = (bool(x) if name == "use_cache_branch" else x for name, x in feed.items())
    compiled = torch.compile(model, fullgraph=True, backend="eager")
    torch.testing.assert_close(compiled(*given), expected)
