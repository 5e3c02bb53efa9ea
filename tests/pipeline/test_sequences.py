"""Layers in an nn.Sequential, and parts that only some blocks have, are probed like any other."""

import onnx
import pytest
from safetensors.numpy import load_file, save_file

from tests.codegen.test_layer_forms import recurrent
from tests.codegen.test_parts import model
from tests.pipeline.models import generate_beside, source_of


@pytest.mark.parametrize(
    ("name", "layer", "shown"),
    [
        ("features", "features.1.0", "nn.Conv2d"),
        ("features", "classifier.1", "nn.Linear"),
        ("projection", "3.downsample.0", "nn.Conv2d"),
        ("module", "3.downsample.conv", "self.conv("),
        ("turned", "3.downsample.1", "self.downsample[1]("),
    ],
)
def test_a_wrong_weight_is_found_at_its_layer(check, tmp_path, name, layer, shown):
    onnx.save(model(name), file := tmp_path / "model.onnx")
    bundle = generate_beside(file, "pytorch")
    weights = load_file(bundle / "weights.safetensors")
    weights[f"{layer}.weight"] = weights[f"{layer}.weight"] * 1.5
    save_file(weights, bundle / "weights.safetensors")
    found = check(file, bundle).divergence
    assert found.module == layer
    assert shown in source_of(bundle).read_text().splitlines()[found.line - 1]


def test_the_states_after_no_steps_prove_nothing(check, tmp_path):
    onnx.save(recurrent("lstm")[1].model, file := tmp_path / "model.onnx")
    report = check(file, generate_beside(file, "pytorch"))
    assert report.verdict == "match", report.reason
