import pytest

from unonnx import UsageError
from unonnx.pipeline.staging import staged


def publish(out, force=False):
    with staged(out, force=force) as bundle:
        (bundle / "src").mkdir()
        (bundle / "src" / "lib.rs").write_text("new")
        (bundle / "README.md").write_text("new")


def contents(folder):
    return {str(p.relative_to(folder)): p.read_text() for p in folder.rglob("*") if p.is_file()}


@pytest.mark.parametrize("name", [".", "new/nested"])
def test_an_empty_or_missing_folder_gets_the_bundle(tmp_path, name):
    publish(tmp_path / name)
    assert contents(tmp_path / name) == {"README.md": "new", "src/lib.rs": "new"}
    assert not list(tmp_path.rglob(".*"))


def test_a_failure_leaves_nothing(tmp_path):
    with pytest.raises(KeyboardInterrupt), staged(tmp_path / "a" / "b", force=False) as bundle:
        (bundle / "model.py").touch()
        raise KeyboardInterrupt
    assert list(tmp_path.iterdir()) == []


def test_only_force_overwrites_and_only_the_bundles_files(tmp_path):
    (tmp_path / "src").mkdir()
    for name in ("README.md", "src/mine.rs"):
        (tmp_path / name).write_text("old")
    with pytest.raises(UsageError, match="--force"):
        publish(tmp_path)
    assert contents(tmp_path) == {"README.md": "old", "src/mine.rs": "old"}
    publish(tmp_path, force=True)
    assert contents(tmp_path) == {"README.md": "new", "src/lib.rs": "new", "src/mine.rs": "old"}


def test_a_file_where_a_folder_belongs_stops_everything(tmp_path):
    (tmp_path / "src").write_text("old")
    for out in (tmp_path, tmp_path / "src", tmp_path / "src" / "below"):
        with pytest.raises(UsageError, match="src"):
            publish(out, force=True)
    assert contents(tmp_path) == {"src": "old"}


def test_a_file_that_appears_meanwhile_is_kept(tmp_path):
    with pytest.raises(UsageError, match="in the way"), staged(tmp_path, force=False) as bundle:
        (bundle / "model.py").write_text("new")
        (tmp_path / "model.py").write_text("mine")
    assert contents(tmp_path) == {"model.py": "mine"}
