"""Which files `convert --server` uploads beside a model."""

import random
import tracemalloc
from contextlib import suppress

import onnx
import pytest
from onnx import TensorProto, helper

from unonnx import ConversionError
from unonnx.sources.external_data import external_data_files


def stored_in(location):
    tensor = TensorProto(name="t", data_type=TensorProto.FLOAT, dims=[1])
    tensor.data_location = TensorProto.EXTERNAL
    tensor.external_data.add(key="offset", value="0")
    tensor.external_data.add(key="location", value=location)
    return tensor


def graph(nodes=(), tensors=(), **more):
    return helper.make_graph(nodes, "g", [], [], tensors, **more)


def save(folder, main, **more):
    path = folder / "model.onnx"
    path.write_bytes(helper.make_model(main, **more).SerializeToString())
    return path


def constant(location):
    return helper.make_node("Constant", [], ["c"], value=stored_in(location))


@pytest.fixture
def everywhere(tmp_path):
    """A model with a tensor in every place that can hold one."""
    sparse = helper.make_sparse_tensor(stored_in("values"), stored_in("indices"), [4])
    inner = helper.make_node("If", ["c"], ["y"], then_branch=graph([constant("sub/nested")]))
    nodes = [
        helper.make_node("Loop", [], [], body=graph([inner], [stored_in("./body")]), alpha=0.5),
        helper.make_node(
            "Many", [], [], tensors=[stored_in("list")], graphs=[graph([constant("é")])]
        ),
    ]
    function = helper.make_function("local", "f", [], [], [constant("function")], [])
    function.attribute_proto.append(helper.make_attribute("w", stored_in("default")))
    inline = stored_in("leftover")
    inline.data_location = TensorProto.DEFAULT
    main = graph(nodes, [stored_in("main"), stored_in("main"), inline], sparse_initializer=[sparse])
    return save(tmp_path, main, functions=[function])


def test_every_tensor_is_found(everywhere, tmp_path):
    names = ["body", "default", "function", "indices", "list", "main", "sub/nested", "values", "é"]
    (tmp_path / "sub").mkdir()
    for name in (*names, "leftover", "unrelated"):
        (tmp_path / name).touch()
    assert external_data_files(everywhere) == {name: tmp_path / name for name in names}


def test_every_missing_file_is_named(everywhere):
    with pytest.raises(ConversionError, match="'sub/nested' is missing") as refusal:
        external_data_files(everywhere)
    assert len(refusal.value.blockers) == 9


@pytest.mark.parametrize("location", ["../secret", "{}/secret", "link", "linked/secret"])
def test_no_file_outside_the_folder_is_taken(tmp_path, location):
    (tmp_path / "secret").touch()
    folder = tmp_path / "model"
    folder.mkdir()
    (folder / "link").symlink_to(tmp_path / "secret")
    (folder / "linked").symlink_to(tmp_path)
    model = save(folder, graph(tensors=[stored_in(location.format(tmp_path))]))
    with pytest.raises(ConversionError, match="outside the model's folder"):
        external_data_files(model)


def test_weights_are_stepped_over(tmp_path):
    large = TensorProto(name="large", raw_data=bytes(2**24))
    model = save(tmp_path, graph(tensors=[large, stored_in("after")]))
    (tmp_path / "after").touch()
    tracemalloc.start()
    try:
        assert list(external_data_files(model)) == ["after"]
        assert tracemalloc.get_traced_memory()[1] < 2**20
    finally:
        tracemalloc.stop()


def test_a_damaged_file_is_left_to_the_server_or_refused(everywhere):
    whole, chance = everywhere.read_bytes(), random.Random(0)
    for content in (b"", b"PK\x03\x04", b"text", whole[: len(whole) // 2]):
        everywhere.write_bytes(content)
        assert external_data_files(everywhere) == {}
    for _ in range(300):
        damaged = bytearray(whole)
        damaged[chance.randrange(len(whole))] = chance.randrange(256)
        everywhere.write_bytes(damaged)
        with suppress(ConversionError):
            assert external_data_files(everywhere) == {}


def test_onnxs_own_way_of_saving_is_understood(tmp_path):
    tensors = [helper.make_tensor(name, 1, [1], bytes(4), raw=True) for name in ("a", "b")]
    how = {"save_as_external_data": True, "all_tensors_to_one_file": False, "size_threshold": 0}
    onnx.save(helper.make_model(graph(tensors=tensors)), tmp_path / "m.onnx", **how)
    assert list(external_data_files(tmp_path / "m.onnx")) == ["a", "b"]
