"""The module tree in the report points at the source."""

import onnx
import pytest

import unonnx
from tests.pipeline.network import BLOCKS, build_network


@pytest.mark.parametrize("target", ["pytorch", "burn"])
def test_each_part_has_its_line_its_types_and_its_share_of_the_parameters(target, tmp_path):
    onnx.save(build_network(0), tmp_path / "model.onnx")
    report = unonnx.generate(tmp_path / "model.onnx", tmp_path / "out", target)
    root = report.structure
    lines = (tmp_path / "out" / root.file).read_text().splitlines()
    assert root.parameter_count == report.parameter_count
    assert root.inputs == ["float32 [batch, 3, 8, 8]"]
    assert sum(child.name.startswith("blocks.") for child in root.children) == BLOCKS
    pending = [root]
    for part in pending:
        pending += part.children
        assert (part.type if part.children else part.name) in lines[part.line - 1]
        assert part.outputs == ["float32 [batch, 8, 8, 8]"]
        if part.children:
            assert part.parameter_count == sum(child.parameter_count for child in part.children)
