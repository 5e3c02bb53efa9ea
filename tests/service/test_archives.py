"""A model uploaded as a zip archive."""

import io
import shutil
import zipfile
from pathlib import Path

import numpy as np
import onnx
import pytest

from tests.service import models
from tests.service.test_job import show, submit
from unonnx.errors import ConversionError
from unonnx.worker.unpacking import unpack_upload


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
    model = unpack_upload(tmp_path / "upload", tmp_path / "model", 10**6, lambda: False, 180)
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


def test_a_tar_brings_its_examples_and_a_stray_upload_is_named(http, store, run, tmp_path):
    (folder := tmp_path / "net" / "test_data_set_0").mkdir(parents=True)
    models.save_with_external_data(folder.parent)
    x = np.ones((1, len(models.WEIGHT)), np.float32)
    onnx.save_tensor(onnx.numpy_helper.from_array(x), folder / "input_0.pb")
    archive = Path(shutil.make_archive(tmp_path / "net", "gztar", tmp_path, "net"))
    files = [("model", (archive.name, archive.read_bytes())), ("data", ("stray.bin", b"0"))]
    id = http.post("/v1/conversions", files=files).json()["id"]
    run(store, id)
    report = http.get(f"/v1/conversions/{id}/report").json()
    assert (report["verdict"], report["unused_files"]) == ("match", ["stray.bin"])
    assert "test_data_set_0" in [each["name"] for each in report["input_sets"]]
