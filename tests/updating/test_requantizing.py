"""Weights of a dequantised bundle go back as codes."""

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from onnxruntime import quantization
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

from tests.pipeline.quantized import IMAGES, Images, build_network, export

_SIGNED, _UNSIGNED = quantization.QuantType.QInt8, quantization.QuantType.QUInt8


def static(form, **how):
    form = quantization.QuantFormat[form]
    return lambda plain, out: quantization.quantize_static(
        plain, out, Images(), form, activation_type=_UNSIGNED, reduce_range=True, **how
    )


def four_bits(**how):
    def quantize(plain, out):
        packer = MatMulNBitsQuantizer(onnx.load(plain), block_size=16, **how)
        packer.process()
        onnx.save(packer.model.model, out)

    return quantize


QUANTIZERS = {
    "qdq": static("QDQ"),
    "qdq per channel": static("QDQ", per_channel=True),
    "qoperator": static("QOperator", per_channel=True),
    "dynamic": lambda *files: quantization.quantize_dynamic(*files, weight_type=_UNSIGNED),
    "four bits": four_bits(is_symmetric=True),
    "four bits with zero points": four_bits(is_symmetric=False),
}


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    return export(build_network(), tmp_path_factory.mktemp("float") / "float.onnx")


@pytest.fixture
def tuned(request, tuning, plain, tmp_path):
    QUANTIZERS[request.param](plain, tmp_path / "model.onnx")
    return tuning(tmp_path / "model.onnx", dequantize=True)


@pytest.mark.parametrize("tuned", QUANTIZERS, indirect=True)
def test_changed_weights_are_quantised_again(tuned):
    tuned.update(validate=False)
    assert tuned.out.read_bytes() == tuned.model.read_bytes()
    # Past the old scales, so that keeping those would cut the largest values off.
    tuned.module.up.weight.data *= 1.5
    tuned.module.mix.weight.data *= 0.5
    report = tuned.move_all().update()
    assert report.verdict == "match", report.reason
    assert 0 < report.update.requantized.rms_relative < 0.12
    before, after = onnx.load(tuned.model), onnx.load(tuned.out)
    assert before.graph.node == after.graph.node
    types = [[(t.name, t.data_type, t.dims) for t in m.graph.initializer] for m in (before, after)]
    assert types[0] == types[1]
    # With its optimiser, which fuses layers and so relies on each bias's scale.
    [deployed] = onnxruntime.InferenceSession(tuned.out).run(None, {"x": IMAGES.numpy()})
    with torch.no_grad():
        wanted = tuned.module(IMAGES).numpy()
    assert np.linalg.norm(deployed - wanted) < 0.15 * np.linalg.norm(wanted)


@pytest.mark.parametrize("tuned", ["qdq", "qoperator"], indirect=True)
def test_ranges_that_no_longer_fit_are_named(tuned):
    assert tuned.move_all(0.001).update().update.requantized.outgrown_ranges == {}
    tuned.module.up.weight.data *= 10
    report = tuned.update()
    assert any("up" in name for name in report.update.requantized.outgrown_ranges)
    assert any("no longer fit" in note for note in report.notes)
