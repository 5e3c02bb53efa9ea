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


def endless():
    """A Loop with no trip count, whose condition depends on the data and stays true."""
    return onnx.parser.parse_model("""
        <ir_version: 9, opset_import: ["": 17]>
        endless (float[4] x) => (float[4] y) {
            yes = Constant<value = bool {1}>()
            y = Loop("", yes, x) <body = step (int64 i, bool go, float[4] a)
                                        => (bool on, float[4] b) {
                b = Sin(a)
                top = ReduceMax<keepdims = 0>(b)
                two = Constant<value = float {2}>()
                on = Less(top, two)
            }>
        }
    """)


def enormous():
    """Sums 100 GB of copies of its input."""
    return onnx.parser.parse_model("""
        <ir_version: 9, opset_import: ["": 17]>
        enormous (float[1] x) => (float y) {
            shape = Constant<value = int64[2] {250000, 100000}>()
            ones = ConstantOfShape<value = float[1] {1}>(shape)
            copies = Mul(ones, x)
            y = ReduceSum<keepdims = 0>(copies)
        }
    """)


def wide():
    """A tiny file with 12 MB of output."""
    return onnx.parser.parse_model("""
        <ir_version: 9, opset_import: ["": 17]>
        wide (float[1] x) => (float[3000000] y) {
            shape = Constant<value = int64[1] {3000000}>()
            y = Expand(x, shape)
        }
    """)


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
