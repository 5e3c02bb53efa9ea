"""The forms that a model comes in, through the library."""

import gzip
import io
import os
import shutil
import tarfile

import huggingface_hub
import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import unonnx
from tests.codegen.harness import model_of
from tests.pipeline.models import save_model
from unonnx import ConversionError, UsageError
from unonnx.pipeline.digests import sha256_of
from unonnx.sources.external_data import external_data_files
from unonnx.sources.folders import examples_beside
from unonnx.sources.opening import opened

WEIGHT = np.arange(600, dtype=np.float32).reshape(2, 300) / 600
X = np.array([[1, -2]], np.float32)
POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 2400\n"


@pytest.fixture
def folder(tmp_path):
    """As the model zoo ships one, but with external data."""
    folder = tmp_path / "net"
    (folder / "test_data_set_0").mkdir(parents=True)
    model = onnx.load(save_model(folder, "g (float[n, 2] x) => (float[n, 300] y) {y=MatMul(x,w)}"))
    model.graph.initializer.append(numpy_helper.from_array(WEIGHT, "w"))
    onnx.save(model, folder / "model.onnx", save_as_external_data=True, location="w.data")
    store(folder, input_0=X, output_0=X @ WEIGHT)
    return folder


def store(folder, **arrays):
    for name, array in arrays.items():
        onnx.save_tensor(numpy_helper.from_array(array), folder / f"test_data_set_0/{name}.pb")


def snapshot(folder):
    """The folder as the Hugging Face cache keeps it."""
    blobs, links = folder.parent / "cache/blobs", folder.parent / "cache/snapshots/c0ffee/onnx"
    blobs.mkdir(parents=True)
    links.mkdir(parents=True)
    for name in ("model.onnx", "w.data"):
        digest = sha256_of(folder / name)
        shutil.copy(folder / name, blobs / digest)
        (links / name).symlink_to(f"../../../blobs/{digest}")
    return links / "model.onnx"


def gzipped(folder):
    (folder / "model.onnx.gz").write_bytes(gzip.compress((folder / "model.onnx").read_bytes()))
    return folder / "model.onnx.gz"


def archived(folder, format):
    return shutil.make_archive(folder.parent / "packed", format, folder.parent, folder.name)


def tar_of(folder, *entries):
    with tarfile.open(folder / "m.tar.gz", "w:gz") as archive:
        for name, content in entries:
            entry = tarfile.TarInfo(name)
            if isinstance(content, str):
                entry.type, entry.linkname, content = tarfile.SYMTYPE, content, b""
            entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content))
    return folder / "m.tar.gz"


