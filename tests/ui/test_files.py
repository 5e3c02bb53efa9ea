"""The form sends the files that belong together, and no others."""

import gzip
import hashlib
import os
import pickle
import zipfile

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from playwright.sync_api import expect
from safetensors.numpy import save_file

from tests.service import models
from tests.ui.actions import ONE_PROCESS, button, choose, drop, link, shown_conversion

pytestmark = ONE_PROCESS

X = np.ones((2, 4), np.float32)


def export(folder, scale=1, location="model.onnx_data"):
    """Models of any scale have the same file, and differ only in their data."""
    (folder / location).parent.mkdir(parents=True, exist_ok=True)
    model = models.dense()
    model.graph.initializer[0].CopyFrom(numpy_helper.from_array(scale * models.WEIGHT, "w"))
    external = {"save_as_external_data": True, "location": location, "size_threshold": 0}
    onnx.save(model, folder / "model.onnx", **external)
    return folder


def digest(path):
    return hashlib.sha256(path.read_bytes()).hexdigest()


def rows(page):
    return page.get_by_role("list", name="Chosen files").get_by_role("listitem")


def refusal(page):
    button(page, "Convert").click()
    return page.get_by_role("alert")


@pytest.fixture
def send(page, idle):
    """Opens the form. Calling it converts, and gives the role and hash of each file by its name."""
    page.goto(idle.url)

    def send():
        button(page, "Convert").click()
        uploads = shown_conversion(page, idle)["uploads"]
        return {file["name"]: (file["role"], file["sha256"]) for file in uploads}

    return send


def roles(sent):
    return {name: role for name, (role, _) in sent.items()}


def test_each_model_of_a_folder_has_its_own_data_and_inputs(page, send, tmp_path):
    for scale, name in enumerate(("fp16", "fp32"), 1):
        np.savez(export(tmp_path / "net" / name, scale) / f"{name}.npz", x=X)
    expect(refusal(page)).to_contain_text("Choose a model first")
    drop(page, tmp_path / "net")
    expect(page.get_by_role("radio", name="Convert net/")).to_have_count(2)
    expect(refusal(page)).to_contain_text("Choose which")
    for chosen in ("fp32", "fp16"):
        page.get_by_label(f"Convert net/{chosen}/model.onnx").check()
        sent = send()
        assert sent.keys() == {"model.onnx", "model.onnx_data", f"{chosen}.npz"}
        assert sent["model.onnx_data"][1] == digest(tmp_path / "net" / chosen / "model.onnx_data")
        page.go_back()

    button(page, "Remove net/fp16/model.onnx").click()
    expect(page.get_by_text("net/fp16/model.onnx_data")).to_have_count(0)
    assert send()["model.onnx_data"][1] == digest(tmp_path / "net/fp32/model.onnx_data")


def test_a_new_model_never_gets_the_data_of_the_one_before(page, send, tmp_path):
    a, b = export(tmp_path / "a", 1), export(tmp_path / "b", 2)
    drop(page, *a.iterdir())
    expect(rows(page)).to_have_count(2)
    drop(page, b / "model.onnx_data")
    expect(page.get_by_role("list", name="Files that aren't used")).to_be_visible()
    assert send()["model.onnx_data"] == ("data", digest(a / "model.onnx_data"))

    page.go_back()
    drop(page, b / "model.onnx")
    expect(rows(page).last).to_contain_text("The model needs this file")
    expect(refusal(page)).to_contain_text("model.onnx keeps weights in model.onnx_data")
    choose(page, b / "model.onnx_data")
    assert send()["model.onnx_data"] == ("data", digest(b / "model.onnx_data"))

    page.go_back()
    choose(page, a / "model.onnx")
    expect(refusal(page)).to_contain_text("keeps weights in")
    button(page, "Clear").click()
    expect(rows(page)).to_have_count(0)


def test_missing_data_is_not_taken_from_another_folder(page, send, tmp_path):
    (export(tmp_path / "net" / "fp16") / "model.onnx_data").rename(tmp_path / "renamed.bin")
    (export(tmp_path / "net" / "fp32", 2) / "model.onnx").unlink()
    drop(page, tmp_path / "net")
    expect(rows(page).last).to_contain_text("The model needs this file")
    page.get_by_label("Choose model.onnx_data").set_input_files(tmp_path / "renamed.bin")
    assert send()["model.onnx_data"] == ("data", digest(tmp_path / "renamed.bin"))


