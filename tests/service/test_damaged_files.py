"""Whatever is done to a model, a zip or an inputs file, it is refused or it converts."""

import gzip
import io
import tarfile
import tempfile
import unicodedata
import zipfile
from contextlib import suppress
from pathlib import Path

import numpy as np
import onnx
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from safetensors.numpy import save

from tests.service import models
from tests.service.test_archives import encrypted, zipped
from tests.service.test_job import show, submit
from tests.service.test_routes import field
from tests.service.test_text import patiently
from unonnx.codegen import generate
from unonnx.errors import ConversionError, UsageError
from unonnx.options import Options
from unonnx.sources.archives import unpack
from unonnx.sources.external_data import external_data_files
from unonnx.sources.packings import is_packed
from unonnx.validation.signature import read_signature
from unonnx.validation.tensor_files import read_file
from unonnx.validation.user_inputs import read_inputs

DENSE = models.dense().SerializeToString()
HARD_CASES = Path(__file__).parents[1] / "codegen" / "hard_cases"
X = np.arange(8, dtype=np.float32).reshape(2, 4)
VALIDATED = field("target", "pytorch")


@st.composite
def damaged(draw, originals):
    data = bytearray(draw(st.sampled_from(originals)))
    random = draw(st.randoms(use_true_random=True))
    for _ in range(random.choice([1, 1, 2, 4])):
        start = random.randrange(len(data) or 1)
        # Overwritten, inserted, removed, or cut off.
        removed, added = random.choice([*[(1, 1)] * 5, (4, 4), (0, 2), (3, 0), (len(data), 0)])
        data[start : start + removed] = random.randbytes(added)
    return bytes(data)


def packed(files, compression):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", compression) as archive:
        for name, content in files.items():
            archive.writestr(zipfile.ZipInfo(name), content, compression)
    return buffer.getvalue()


def npy(array):
    np.save(buffer := io.BytesIO(), array)
    return buffer.getvalue()


def stored_at(location):
    """A model whose weight is in the file of this name, which need not be UTF-8."""
    model = models.dense()
    (weight,) = model.graph.initializer
    weight.ClearField("raw_data")
    weight.data_location = onnx.TensorProto.EXTERNAL
    location = location.encode() if isinstance(location, str) else location
    weight.external_data.add(key="location", value="?" * len(location))
    return model.SerializeToString().replace(b"?" * len(location), location)


METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA)
MODELS = [DENSE, stored_at("w.bin"), *(p.read_bytes() for p in sorted(HARD_CASES.glob("*/*.onnx")))]


def tarred(model):
    buffer, entry = io.BytesIO(), tarfile.TarInfo("m.onnx")
    entry.size = len(model)
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        archive.addfile(entry, io.BytesIO(model))
    return buffer.getvalue()


ZIPS = [packed({"a/m.onnx": DENSE, "a/層.bin": b"data"}, method) for method in METHODS]
INPUTS = [save({"x": X}), *(packed({"x.npy": npy(X)}, method) for method in METHODS)]
often = settings(patiently, max_examples=300)


@often
@given(damaged([model for model in MODELS if len(model) < 2000]))
def test_a_damaged_model(content):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "m.onnx").write_bytes(content)
        (folder / "w.bin").write_bytes(models.WEIGHT.tobytes())
        (folder / "out").mkdir()
        with suppress(ConversionError):
            external_data_files(folder / "m.onnx")
        try:
            generate(folder / "m.onnx", folder / "out", "pytorch", Options())
        except ConversionError as refusal:
            assert str(refusal).encode() and name not in str(refusal)
        else:
            compile((folder / "out" / "model.py").read_text(), "model.py", "exec")


@often
@given(damaged([*ZIPS, gzip.compress(DENSE), gzip.compress(tarred(DENSE))]))
def test_a_damaged_archive(content):
    with tempfile.TemporaryDirectory() as name:
        archive, folder = Path(name, "upload"), Path(name, "model")
        archive.write_bytes(content)
        assume(is_packed(archive))
        try:
            model = unpack(archive, folder, 10**6)
        except ConversionError as refusal:
            assert str(refusal).encode() and name not in str(refusal)
        else:
            assert model.read_bytes() == DENSE


@pytest.fixture(scope="module")
def signature(tmp_path_factory):
    (path := tmp_path_factory.mktemp("model") / "m.onnx").write_bytes(DENSE)
    return read_signature(path)


@often
@given(damaged(INPUTS) | damaged([npy(X)]).map(lambda array: zipped({"x.npy": array})))
def test_a_damaged_inputs_file(signature, content):
    with tempfile.TemporaryDirectory() as name:
        (path := Path(name, "mine.npz")).write_bytes(content)
        try:
            x = next(read_inputs([path], signature))[1]["x"]
        except UsageError as refusal:
            assert b"mine.npz" in str(refusal).encode() and name not in str(refusal)
        else:
            assert (x.dtype, x.shape[1:]) == (np.float32, (4,))


@pytest.mark.parametrize("array", [X, X.T, X.astype(">f8"), X[:0], X[0, 0], X > 2], ids=str)
def test_an_npz_is_read_as_numpy_reads_it(array, tmp_path):
    np.savez_compressed(tmp_path / "a.npz", **{"a/b.0": array})
    [(name, read)] = read_file(tmp_path / "a.npz").items()
    assert name == "a/b.0"
    np.testing.assert_array_equal(read, array, strict=True)