FORMS = {
    "folder": (lambda folder: folder.parent, 1),
    "zip": (lambda folder: archived(folder, "zip"), 1),
    "tar": (lambda folder: archived(folder, "tar"), 1),
    "tar.gz": (lambda folder: archived(folder, "gztar"), 1),
    "tar.xz": (lambda folder: archived(folder, "xztar"), 1),
    "onnx.gz": (gzipped, 0),
    "snapshot": (snapshot, 0),
    "snapshot's folder": (lambda folder: snapshot(folder).parents[3], 0),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_opens_as_plain_files(folder, form):
    make, examples = FORMS[form]
    with opened(make(folder)) as source:
        assert source.model.name == "model.onnx"
        assert source.model.read_bytes() == (folder / "model.onnx").read_bytes()
        assert np.array_equal(
            numpy_helper.to_array(onnx.load(source.model).graph.initializer[0]), WEIGHT
        )
        assert len(source.examples) == examples


def test_an_archive_is_proved_on_its_examples_too(folder, tmp_path):
    report = unonnx.convert(archived(folder, "gztar"), tmp_path / "out", "PyTorch")
    assert (report.verdict, report.target) == ("match", "pytorch")
    assert report.model_sha256 == sha256_of(folder / "model.onnx")
    [example] = [run for run in report.input_sets if run.name == "test_data_set_0"]
    assert [(output.name, output.verdict) for output in example.stored] == [("y", "match")]
    assert report.input_sets[0].name == "generated 1"


@pytest.mark.parametrize(
    ("arrays", "verdict", "said"),
    [
        ({"output_0": X @ WEIGHT + 1}, "inconclusive", "not with the outputs stored in"),
        ({"input_0": X.T}, "match", "test_data_set_0 can't be used: 'x' has the shape [2, 1]"),
        ({"output_1": X}, "match", "the model has no output for output_1.pb"),
    ],
)
def test_an_example_that_does_not_fit_is_reported(check, folder, tmp_path, arrays, verdict, said):
    store(folder, **arrays)
    model = folder / "model.onnx"
    unonnx.generate(model, tmp_path / "out")
    report = check(model, tmp_path / "out", examples=examples_beside(model))
    assert report.verdict == verdict
    assert said in " ".join([report.reason, *report.notes])


def test_several_models_are_listed(folder):
    (folder / "int8").mkdir()
    (folder / "int8/model.onnx").touch()
    for given in (folder, archived(folder, "gztar")):
        with pytest.raises(ConversionError, match=r"several.*int8/model.onnx', '.*model.onnx'"):
            unonnx.generate(given, folder.parent / "out")


@pytest.mark.parametrize("target", ["secret", "elsewhere/blobs/secret"])
def test_a_snapshot_reads_nothing_outside_its_store(folder, tmp_path, target):
    model = snapshot(folder)
    (tmp_path / target).parent.mkdir(parents=True, exist_ok=True)
    shutil.copy(folder / "w.data", tmp_path / target)
    (model.parent / "w.data").unlink()
    (model.parent / "w.data").symlink_to(tmp_path / target)
    with pytest.raises(ConversionError, match="outside the model's folder"):
        unonnx.generate(model, tmp_path / "out")


@pytest.mark.parametrize("padding", [0, 5000])
def test_a_pointer_in_the_place_of_data_is_recognised(folder, tmp_path, padding):
    (folder / "w.data").write_bytes(POINTER + bytes(padding))
    with pytest.raises(ConversionError, match=r"'w.data' is a Git LFS pointer"):
        unonnx.generate(folder, tmp_path / "out")
    with pytest.raises(ConversionError, match=r"'w.data' is a Git LFS pointer"):
        external_data_files(folder / "model.onnx")


def test_a_link_in_a_tar_is_not_followed(folder, tmp_path):
    entries = [("m.onnx", (folder / "model.onnx").read_bytes()), ("w.data", str(folder / "w.data"))]
    with pytest.raises(ConversionError, match=r"'w.data' is missing"):
        unonnx.generate(tar_of(tmp_path, *entries), tmp_path / "out")


@pytest.mark.parametrize(
    ("entries", "cause"),
    [
        ([("m.onnx", b""), ("../w", b"")], "'../w' must name a file"),
        ([("m.onnx", b""), ("/w", b"")], "'/w' must name a file"),
        ([("m.onnx", b""), ("./m.onnx", b"")], "more than one file"),
        ([("m.onnx", bytes(10**6 + 1))], "UNONNX_MAX_UNPACKED_BYTES of 1000000"),
        ([("README", b"")], "no .onnx file: only 'README'"),
    ],
)
def test_a_bad_tar_names_its_fault(tmp_path, monkeypatch, entries, cause):
    monkeypatch.setenv("UNONNX_MAX_UNPACKED_BYTES", "1MB")
    with pytest.raises(ConversionError, match=cause):
        unonnx.generate(tar_of(tmp_path, *entries), tmp_path / "out")


def test_a_compressed_file_is_held_to_the_limit(tmp_path, monkeypatch):
    monkeypatch.setenv("UNONNX_MAX_UNPACKED_BYTES", "1MB")
    (tmp_path / "m.onnx.gz").write_bytes(gzip.compress(bytes(10**6 + 1)))
    with pytest.raises(ConversionError, match="UNONNX_MAX_UNPACKED_BYTES"):
        unonnx.generate(tmp_path / "m.onnx.gz", tmp_path / "out")


def test_a_changed_weight_in_a_tar_fails_its_checksum(folder, tmp_path):
    with open(archived(folder, "tar"), "rb") as tar:
        stored = gzip.compress(tar.read(), compresslevel=0)
    weights = WEIGHT.tobytes()[400:408]
    (tmp_path / "m.tgz").write_bytes(stored.replace(weights, bytes(8)))
    with pytest.raises(ConversionError, match="damaged: CRC"):
        unonnx.generate(tmp_path / "m.tgz", tmp_path / "out")


@pytest.mark.parametrize("address", ["hf://org/repo/onnx/model.onnx", "hf://org/repo"])
def test_the_hub_gives_a_model_and_its_data_from_one_commit(folder, tmp_path, monkeypatch, address):
    root, asked = snapshot(folder).parents[1], []

    def download(repo, name, repo_type, revision):
        asked.append((repo, name, revision))
        return os.fspath(root / name)

    files = ["README.md", "onnx/model.onnx", "onnx/w.data"]
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    monkeypatch.setattr(huggingface_hub, "list_repo_files", lambda *_, **__: files)
    assert unonnx.generate(address, tmp_path / "out").parameter_count == WEIGHT.size
    assert asked == [("org/repo", "onnx/model.onnx", None), ("org/repo", "onnx/w.data", "c0ffee")]


@pytest.mark.parametrize(
    ("address", "parts"),
    [
        ("hf://org/repo@v1.0/a/m.onnx", ("org/repo", "a/m.onnx", None, "v1.0")),
        ("hf://org/repo@a%2Fb/m@2.onnx", ("org/repo", "m@2.onnx", None, "a/b")),
        ("hf://datasets/org/repo@refs/pr/3/m.onnx", ("org/repo", "m.onnx", "dataset", "refs/pr/3")),
        ("hf://spaces/org/repo/m.onnx", ("org/repo", "m.onnx", "space", None)),
    ],
)
def test_an_address_names_a_kind_of_repository_and_a_revision(monkeypatch, address, parts):
    def download(repo, name, repo_type, revision):
        raise LookupError((repo, name, repo_type, revision))

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    with pytest.raises(UsageError) as failure:
        unonnx.generate(address, "out")
    assert str(parts) in str(failure.value)


def test_a_malformed_address_is_wrong_usage(tmp_path):
    with pytest.raises(UsageError, match="Can't fetch hf://"):
        unonnx.generate("hf://", tmp_path / "out")


def saved_by_onnxruntime(folder, name):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(folder / name)
    onnxruntime.InferenceSession(onnx.load(folder / "model.onnx").SerializeToString(), options)
    return folder / name


def test_an_ort_file_is_converted_and_proved(folder, tmp_path):
    model = saved_by_onnxruntime(folder, "model.ort")
    report = unonnx.convert(model, tmp_path / "out")
    assert (report.verdict, report.model_sha256) == ("match", sha256_of(model))
    model.write_bytes(model.read_bytes()[:200])
    with pytest.raises(ConversionError, match=r"can't load this .ort file"):
        unonnx.generate(model, tmp_path / "other")


def test_a_file_for_one_processor_says_how_to_save_a_portable_one(tmp_path):
    graph = (
        "g (float[1, 8, 2, 2] x) => (float[1, 8, 2, 2] y) {y=com.microsoft.nchwc.ReorderInput(x)}"
    )
    with pytest.raises(ConversionError, match="ORT_ENABLE_EXTENDED"):
        unonnx.generate(save_model(tmp_path, graph), tmp_path / "out")


def test_a_file_of_functions_that_nothing_calls_is_named(tmp_path):
    model = save_model(tmp_path, "g (float[2] x) => (float[2] y) { y = acme.Twice(x) }")
    header = '\ufeff<domain: "acme", opset_import: ["": 21]>\r\n'
    (tmp_path / "a.onnxtext").write_text(header + "Twice (x) => (y) { y = Add(x, x) }", "utf-8")
    (tmp_path / "b.ONNXTXT").write_text(header + "Other (x) => (y) { y = Neg(x) }", "utf-8")
    files = [tmp_path / "a.onnxtext", tmp_path / "b.ONNXTXT"]
    report = unonnx.generate(model, tmp_path / "out", functions=files)
    assert report.unused_files == ["b.ONNXTXT"]
    assert "Nothing used 'b.ONNXTXT'." in report.notes


@pytest.mark.parametrize(("opset", "reference"), [(17, "onnxruntime"), (6, "onnx.reference")])
def test_external_data_with_hard_links_is_followed_layer_by_layer(opset, reference, tmp_path):
    text = "(float[4,8] x) => (float[4,8] y) { a = Add(x, w)  y = Tanh(a) }"
    model = model_of(text, opset=opset, weights={"w": (4, 8)})
    external = {"save_as_external_data": True, "location": "w.data", "size_threshold": 0}
    onnx.save(model, tmp_path / "model.onnx", **external)
    (tmp_path / "cached").hardlink_to(tmp_path / "w.data")
    report = unonnx.convert(tmp_path / "model.onnx", tmp_path / "out", layers=True)
    assert (report.verdict, report.reference) == ("match", reference), report.reason
    assert report.input_sets[0].layers


@pytest.mark.parametrize("opset", [17, 6])
@pytest.mark.parametrize("is_link", [False, True])
def test_validation_reads_no_data_outside_the_models_folder(opset, is_link, tmp_path):
    text = "(float[4,8] x) => (float[4,8] y) { y = Add(x, w) }"
    model, file = model_of(text, opset=opset, weights={"w": (4, 8)}), tmp_path / "in" / "m.onnx"
    file.parent.mkdir()
    onnx.save(model, file, save_as_external_data=True, location="w.data", size_threshold=0)
    unonnx.generate(file, tmp_path / "out")
    (file.parent / "w.data").rename(tmp_path / "w.data")
    if is_link:
        (file.parent / "w.data").symlink_to(tmp_path / "w.data")
    else:
        model.graph.initializer[0].external_data[0].value = "../w.data"
        file.write_bytes(model.SerializeToString())
    report = unonnx.validate(file, tmp_path / "out")
    assert report.verdict == "not_run"
    assert "outside the model's folder" in report.reason
