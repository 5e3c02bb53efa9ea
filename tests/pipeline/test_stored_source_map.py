"""Validation probes a bundle by its stored map, and says so when it can't."""

import json
import shutil
import zipfile
from pathlib import Path

import onnx
import pytest

from tests.pipeline.models import DENSE, edit, generate_beside, save_model, save_torch_bundle
from tests.pipeline.network import build_network
from unonnx import codegen
from unonnx.codegen.source.source_map import SOURCE_MAP_FILE

RELEASED = Path(__file__).parents[1] / "service" / "stored_data" / "0.1.0"


def with_changes(**changes):
    return lambda file: file.write_text(json.dumps(json.loads(file.read_text()) | changes))


DAMAGE = {
    "missing": Path.unlink,
    "cut short": lambda file: file.write_bytes(file.read_bytes()[:500]),
    "not text": lambda file: file.write_bytes(b"\xff\xfe\x00"),
    "a later format": with_changes(schema_version=2),
    "regions beyond its text": with_changes(text="x"),
    "a region without nodes": with_changes(
        expressions=[{"start": 0, "stop": 5, "line": 1, "probes": []}]
    ),
    "of another target": with_changes(file="src/lib.rs", language="rust"),
}


@pytest.fixture
def faulty(tmp_path):
    """A model, its bundle, and the line that is wrong in it."""
    onnx.save(build_network(0), tmp_path / "model.onnx")
    bundle = generate_beside(tmp_path / "model.onnx")
    return tmp_path / "model.onnx", bundle, edit(bundle, "tanh(", "sigmoid(")


def assert_found(report, line):
    found = report.divergence
    assert (report.verdict, found.node, found.line) == ("mismatch", "/blocks.0/Tanh", line)


def test_probes_need_no_compiler(check, faulty, monkeypatch):
    model, bundle, line = faulty
    monkeypatch.delattr(codegen, "source_map_of")
    report = check(model, bundle)
    assert_found(report, line)
    assert not any("probed" in note for note in report.notes)


@pytest.mark.parametrize("damage", DAMAGE)
def test_without_a_usable_map_todays_source_stands_in(check, faulty, damage):
    model, bundle, line = faulty
    DAMAGE[damage](bundle / SOURCE_MAP_FILE)
    assert_found(check(model, bundle), line)


def test_a_bundle_of_the_first_release_is_still_probed(check, tmp_path):
    (archive,) = RELEASED.rglob("bundle-1.zip")
    zipfile.ZipFile(archive).extractall(tmp_path / "bundle")
    model = Path(shutil.copy(archive.with_name("upload-0"), tmp_path / "model.onnx"))
    report = check(model, tmp_path / "bundle", layers=True)
    assert report.verdict == "match"
    assert len(report.input_sets[0].layers) > 1


@pytest.mark.parametrize(("result", "verdict"), [("tanh", "match"), ("sin", "mismatch")])
def test_other_source_without_a_map_gets_its_verdict_and_a_note(check, tmp_path, result, verdict):
    weight, bias = "torch.tensor([[1, -2], [3, 0.5], [-1, 2]])", "torch.tensor([0.25, -0.5])"
    bundle = save_torch_bundle(
        tmp_path, f"def forward(x): return (x @ {weight} + {bias}).{result}()"
    )
    report = check(save_model(tmp_path, DENSE), bundle, layers=True)
    assert report.verdict == verdict
    assert any(SOURCE_MAP_FILE in note and "can't be probed" in note for note in report.notes)


def test_probes_that_an_edit_has_cost_get_a_note(check, tmp_path):
    model = save_model(tmp_path, DENSE)
    bundle = generate_beside(model)
    line = edit(
        bundle, "return torch.tanh(self.linear(x))", "y = self.linear(x); y.tanh_(); return y"
    )
    report = check(model, bundle, layers=True)
    assert report.verdict == "match"
    assert any(f"can't be probed, from line {line} on" in note for note in report.notes)
