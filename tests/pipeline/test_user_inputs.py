import zipfile

import ml_dtypes
import numpy as np
import onnx
import pytest

from tests.pipeline.models import save_model
from unonnx import UsageError
from unonnx.validation.input_sets import given_sets
from unonnx.validation.signature import read_signature
from unonnx.validation.tensor_files import read_file
from unonnx.validation.tensors import write_safetensors
from unonnx.validation.user_inputs import read_inputs

LOOKUP = "g (float[n, 2] x, int32 row) => (float[2] y) { y = Gather(x, row) }"
X, ROW = np.arange(6, dtype=np.float32).reshape(3, 2), np.int32(1)


@pytest.fixture
def read(tmp_path, reference_of):
    model = save_model(tmp_path, LOOKUP)
    return lambda path: given_sets([path], read_signature(model), reference_of(model))[0]


@pytest.fixture
def file(tmp_path):
    return tmp_path / "given.npz"


def test_wider_types_are_narrowed_and_inputs_put_in_graph_order(read, file):
    np.savez(file, row=np.int64(1), x=np.asfortranarray(X.astype(">f8")))
    given = read(file)
    assert [(k, v.dtype) for k, v in given.inputs.items()] == [("x", "float32"), ("row", "int32")]
    assert given.expected["y"].tolist() == [2, 3]


def test_safetensors_keep_rank_zero_strides_and_bfloat16(tmp_path):
    tensors = {
        "a/b:0": np.array(True),
        "transposed": X.T,
        "empty": X[:0],
        "half": X.astype(ml_dtypes.bfloat16),
    }
    write_safetensors(tmp_path / "file", tensors)
    back = read_file(tmp_path / "file")
    for name, array in tensors.items():
        np.testing.assert_array_equal(back[name], array, strict=True)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"X": X, "row": ROW}, "'x' is missing, 'X' is not an input"),
        ({"x": X.T, "row": ROW}, r"'x' has the shape \[2, 3\]"),
        ({"x": X, "row": [1]}, r"'row' has the shape \[1\]"),
        ({"x": X, "row": 2**40}, "int64 values that don't fit int32"),
        ({"x": X, "row": np.uint32(2**32 - 1)}, "uint32 values that don't fit int32"),
        ({"x": X, "row": 1.5}, "float64 values that don't fit int32"),
        ({"x": np.full((1, 2), 1e300), "row": ROW}, "float64 values that don't fit float32"),
        ({"x": X, "row": "1"}, "don't fit int32"),
    ],
)
def test_wrong_arrays_get_the_cause_and_the_expected_inputs(read, file, arrays, message):
    np.savez(file, **arrays)
    with pytest.raises(UsageError, match=message) as caught:
        read(file)
    assert "given.npz" in str(caught.value)
    assert "'x' float32[n, 2], 'row' int32[]" in str(caught.value)


def test_values_that_the_model_rejects_are_a_usage_error(read, file):
    np.savez(file, x=X, row=np.int32(7))
    with pytest.raises(UsageError, match=r"onnxruntime can't run the model on given\.npz"):
        read(file)


def test_pickles_are_never_loaded(read, file, tmp_path):
    marker = tmp_path / "unpickled"

    class Payload:
        def __reduce__(self):
            return open, (str(marker), "w")

    np.savez(file, x=np.array([Payload()]), row=ROW)
    with pytest.raises(UsageError, match="pickled"):
        read(file)
    assert not marker.exists()


def test_other_files_are_named_for_what_they_are(read, file):
    np.savez(file, x=X, row=ROW)
    for content, message in [
        (file.read_bytes()[:100], "damaged"),
        (b"", "not a valid"),
        (b"\x93NUMPY", "header of .* can't be read"),
    ]:
        file.write_bytes(content)
        with pytest.raises(UsageError, match=message):
            read(file)
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr("data.pkl", "")
    with pytest.raises(UsageError, match=r"torch\.save"):
        read(file)


def save_each(folder, **arrays):
    for name, array in arrays.items():
        stem, suffix = name.rsplit("_", 1)
        if suffix == "npy":
            np.save(folder / stem, array)
        else:
            onnx.save_tensor(onnx.numpy_helper.from_array(np.asarray(array)), folder / f"{stem}.pb")
    return [folder / ".".join(name.rsplit("_", 1)) for name in arrays]


def test_files_of_one_tensor_make_sets_together(tmp_path):
    signature = read_signature(save_model(tmp_path, LOOKUP))
    files = save_each(tmp_path, row_npy=ROW, x_npy=X, input_0_pb=-X, input_1_pb=2)
    [(first, a), (second, b)] = read_inputs(files, signature)
    assert (first, second) == ("row.npy + x.npy", "input_0.pb + input_1.pb")
    assert (a["x"][1, 0], a["row"], b["x"][1, 0], b["row"]) == (2, 1, -2, 2)
    with pytest.raises(UsageError, match="'row' is missing"):
        list(read_inputs(files[1:2], signature))
    with pytest.raises(UsageError, match="name the file after its input"):
        list(read_inputs(save_each(tmp_path, photo_npy=X), signature))


@pytest.mark.parametrize("name", ["photo_npy", "photo_pb", "npz"])
def test_bfloat16_is_read_from_every_kind_of_file(tmp_path, file, name):
    graph = "g (bfloat16[n, 2] x) => (bfloat16[n, 2] y) { y = Identity(x) }"
    half = (X / 3).astype(ml_dtypes.bfloat16)
    np.savez(file, x=half)
    files = [file] if name == "npz" else save_each(tmp_path, **{name: half})
    [(_, read)] = read_inputs(files, read_signature(save_model(tmp_path, graph)))
    np.testing.assert_array_equal(read["x"], half, strict=True)
