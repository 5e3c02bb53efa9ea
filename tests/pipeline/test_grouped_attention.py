"""GroupQueryAttention trusts its lengths, and leaves rows unwritten. Neither is a mismatch."""

import numpy as np
import onnx
import pytest

from tests.codegen.operators import test_language_models
from tests.pipeline.models import edit, generate_beside

CASES = {case.name: case for case in test_language_models.TestGroupQueryAttention.cases}


def saved(folder, name):
    onnx.save(CASES[name].model, model := folder / "model.onnx")
    np.savez(inputs := folder / "mine.npz", **CASES[name].feeds[0])
    return model, inputs


@pytest.mark.parametrize("name", ["scores", "slides_in_steps"])
def test_generated_lengths_fit_each_other(check, tmp_path, name):
    model, _ = saved(tmp_path, name)
    report = check(model, generate_beside(model))
    assert report.verdict == "match", report.reason


@pytest.mark.parametrize("name", ["slides_in_steps", "padded_chunks"])
def test_only_unwritten_rows_are_excused(check, tmp_path, name):
    model, inputs = saved(tmp_path, name)
    bundle = generate_beside(model)
    report = check(model, bundle, inputs=[inputs])
    assert report.verdict == "match", report.reason
    wrapper = """def forward(*given, right=Model.forward):
    y, keys, values = right(*given)
    keys[:, :, 0] = 0
    return y, keys, values
Model.forward = forward
"""
    edit(bundle, "def load(", f"{wrapper}def load(")
    assert check(model, bundle, inputs=[inputs]).verdict == "mismatch"
