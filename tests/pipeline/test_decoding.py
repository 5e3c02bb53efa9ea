"""Validation of a decoder's `step`, which takes ways of its own through the model."""

import onnx
import pytest
import torch

from tests.codegen.decoders import models
from tests.pipeline.models import edit
from unonnx.options import Options
from unonnx.pipeline.bundle import generate_bundle
from unonnx.report import Report
from unonnx.validation.validate import validate


@pytest.fixture
def validated(helpers, tmp_path):
    def validated(model, *change):
        file, bundle = tmp_path / "model.onnx", tmp_path / "bundle"
        onnx.save(model, file)
        bundle.mkdir()
        generate_bundle(file, bundle, "pytorch", Options()).write(bundle)
        if change:
            edit(bundle, *change)
        return validate(file, bundle, Report.read(bundle), helpers)

    return validated


@pytest.mark.parametrize(
    ("model", "batch"),
    [(models.merged(), 2), (models.interleaved(length=1), 2), (models.grouped(batch=1), 1)],
    ids=["merged", "one_token", "batch_of_one"],
)
def test_a_prompt_and_cached_steps_are_compared(validated, model, batch):
    report = validated(model)
    assert report.verdict == "match", report.reason
    steps = report.input_sets[-1]
    assert (steps.edge, steps.set_aside, steps.outputs[0].verdict) == ("decoding", None, "match")
    assert steps.outputs[0].actual.shape == [batch, 8, models.VOCABULARY]


@pytest.mark.parametrize(
    ("build", "old", "new"),
    [
        (models.interleaved, ".copy_(past)", ".copy_(past * (length < 7))"),
        (models.interleaved, "attention_mask.long().cumsum", "attention_mask.clamp(min=1).cumsum"),
        (models.grouped, "input_ids.gather(1, order)", "input_ids"),
    ],
    ids=["lost_in_growing", "padding_counted", "padding_left_in_front"],
)
def test_a_fault_that_only_step_has_is_a_mismatch(validated, build, old, new):
    report = validated(build(), old, new)
    *others, steps = report.input_sets
    assert report.verdict == "mismatch"
    assert steps.name in report.reason
    assert all(output.verdict != "mismatch" for run in others for output in run.outputs)


@pytest.mark.parametrize(
    ("block_size", "leeway"), [(16, "accuracy_level"), (32, "bfloat16_kernel")]
)
def test_a_4_bit_step_is_held_to_the_unrounded_result(validated, block_size, leeway):
    if torch.backends.cpu.get_cpu_capability() not in ("AVX2", "AVX512"):
        pytest.skip("torch has no 4-bit kernel for this processor")
    report = validated(models.grouped(block_size=block_size))
    assert report.verdict == "match", report.reason
    steps = report.input_sets[-1]
    assert (steps.set_aside, steps.leeway, steps.outputs[0].verdict) == (None, [leeway], "match")
    unrounded = steps.outputs[0].unrounded
    assert unrounded.distance < unrounded.reference_distance
    assert "rounds no activations" in report.reason


@pytest.mark.parametrize(("block_size", "factor"), [(16, 1.005), (32, 1.06)])
def test_onnxruntimes_rounding_hides_no_fault_of_a_4_bit_step(validated, block_size, factor):
    change = ("logits[:, -1].clone()", f"logits[:, -1] * {factor}")
    report = validated(models.grouped(block_size=block_size), *change)
    assert report.verdict == "mismatch"
    assert report.input_sets[-1].name in report.reason
