"""Bundles on a GPU. The node suite and every `Suite` have a test with this mark too."""

import numpy as np
import pytest
import torch

from tests.codegen.decoders import models
from tests.codegen.harness import case, convert
from tests.codegen.harness.pytorch import arguments_of, import_bundle
from tests.codegen.test_quantized_linear import LAYERS

pytestmark = pytest.mark.gpu

DECODERS = [models.interleaved, models.grouped, models.stacked]
LSTM = case(
    "lstm",
    """(float[T,N,6] x, int32[N] lengths) => (y, h) {
        y, h = LSTM<hidden_size=8, direction="bidirectional">(x, w, r, b, lengths) }""",
    weights={"w": (2, 32, 6), "r": (2, 32, 8), "b": (2, 64)},
    inputs=[{"lengths": [3, 1, 2, 3, 2]}],
)


def assert_near(actual, expected, share):
    """Within this share of the largest value."""
    assert np.abs(actual.float().cpu().numpy() - expected).max() <= share * np.abs(expected).max()


@pytest.mark.parametrize("layer", LAYERS, ids=lambda layer: layer.name)
def test_a_quantised_layer_goes_to_the_gpu_and_back(layer, tmp_path):
    module = import_bundle(convert(layer.model, tmp_path, "pytorch"))
    (x,), (expected,) = arguments_of(layer, layer.feeds[0]), layer.references()[0]
    # One is packed for the CPU's kernel before it moves, and the other after.
    for model in (module.load().cuda(), module.load(device="cuda")):
        with torch.no_grad():
            assert_near(model(x.cuda()), expected, 0.02)
            assert_near(model.cpu()(x), expected, 0.02)


def test_a_packed_lstm_runs_and_trains(tmp_path):
    model = import_bundle(convert(LSTM.model, tmp_path, "pytorch")).load(device="cuda").train()
    outputs = model(*(x.cuda() for x in arguments_of(LSTM, LSTM.feeds[0])))
    LSTM.verify([[output.detach().cpu().numpy() for output in outputs]])
    outputs[0].sum().backward()
    assert all(weight.grad.any() for weight in model.parameters())


@pytest.mark.parametrize("build", DECODERS)
def test_generate_continues_a_padded_batch(build, tmp_path):
    model = import_bundle(convert(build(), tmp_path, "pytorch")).load(device="cuda")
    prompts = torch.tensor([[3, 1, 4], [0, 9, 2]], device="cuda")
    output = model.generate(prompts, 20, attention_mask=(prompts > 0).long())
    oracle = models.Oracle(build())
    assert output.is_cuda
    assert output[0].tolist() == oracle.continued([3, 1, 4], 20)
    assert output[1, 1:].tolist() == oracle.continued([9, 2], 20)


@pytest.mark.parametrize("build", DECODERS)
def test_a_decoder_runs_in_bfloat16(build, tmp_path):
    module = import_bundle(convert(build(), tmp_path, "pytorch"))
    logits, _ = module.load(device="cuda", dtype=torch.bfloat16).step(torch.tensor([[3, 1]]).cuda())
    assert_near(logits[0], models.Oracle(build()).logits([3, 1]), 0.1)
