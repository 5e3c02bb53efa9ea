"""Converting into a folder that holds an earlier bundle."""

import json

import pytest

from tests.pipeline.test_staging import contents
from unonnx import UsageError
from unonnx.pipeline.digests import bundle_digests, sha256_of
from unonnx.pipeline.staging import staged

CRATE = {"README.md": "crate", "src/lib.rs": "rust"}
MODULE = {"README.md": "module", "model.py": "python"}


def publish(out, files, force=False, meanwhile=lambda: None):
    with staged(out, force=force) as bundle:
        for name, text in files.items():
            (bundle / name).parent.mkdir(exist_ok=True)
            (bundle / name).write_text(text)
        (bundle / "report.json").write_text(json.dumps({"files": bundle_digests(bundle, {})}))
        meanwhile()


def test_an_unedited_bundle_is_replaced_and_other_files_stay(tmp_path):
    publish(tmp_path, CRATE)
    (tmp_path / "notes.txt").write_text("mine")
    publish(tmp_path, CRATE | {"src/lib.rs": "newer"})
    assert (tmp_path / "src/lib.rs").read_text() == "newer"
    (tmp_path / "README.md").unlink()
    publish(tmp_path, MODULE)
    assert {path.name for path in tmp_path.iterdir()} == {*MODULE, "notes.txt", "report.json"}


def test_edits_are_kept_even_if_made_during_the_conversion(tmp_path):
    publish(tmp_path, CRATE)
    source = tmp_path / "src/lib.rs"
    with pytest.raises(UsageError, match=r"edits in src/lib\.rs"):
        publish(tmp_path, MODULE, meanwhile=lambda: source.write_text("edited"))
    assert contents(tmp_path).items() > (CRATE | {"src/lib.rs": "edited"}).items()
    publish(tmp_path, MODULE, force=True)
    assert contents(tmp_path).items() > (MODULE | {"src/lib.rs": "edited"}).items()


def test_a_file_that_the_earlier_bundle_lacked_is_not_overwritten(tmp_path):
    publish(tmp_path, CRATE)
    (tmp_path / "model.py").write_text("mine")
    with pytest.raises(UsageError, match="in the way"):
        publish(tmp_path, MODULE)
    assert contents(tmp_path).items() > (CRATE | {"model.py": "mine"}).items()


@pytest.mark.parametrize("name", ["../outside", "{}/outside", "link/outside"])
def test_a_report_cannot_have_a_file_outside_the_folder_removed(tmp_path, name):
    outside, out = tmp_path / "outside", tmp_path / "out"
    outside.write_text("mine")
    out.mkdir()
    (out / "link").symlink_to(tmp_path)
    listed = {name.format(tmp_path): sha256_of(outside)}
    (out / "report.json").write_text(json.dumps({"files": listed}))
    publish(out, MODULE, force=True)
    assert outside.read_text() == "mine"
