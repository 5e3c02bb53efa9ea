"""A model uploaded as a zip archive."""

import io
import zipfile

import pytest

from tests.service import models
from tests.service.test_job import show, submit
from unonnx.errors import ConversionError
from unonnx.worker.unzip import unzip


def zipped(files):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def encrypted():
    archive = bytearray(zipped({"m.onnx": b"model"}))
    archive[archive.index(b"PK\x01\x02") + 8] |= 1
    return bytes(archive)


def unpack(tmp_path, archive):
    (tmp_path / "upload").write_bytes(archive)
    model = unzip(tmp_path / "upload", tmp_path / "model", 10**6, lambda: False, 180)
    files = [path for path in model.parent.rglob("*") if path.is_file()]
    return model.name, {str(path.relative_to(model.parent)): path.read_bytes() for path in files}


def test_a_zip_from_a_mac_converts_with_its_external_data(http, store, run, tmp_path):
    model, data = models.save_with_external_data(tmp_path)
    files = {
        "My Model/": b"",
        "My Model/DENSE.ONNX": model.read_bytes(),
        "My Model/weights/w.bin": data.read_bytes(),
        "My Model/.DS_Store": b"\0",
        "My Model/Icon\r": b"",
        "__MACOSX/My Model/._DENSE.ONNX": b"\0",
    }
    id = submit(http, zipped(files))
    run(store, id)
    assert show(http, id)["status"] == "succeeded", show(http, id)
    weights = http.get(f"/v1/conversions/{id}/files/weights.safetensors").content
    assert models.WEIGHT.T.tobytes() in weights or models.WEIGHT.tobytes() in weights


def test_names_are_read_as_other_programs_write_them(tmp_path):
    archive = zipped({"top\\m.onnx": b"model", "top\\sub\\XXX.bin": b"data", "notes.txt": b""})
    # UTF-8 without the flag that announces it.
    archive = archive.replace(b"XXX", "層".encode())
    assert unpack(tmp_path, archive) == ("m.onnx", {"m.onnx": b"model", "sub/層.bin": b"data"})


def test_a_link_is_not_followed(tmp_path):
    link = zipfile.ZipInfo("w.bin")
    link.external_attr = 0o120777 << 16
    assert unpack(tmp_path, zipped({"m.onnx": b"", link: b"../upload"}))[1]["w.bin"] == b"../upload"


@pytest.mark.parametrize(
    ("archive", "cause"),
    [
        (zipped({}), "it is empty"),
        (zipped({"config.json": b""}), "no .onnx file: only 'config.json'"),
        (zipped({"a.onnx": b"", "b/b.onnx": b""}), "several models.*'a.onnx', 'b/b.onnx'"),
        (zipped({"net/data.pkl": b"", "net/data/0": b""}), "PyTorch checkpoint"),
        (zipped({"m.onnx": b"", "../w.bin": b""}), "'../w.bin' must name a file"),
        (zipped({"m.onnx": b"", "w": b"", "w/0": b""}), "more than one file"),
        (zipped({"m.onnx": bytes(10**6 + 1)}), "UNONNX_MAX_UNPACKED_BYTES"),
        (zipped({"m.onnx": b"model"})[:-30], "cut short"),
        (encrypted(), "password"),
    ],
    ids=lambda value: value if isinstance(value, str) else "zip",
)
def test_a_bad_archive_names_its_fault(tmp_path, archive, cause):
    with pytest.raises(ConversionError, match=cause):
        unpack(tmp_path, archive)
    assert {path.name for path in tmp_path.iterdir()} <= {"upload", "model"}
