"""A real model: its source is kept under examples/, and its bundles run right."""

import os
from pathlib import Path

import numpy as np
import onnx
import pytest
from huggingface_hub import hf_hub_download

from tests.codegen.harness import Case
from tests.codegen.harness.bundles import SOURCES, Bundles
from tests.codegen.harness.snapshots import assert_snapshot

EXAMPLES = Path(__file__).parents[2] / "examples" / "minilm"


@pytest.fixture(scope="module")
def minilm():
    try:
        path = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    except OSError as error:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"MiniLM can't be fetched: {error}")
    ids = np.random.default_rng(0).integers(1000, 20000, (3, 11))
    mask = np.arange(11) < np.array([[11], [4], [7]])
    feed = {"input_ids": ids, "attention_mask": mask.astype(np.int64), "token_type_ids": ids % 2}
    return Case("minilm", onnx.load(path), [feed])


@pytest.mark.parametrize(("target", "most_lines"), [("pytorch", 150), ("burn", 375)])
def test_minilm(minilm, target, most_lines, tmp_path):
    bundles = Bundles([minilm], tmp_path, target)
    minilm.verify(bundles.run(minilm))
    source = (bundles.folders["minilm"] / SOURCES[target]).read_text()
    assert_snapshot(source, EXAMPLES / Path(SOURCES[target]).name)
    assert len(source.splitlines()) <= most_lines