def test_data_may_come_first_and_be_spelled_as_another_system_does(page, send, tmp_path):
    folder = export(tmp_path, location="weights/w.bin")
    model = onnx.load(folder / "model.onnx", load_external_data=False)
    model.graph.initializer[0].external_data[0].value = ".\\Weights\\W.bin"
    (folder / "model.onnx.gz").write_bytes(gzip.compress(model.SerializeToString()))
    choose(page, folder / "weights" / "w.bin")
    choose(page, folder / "model.onnx.gz")
    assert roles(send()) == {"model.onnx.gz": "model", "Weights/W.bin": "data"}


def test_roles_come_from_content_and_from_the_model(page, send, tmp_path):
    folder = export(tmp_path / "net", location="weights/w.safetensors")
    (folder / "model.onnx").rename(folder / "graph.pb")
    save_file({"w": models.WEIGHT}, folder / "model.safetensors")
    save_file({"x": X}, folder / "batch.safetensors")
    np.save(folder / "x.npy", X)
    np.save(folder / "mean.npy", X)
    np.savez(folder / "weights.npz", w=X)
    with zipfile.ZipFile(folder / "model.pt", "w") as checkpoint:
        checkpoint.writestr("model/data.pkl", pickle.dumps({}))
    (folder / "config.json").write_text("{}")
    (folder / "empty").touch()
    (folder / "test_data_set_0").mkdir()
    onnx.save_tensor(numpy_helper.from_array(X), folder / "test_data_set_0" / "input_0.pb")
    page.get_by_label("A folder").set_input_files(folder)
    unused = page.get_by_role("list", name="Files that aren't used").get_by_role("listitem")
    expect(unused).to_have_count(6)
    expect(unused.filter(has_text="model.pt")).to_contain_text("A PyTorch checkpoint")
    page.get_by_label("Role of net/mean.npy").select_option("Inputs")
    assert roles(send()) == {
        "graph.pb": "model",
        "weights/w.safetensors": "data",
        "test_data_set_0/input_0.pb": "data",
        **dict.fromkeys(["batch.safetensors", "x.npy", "mean.npy"], "inputs"),
    }


def test_a_file_of_functions_joins_the_model(page, send, tmp_path):
    def function(name):
        relu, opsets = helper.make_node("Relu", ["x"], ["y"]), [helper.make_opsetid("", 17)]
        return helper.make_function("com.example", name, ["x"], ["y"], [relu], opsets)

    onnx.save(models.unsupported(), tmp_path / "model.onnx")
    library = models.dense()
    library.functions.append(function("Frobnicate"))
    onnx.save(library, tmp_path / "library.onnx")
    for name in ("Twiddle", "Uncalled"):
        (tmp_path / f"{name}.onnx").write_bytes(function(name).SerializeToString())
    for name in ("model", "library", "Twiddle", "Uncalled"):
        choose(page, tmp_path / f"{name}.onnx")
    functions = dict.fromkeys(["library.onnx", "Twiddle.onnx"], "functions")
    assert roles(send()) == {"model.onnx": "model", **functions}


def test_a_file_that_changed_on_the_disk_is_named(page, send, tmp_path):
    drop(page, export(tmp_path / "net"))
    expect(rows(page)).to_have_count(2)
    data = tmp_path / "net" / "model.onnx_data"
    data.write_bytes(bytes(48))
    os.utime(data, (1e9, 1e9))
    expect(refusal(page)).to_contain_text("net/model.onnx_data has changed on the disk")
    choose(page, data)
    assert send()["model.onnx_data"] == ("data", digest(data))


def test_running_again_replaces_or_drops_the_stored_inputs(page, send, tmp_path):
    for name in ("old", "new"):
        np.savez(tmp_path / f"{name}.npz", x=X)
    choose(page, *export(tmp_path / "net").iterdir(), tmp_path / "old.npz")
    kept = {name: sent for name, sent in send().items() if name != "old.npz"}
    link(page, "Run again").click()
    choose(page, tmp_path / "new.npz")
    assert send() == kept | {"new.npz": ("inputs", digest(tmp_path / "new.npz"))}
    link(page, "Run again").click()
    button(page, "Remove new.npz").click()
    assert send() == kept

    link(page, "Run again").click()
    choose(page, export(tmp_path / "other", 2) / "model.onnx")
    expect(refusal(page)).to_contain_text("keeps weights in")
