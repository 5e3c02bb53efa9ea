"""Files from onnxruntime's quantiser: gradients pass them, and `dequantize` widens them."""

import numpy as np
import onnx
import pytest
import torch
from onnxruntime import quantization
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

import unonnx
from tests.codegen.harness import convert, model_of
from tests.codegen.harness.pytorch import import_bundle
from tests.pipeline.quantized import IMAGES, Images, build_network, export
from tests.support import require_program
from unonnx.pipeline.preparing import prepared
from unonnx.validation.validate import validate

_KINDS = ("qdq", "qoperator", "dynamic", "four_bit")


@pytest.fixture(scope="module")
def network():
    return build_network()


@pytest.fixture(scope="module")
def files(network, tmp_path_factory):
    folder = tmp_path_factory.mktemp("quantized")
    plain, files = folder / "float.onnx", {kind: folder / f"{kind}.onnx" for kind in _KINDS}
    export(network, plain)
    unsigned = {"activation_type": quantization.QuantType.QUInt8, "reduce_range": True}
    for kind, form in (("qdq", "QDQ"), ("qoperator", "QOperator")):
        form = quantization.QuantFormat[form]
        quantization.quantize_static(plain, files[kind], Images(), form, **unsigned)
    quantization.quantize_dynamic(
        plain, files["dynamic"], weight_type=quantization.QuantType.QUInt8
    )
    packer = MatMulNBitsQuantizer(onnx.load(plain), block_size=16)
    packer.process()
    onnx.save(packer.model.model, files["four_bit"])
    return files


def input_gradient(model):
    x = IMAGES.clone().requires_grad_()
    model(x).sum().backward()
    return x.grad.flatten()


@pytest.mark.parametrize("kind", _KINDS)
def test_gradients_pass_straight_through(kind, files, network, tmp_path):
    report = unonnx.generate(files[kind], tmp_path)
    ours, true = input_gradient(import_bundle(tmp_path).load()), input_gradient(network)
    assert torch.cosine_similarity(ours, true, dim=0) > 0.9
    assert 0.9 < ours.norm() / true.norm() < 1.1
    count = sum(weight.numel() for weight in network.parameters())
    assert report.parameter_count == report.structure.parameter_count == count


@pytest.mark.parametrize("kind", _KINDS)
def test_dequantize_gives_the_original_layers(kind, files, network, tmp_path, helpers):
    report = unonnx.generate(files[kind], tmp_path, dequantize=True)
    model = import_bundle(tmp_path).load()
    assert "quantize" not in (tmp_path / "model.py").read_text()
    for name, layer in network.named_children():
        assert type(model.get_submodule(name)) is type(layer)
    assert (model(IMAGES) - network(IMAGES)).norm() < 0.1 * network(IMAGES).norm()
    model.load_state_dict(network.state_dict())
    torch.testing.assert_close(model(IMAGES), network(IMAGES))
    with prepared(files[kind], (), report.options) as given:
        report = validate(given.model, tmp_path, report, helpers, quantized=given.quantized)
    assert report.verdict == "match", report.reason
    assert report.dequantized.rms_relative < 0.1


def test_a_dequantised_crate_is_proved(files, tmp_path):
    require_program("cargo")
    report = unonnx.convert(files["qoperator"], tmp_path, "burn", dequantize=True)
    assert report.verdict == "match", report.reason
    assert report.dequantized.max_absolute > 0 and "QLinearConv" in report.operators_before
    assert "Conv2dConfig" in (tmp_path / "src" / "lib.rs").read_text()


def test_validating_again_remembers_the_widening(files, tmp_path):
    first = unonnx.generate(files["dynamic"], tmp_path, dequantize=True)
    again = unonnx.validate(files["dynamic"], tmp_path)
    assert (again.verdict, again.model_sha256) == ("match", first.model_sha256)
    assert again.dequantized.max_absolute > 0


def test_the_largest_value_keeps_its_gradient(tmp_path):
    text = "(float[1,3] x) => (y) { y = com.microsoft.DynamicQuantizeMatMul(x, w, scale) }"
    model = model_of(text, weights={"w": np.eye(3, dtype=np.int8), "scale": np.float32(1)})
    x = torch.tensor([[-1.3, 0.2, 40.0]], requires_grad=True)
    import_bundle(convert(model, tmp_path, "pytorch")).load()(x).sum().backward()
    torch.testing.assert_close(x.grad, torch.ones(1, 3))
