"""Small ONNX files for the service to convert."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

WEIGHT = np.linspace(-1, 1, 12, dtype=np.float32).reshape(4, 3)


def dense():
    """relu(x @ WEIGHT), for any batch size."""
    nodes = [helper.make_node("Gemm", ["x", "w"], ["h"]), helper.make_node("Relu", ["h"], ["y"])]
    return _model(nodes, 3, [numpy_helper.from_array(WEIGHT, "w")])


def unsupported():
    nodes = [
        helper.make_node("Frobnicate", ["x"], ["h"], name="first", domain="com.example"),
        helper.make_node("Twiddle", ["h"], ["y"], name="second", domain="com.example"),
    ]
    model = _model(nodes, 4, [])
    model.opset_import.append(helper.make_opsetid("com.example", 1))
    return model


def save_with_external_data(folder):
    """Returns the paths of the model and of its data."""
    (folder / "weights").mkdir()
    model = folder / "dense.onnx"
    onnx.save(
        dense(), model, save_as_external_data=True, location="weights/w.bin", size_threshold=0
    )
    return model, folder / "weights" / "w.bin"


def _model(nodes, width, initializers):
    x = helper.make_tensor_value_info("x", TensorProto.FLOAT, ["batch", 4])
    y = helper.make_tensor_value_info("y", TensorProto.FLOAT, ["batch", width])
    graph = helper.make_graph(nodes, "test", [x], [y], initializers)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9)