def wrong_offset():
    archive = bytearray(zipped({"m.onnx": DENSE}))
    archive[-6:-2] = (10**6).to_bytes(4, "little")
    return bytes(archive)


def inputs(content):
    return ("inputs", ("mine.npz", content))


CLAIMS_A_TERABYTE = npy(X).replace(b"(2, 4), }" + b" " * 11, b"(100000000000, 4), }")


@pytest.mark.parametrize(
    ("model", "more", "kind", "cause"),
    [
        (ZIPS[2].replace(b"1AY&SY", b"1AY&SX"), VALIDATED, "model-refused", "damaged"),
        (wrong_offset(), VALIDATED, "model-refused", "damaged"),
        (stored_at("w" * 300), VALIDATED, "model-refused", "too long"),
        (DENSE, inputs(encrypted()), "invalid-inputs", "encrypted"),
        (
            DENSE,
            inputs(zipped({"x.npy": npy(X).replace(b"), }", b"    ")})),
            "invalid-inputs",
            "damaged",
        ),
        (DENSE, inputs(zipped({"x.npy": CLAIMS_A_TERABYTE})), "invalid-inputs", "damaged"),
    ],
    ids=["bzip2", "offset", "location", "password", "header", "size"],
)
def test_a_damaged_file_is_refused_at_the_first_attempt(http, store, run, model, more, kind, cause):
    run(store, id := submit(http, model, more))
    error = show(http, id)["error"]
    assert error["type"] == f"urn:unonnx:{kind}" and cause in error["detail"]
    assert "unonnx-job" not in error["detail"]


def test_what_a_library_says_of_a_model_names_no_folder_of_the_worker(http, store, run):
    model = onnx.load(HARD_CASES / "scan_reverse_negative_axis" / "model.onnx")
    model.ir_version = 99
    run(store, id := submit(http, model.SerializeToString(), VALIDATED))
    report = http.get(f"/v1/conversions/{id}/report").json()
    assert "from m.onnx failed" in report["reason"] == show(http, id)["reason"]
    assert "unonnx-job" not in str(report)


def with_data(location, name):
    """A zip in which the weight's file has this name, with no flag to say what its bytes are."""
    name = name.encode() if isinstance(name, str) else name
    files = {"m.onnx": stored_at(location), "?" * len(name): models.WEIGHT.tobytes()}
    return zipped(files).replace(b"?" * len(name), name)


def in_latin_1():
    """Names of every kind, and two that would be the same if both were simply decoded."""
    model = onnx.parser.parse_model("""
        <ir_version: 9, opset_import: ["": 17]>
        g (float[AXIS, 4] INPUT) => (float[AXIS, 4] OUTPUT) {
            [NODE] ONE = Relu(INPUT)  OTHR = Neg(INPUT)  OUTPUT = Sub(ONE, OTHR)
        }
    """)
    model.doc_string = model.metadata_props.add(key="k").value = "NODE"
    names = {b"AXIS": b"l\xe4ng", b"INPUT": b"entr\xe9", b"OUTPUT": b"gr\xf6\xdfer"}
    names |= {b"NODE": b"\xb2\xe2\xca\xd4", b"ONE": b"\xe9ab", b"OTHR": "éab".encode()}
    content = model.SerializeToString()
    for plain, written in names.items():
        content = content.replace(plain, written)
    return content


UNUSUAL = {
    "accents from a Mac": with_data("modèle.data", unicodedata.normalize("NFD", "modèle.data")),
    "backslashes": with_data(".\\w\\0.bin", "w\\0.bin"),
    "other capitals": with_data("W/Weights.bin", "w/weights.BIN"),
    "a code page in the zip": with_data("权重.bin", "权重.bin".encode("gbk")),
    "a code page in both": with_data("权重.bin".encode("gbk"), "权重.bin".encode("gbk")),
    "Latin-1": in_latin_1(),
}


@pytest.mark.parametrize("name", UNUSUAL)
def test_a_file_from_another_system_is_proved(http, store, run, name):
    run(store, id := submit(http, UNUSUAL[name], VALIDATED))
    assert show(http, id)["verdict"] == "match", show(http, id)
    if name == "Latin-1":
        report = http.get(f"/v1/conversions/{id}/report").json()
        assert report["model_sha256"] == store.jobs.get(id).uploads[0].sha256
        assert "neg" in report["operators_after"] or "Neg" in report["operators_after"]


def test_the_client_finds_such_files_too_but_guesses_at_none(tmp_path):
    (tmp_path / "m.onnx").write_bytes(stored_at("W\\0.bin"))
    (tmp_path / "w").mkdir()
    (tmp_path / "w" / "0.BIN").touch()
    assert list(external_data_files(tmp_path / "m.onnx")) == ["w/0.BIN"]
    (tmp_path / "w" / "0.Bin").touch()
    if len(list((tmp_path / "w").iterdir())) == 2:
        with pytest.raises(ConversionError, match="missing"):
            external_data_files(tmp_path / "m.onnx")
