"""Layers that exporters and quantisers take apart are one layer again, under their own keys."""

import io
import re
import tempfile
import warnings
from functools import cache
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from onnxruntime.quantization import CalibrationDataReader, quantize_static
from safetensors.torch import load_file
from torch import nn

from tests.codegen.harness import Case, Suite, case, convert, source_of
from tests.codegen.harness.pytorch import import_bundle
from tests.codegen.test_parts import conv_norm, resnet
from tests.codegen.test_sharing import X, classes, exported, without_names, without_scopes


class Streaming(nn.Module):
    def __init__(self, rnn):
        super().__init__()
        self.rnn = rnn

    def forward(self, x, *states):
        y, last = self.rnn(x, (states if len(states) > 1 else states[0]) if states else None)
        return y, *(last if isinstance(last, tuple) else [last])


class TwoModules(nn.Module):
    def __init__(self):
        super().__init__()
        self.low, self.high = nn.GRU(4, 4), nn.GRU(4, 4)

    def forward(self, x):
        return self.high(self.low(x)[0])[0]


# Each with the shapes of its states.
RECURRENT = {
    "lstm": (lambda: Streaming(nn.LSTM(4, 5, 3, batch_first=True)), [(3, 2, 5)] * 2),
    "gru": (lambda: Streaming(nn.GRU(4, 5, 2, bidirectional=True)), [(4, 2, 5)]),
    "last_states": (lambda: Streaming(nn.LSTM(4, 5, 2)), []),
    "but_two_modules": (TwoModules, []),
}


@cache
def recurrent(name):
    torch.manual_seed(0)
    build, states = RECURRENT[name]
    module, file = build().eval(), io.BytesIO()
    inputs = {"x": torch.rand(2, 2, 4)} | dict(zip("hc", map(torch.rand, states), strict=False))
    axes = {"x": {int(name == "lstm"): "steps"}}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        arguments = tuple(inputs.values())
        torch.onnx.export(
            module, arguments, file, dynamo=False, input_names=[*inputs], dynamic_axes=axes
        )
    feed = {name: tensor.numpy() for name, tensor in inputs.items()}
    return module, Case(name, onnx.load_from_string(file.getvalue()), [feed])


class Calibration(CalibrationDataReader):
    def __init__(self):
        self.feeds = iter([{"x": X.numpy()}])

    def get_next(self):
        return next(self.feeds, None)


@cache
def quantized(name):
    torch.manual_seed(0)
    model = exported(resnet(conv_norm))
    change = {"scoped": lambda model: model, "bare": without_scopes, "nameless": without_names}
    with tempfile.TemporaryDirectory() as folder:
        source, result = Path(folder, "float.onnx"), Path(folder, "quantized.onnx")
        onnx.save(change[name](model), source)
        quantize_static(source, result, Calibration(), per_channel=True)
        return onnx.load(result)


def rounded_pad(name, number):
    return case(
        name,
        f"""(float[N,2] x) => (y) <float step = {{0.5}}, int8 zero = {{120}}> {{
        edges = Constant<value = float[4] {{0, 1.6, 0, {number}}}>()
        q = QuantizeLinear(edges, step, zero)
        d = DequantizeLinear(q, step, zero)  pads = Cast<to=7>(d)  y = Pad(x, pads) }}""",
    )


def tensorflow(name, matrix, bias):
    return case(
        name,
        f'(float[N,4] x) => (y) {{ p = MatMul(x, "{matrix}")  y = Add(p, "{bias}") }}',
        weights={matrix: (4, 3), bias: (3,)},
    )


QUANTIZED = ["scoped", "bare", "nameless"]
SAVED = "StatefulPartitionedCall/net/dense"
VARIABLES = [
    tensorflow("variables", "net/dense/kernel:0", "net/dense/bias:0"),
    tensorflow("reads", f"{SAVED}/MatMul/ReadVariableOp:0", f"{SAVED}/BiasAdd/ReadVariableOp:0"),
]
CHECKED = case(
    "checked",
    """(float[N,4] a, float[N,4] b, float[N,4] c, float[N,6] d) => (y) <int64[3] to = {0, -1, 2}> {
    p = Reshape(a, to)  q = Reshape(b, to)  r = Reshape(c, to)  s = Reshape(d, to)
    y = Concat<axis=1>(p, q, r, s) }""",
)
PADS = [rounded_pad("pad", 2.8), rounded_pad("saturated_pad", 9)]


class TestLayerForms(Suite):
    cases = (
        *(recurrent(name)[1] for name in RECURRENT),
        *(Case(name, quantized(name), [{"x": X.numpy()}]) for name in QUANTIZED),
        *PADS,
        CHECKED,
        *VARIABLES,
    )


@pytest.mark.parametrize("name", RECURRENT)
def test_a_stack_has_the_originals_keys_and_values(name, tmp_path):
    module, example = recurrent(name)
    weights = load_file(convert(example.model, tmp_path, "pytorch") / "weights.safetensors")
    assert weights.keys() == module.state_dict().keys()
    assert all(torch.equal(weights[key], value) for key, value in module.state_dict().items())


def test_states_are_neither_cut_nor_joined():
    source = source_of(recurrent("lstm")[1].model)
    assert "self.rnn(x, (h, c))" in source
    assert "torch.cat" not in source


@pytest.mark.parametrize("target", ["pytorch", "burn"])
@pytest.mark.parametrize("name", QUANTIZED)
def test_quantised_convolutions_are_one_class(name, target):
    source = source_of(quantized(name), target)
    assert [kind for kind in classes(source) if "Quantize" in kind] == [
        "FakeQuantize",
        "QuantizedConv",
    ]
    assert len(re.findall(r"conv2d\(", source)) == 1


def test_a_quantised_layer_keeps_its_path(tmp_path):
    weights = load_file(convert(quantized("bare"), tmp_path, "pytorch") / "weights.safetensors")
    stored = {tensor.name: tensor for tensor in quantized("bare").graph.initializer}
    expected = onnx.numpy_helper.to_array(stored["1.conv2.weight_quantized"])
    assert np.array_equal(weights["1.conv2.weight"].numpy(), expected)


def test_rounded_numbers_still_give_a_fixed_padding():
    assert "F.pad(x, (1, 3))" in source_of(PADS[0].model)


@pytest.mark.parametrize("example", VARIABLES, ids=lambda example: example.name)
def test_tensorflows_variables_are_paths(example, tmp_path):
    weights = load_file(convert(example.model, tmp_path, "pytorch") / "weights.safetensors")
    assert weights.keys() == {"net.dense.weight", "net.dense.bias"}


def test_other_names_with_slashes_are_no_paths(tmp_path):
    model = tensorflow("folded", "net/dense/kernel_folded", "net/dense/add/y:0").model
    weights = load_file(convert(model, tmp_path, "pytorch") / "weights.safetensors")
    assert weights.keys() == {"linear.weight", "linear.bias"}


def test_one_loop_checks_inputs_of_one_shape(tmp_path):
    bundle = convert(CHECKED.model, tmp_path, "pytorch")
    source = (bundle / "model.py").read_text()
    assert "for tensor in [a, b, c]:" in source
    assert source.count("raise ValueError") == 2
    with pytest.raises(ValueError, match="shape"):
        import_bundle(bundle).load()(*(torch.ones(1, width) for width in (4, 4, 8, 6)))
