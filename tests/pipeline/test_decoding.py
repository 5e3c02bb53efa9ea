"""Validation of a decoder's `step`, which takes ways of its own through the model."""

import onnx
import pytest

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
