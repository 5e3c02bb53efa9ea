"""`graph.json` agrees with the source that it is drawn from."""

import json

import onnx
import pytest

import unonnx
from benchmarks.graphs import sized
from tests.service.models import endless
from tests.ui.make_sample import SAMPLE
from unonnx.codegen.bundle.lines import Lines
from unonnx.codegen.emit.program import Kind
from unonnx.codegen.ir.graph import Node, Origin
from unonnx.codegen.source.source_map import Probe, Region, SourceMap

TARGETS = pytest.mark.parametrize("target", ["pytorch", "burn"])
BRANCHING = """
    <ir_version: 9, opset_import: ["": 17]>
    branching (float[4] x, bool flag) => (float[4] y) {
        y = If(flag) <
            then_branch = a () => (float[4] s) { s = Sin(x) },
            else_branch = b () => (float[4] c) { c = Cos(x) }
        >
    }
"""


class Drawn:
    def __init__(self, model, folder, target):
        if isinstance(model, onnx.ModelProto):
            onnx.save(model, folder / "model.onnx")
            model = folder / "model.onnx"
        unonnx.generate(model, folder / "out", target)
        graph = json.loads((folder / "out" / "graph.json").read_text())
        self.modules = graph["modules"]
        self.steps = [step for module in self.modules for step in module["steps"]]
        self.lines = (folder / "out" / graph["file"]).read_text().split("\n")
        self.source_map = json.loads((folder / "out" / "source_map.json").read_text())

    def code_of(self, step):
        first, last = step["lines"]
        return " ".join(self.lines[first - 1 : last])

    def of_type(self, type):
        (step,) = (step for step in self.steps if step["type"] == type)
        return step

    def check_wiring(self):
        for module in self.modules:
            known = {port["value"] for port in module["inputs"]}
            for step in module["steps"]:
                assert known >= set(step["inputs"]), step
                known |= set(step["outputs"])
            assert known >= {port["value"] for port in module["outputs"]}
            assert known == set(range(len(module["values"])))


@TARGETS
def test_every_step_has_its_line_and_every_node_its_step(tmp_path, target):
    drawn = Drawn(SAMPLE, tmp_path, target)
    drawn.check_wiring()
    named = [step for step in drawn.steps if "name" in step]
    assert len(named) > 10
    for step in named:
        assert f".{step['name'].split('.')[0]}" in drawn.code_of(step), step
        if "module" in step:
            assert step["type"] in drawn.lines[drawn.modules[step["module"]]["line"] - 1]
    probes = (probe for region in drawn.source_map["expressions"] for probe in region["probes"])
    nodes = {node for step in drawn.steps for node in step.get("nodes", ())}
    assert nodes >= {probe["node"] for probe in probes}

    top = drawn.modules[0]
    assert [port["name"] for port in top["outputs"]] == ["logits", "hidden_states"]
    assert top["values"][top["outputs"][1]["value"]] == "float32 [batch, sequence, 32]"


@TARGETS
def test_a_repeated_block_is_stored_once(tmp_path, target):
    drawn = Drawn(sized("blocks", 72, tmp_path / "blocks.onnx"), tmp_path, target)
    (repeat,) = drawn.modules[0]["steps"]
    assert (repeat["name"], repeat["count"], len(drawn.modules)) == ("layers.0-11", 12, 2)
    assert "for " in drawn.code_of(repeat)
    assert {len(step["nodes"]) for step in drawn.modules[1]["steps"]} == {12}


@TARGETS
def test_a_branch_opens_into_its_sides(tmp_path, target):
    drawn = Drawn(onnx.parser.parse_model(BRANCHING), tmp_path, target)
    drawn.check_wiring()
    assert sorted(drawn.of_type("if")["inputs"]) == [0, 1]
    for side, operator in {"then": "sin", "else": "cos"}.items():
        (step,) = drawn.modules[drawn.of_type(side)["module"]]["steps"]
        assert step["type"] == operator and operator in drawn.code_of(step)


def test_a_loop_opens_into_its_body(tmp_path):
    drawn = Drawn(endless(), tmp_path, "pytorch")
    drawn.check_wiring()
    assert drawn.of_type("sin") in drawn.modules[drawn.of_type("loop")["module"]]["steps"]


def test_a_node_that_is_computed_in_two_classes_has_a_line_in_each():
    text = "class A:\n    x + y\nclass B:\n    norm(x)\n"
    regions = [
        Region(text.index(code), text.index(code) + len(code), line, [Probe("skip", "SkipNorm")])
        for code, line in {"x + y": 2, "norm(x)": 4}.items()
    ]
    source = {"schema_version": 1, "file": "model.py", "language": "python", "text": text}
    lines = Lines(SourceMap(**source, definitions={"A": 1, "B": 3}, expressions=regions, checks=[]))
    node = Node("add", [], [], {}, Origin("skip"))
    assert [lines.of_node(node, Kind(name=name)) for name in "AB"] == [(2, 2), (4, 4)]
