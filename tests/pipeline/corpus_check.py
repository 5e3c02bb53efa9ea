"""No false alarm: real models match with no inputs given.

The files are too large to keep here, so this runs only when it is named:

    UNONNX_CORPUS=DIR pytest tests/pipeline/corpus_check.py

DIR holds a folder for each model, with a model.onnx in it.
"""

import os
from pathlib import Path

import pytest

import unonnx

MODELS = sorted(Path(os.environ["UNONNX_CORPUS"]).glob("*/model.onnx"))
assert MODELS, "UNONNX_CORPUS has no NAME/model.onnx"
# Its waveform follows the angle of a spectrum, which rounding can turn anywhere.
CHAOTIC = {"kokoro"}


@pytest.mark.parametrize("model", MODELS, ids=lambda model: model.parent.name)
@pytest.mark.parametrize("target", ["pytorch", "burn"])
def test_a_real_model_matches(model, target, tmp_path):
    report = unonnx.convert(model, tmp_path / "bundle", target)
    print(model.parent.name, target, report.verdict, report.method, report.timings)
    if model.parent.name in CHAOTIC:
        assert (report.verdict, report.divergence) == ("inconclusive", None), report.reason
    else:
        assert report.verdict == "match", (report.reason, report.divergence)
    assert not report.disabled_fusions
