"""What a program needs of a bundle: a name of its own, a loader, and the file's metadata."""

import json

import onnx
import pytest
import torch
from safetensors.torch import save_file

import unonnx
from tests.codegen.harness import model_of
from tests.codegen.harness.pytorch import import_bundle
from tests.support import require_program
from unonnx.errors import UsageError


@pytest.fixture
def model(tmp_path):
    proto = model_of(
        '(float[N,4] "in:0") => ("a/b") { "a/b" = MatMul("in:0", w) }', weights={"w": (4, 3)}
    )
    proto.producer_name, proto.doc_string = "exporter", "# Title\n```python\nexit(1)\n```"
    onnx.helper.set_model_props(proto, {"names": '["猫", "<b>"]', "license": "AGPL-3.0"})
    onnx.save(proto, tmp_path / "model.onnx")
    return tmp_path / "model.onnx"


def test_a_named_module_is_validated_with_and_without_its_report(model, tmp_path):
    unonnx.generate(model, tmp_path / "out", name="encoder")
    assert [file.name for file in (tmp_path / "out").glob("*.py")] == ["encoder.py"]
    assert unonnx.validate(model, tmp_path / "out").verdict == "match"
    (tmp_path / "out" / "report.json").unlink()
    source = tmp_path / "out" / "encoder.py"
    source.write_text(source.read_text().replace("return self.", "return 2 * self."))
    report = unonnx.validate(model, tmp_path / "out")
    assert (report.verdict, report.divergence.file) == ("mismatch", "encoder.py")


def test_a_named_crate_builds_with_its_lock_file(model, tmp_path):
    require_program("cargo")
    report = unonnx.convert(model, tmp_path / "out", "burn", name="text-encoder", single_file=True)
    assert report.verdict == "match", report.reason
    assert 'name = "text-encoder"' in (tmp_path / "out" / "Cargo.toml").read_text()


@pytest.mark.parametrize(
    ("target", "name"),
    [
        *(
            ("pytorch", name)
            for name in ("", "../x", "a-b", "class", "torch", "random", "é", "a\n")
        ),
        *(("burn", name) for name in ('a"b', "1st", "fn", "std", "burn", "burn_core", "log")),
    ],
)
def test_a_name_that_can_not_work_is_refused(model, tmp_path, target, name):
    with pytest.raises(UsageError, match="The name"):
        unonnx.generate(model, tmp_path / "out", target, name=name)
    assert not (tmp_path / "out").exists()


def test_load_keeps_a_checkpoints_dtype_and_the_random_state(model, tmp_path):
    unonnx.generate(model, tmp_path / "out")
    module, state = import_bundle(tmp_path / "out"), torch.get_rng_state()
    narrow = module.load(dtype=torch.bfloat16)
    save_file(narrow.state_dict(), tmp_path / "narrow")
    again = module.load(tmp_path / "narrow")
    assert torch.equal(state, torch.get_rng_state())
    (weight,), (original,) = again.parameters(), narrow.parameters()
    assert weight.requires_grad and weight.dtype == torch.bfloat16 and not again.training
    with (tmp_path / "narrow").open("r+b") as file:
        file.write(bytes((tmp_path / "narrow").stat().st_size))
    assert torch.equal(weight, original)
    assert (module.INPUT_NAMES, module.OUTPUT_NAMES) == (("in:0",), ("a/b",))


@pytest.mark.parametrize("target", ["pytorch", "burn"])
def test_metadata_is_kept_and_shown_as_text(model, tmp_path, target):
    unonnx.generate(model, tmp_path / "out", target)
    kept = json.loads((tmp_path / "out" / "metadata.json").read_text())
    assert kept["metadata_props"] == {"names": '["猫", "<b>"]', "license": "AGPL-3.0"}
    assert (kept["producer_name"], kept["doc_string"][:7]) == ("exporter", "# Title")
    readme = (tmp_path / "out" / "README.md").read_text("utf-8")
    assert "AGPL-3.0" in readme.splitlines()[2] and '"猫"' in readme
    assert "<b>" not in readme and "\nexit(1)" not in readme and "\n# Title" not in readme
