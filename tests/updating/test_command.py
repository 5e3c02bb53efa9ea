"""`unonnx update` as people run it."""

import json

import onnx
import pytest

import unonnx
from tests.pipeline.models import edit
from tests.pipeline.network import build_network
from tests.support import require_program
from unonnx import UsageError
from unonnx.cli import main
from unonnx.pipeline.digests import sha256_of
from unonnx.updating.checkpoints import read_checkpoint


def test_edited_source_is_a_mismatch_at_its_line(tuning, tmp_path, capsys):
    tuned = tuning(build_network(0)).move_all()
    line = edit(tuned.bundle, "tanh(", "sigmoid(")
    before = (tuned.bundle / "report.json").read_bytes()
    files = ["--bundle", tuned.bundle, "--weights", tuned.save(), "--out", tmp_path / "new/t.onnx"]
    with pytest.raises(SystemExit, match="1"):
        main(["update", str(tuned.model), *map(str, files)])
    assert "then run: unonnx update " in " ".join(capsys.readouterr().out.split())
    report = json.loads((tmp_path / "new/t.report.json").read_text())
    assert (report["verdict"], report["divergence"]["line"]) == ("mismatch", line)
    assert report["model_sha256"] == sha256_of(tmp_path / "new/t.onnx")
    assert report["update"]["original_sha256"] == sha256_of(tuned.model)
    assert (tuned.bundle / "report.json").read_bytes() == before


def test_a_burn_checkpoint_goes_back(tmp_path):
    require_program("cargo")
    onnx.save(build_network(0), model := tmp_path / "model.onnx")
    onnx.save(build_network(1), other := tmp_path / "other.onnx")
    unonnx.generate(model, tmp_path / "bundle", "burn")
    unonnx.generate(other, tmp_path / "trained", "burn")
    out = tmp_path / "tuned.onnx"
    report = unonnx.update(model, tmp_path / "bundle", out, tmp_path / "trained/model.bpk")
    assert report.verdict == "match", report.reason
    assert out.read_bytes() == other.read_bytes()


def test_only_an_earlier_update_is_replaced(tuning, tmp_path):
    tuned = tuning(build_network(0))
    out = tmp_path / "tuned.onnx"
    for _ in range(2):
        unonnx.update(tuned.model, tuned.bundle, out, validate=False)
    out.write_bytes(b"someone's work")
    with pytest.raises(UsageError, match="exists"):
        unonnx.update(tuned.model, tuned.bundle, out, validate=False)
    (tmp_path / "link.onnx").symlink_to(tuned.model)
    for original in (tuned.model, tmp_path / "link.onnx"):
        with pytest.raises(UsageError, match="made from"):
            unonnx.update(tuned.model, tuned.bundle, original, force=True)


def test_another_model_is_refused(tuning, tmp_path):
    tuned = tuning(build_network(0))
    onnx.save(build_network(1), tmp_path / "other.onnx")
    with pytest.raises(UsageError, match=r"wasn't made from other.onnx"):
        unonnx.update(tmp_path / "other.onnx", tuned.bundle, tmp_path / "new" / "tuned.onnx")
    assert not (tmp_path / "new").exists()


def test_a_damaged_checkpoint_names_its_fault(tuning, tmp_path):
    whole = tuning(build_network(0)).save().read_bytes()
    for content, message in [
        (b"", "neither"),
        (whole[:-1], "cut short"),
        (whole[:100], "cut short"),
        (whole.replace(b'"shape"', b'"shapE"'), "damaged"),
        (whole.replace(b"[8,8]", b"[8,9]"), "doesn't fit its shape"),
        (b"PK\x03\x04", "pickle"),
        (b"NRUB", "damaged"),
    ]:
        (tmp_path / "file").write_bytes(content)
        with pytest.raises(UsageError, match=message):
            read_checkpoint(tmp_path / "file")
