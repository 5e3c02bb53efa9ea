"""Synthetic models of a chosen size."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

_WIDTH = 8
_ACTIVATIONS = ("Relu", "Tanh", "Sigmoid", "Abs", "Neg", "Sin", "Cos")


class Builder:
    def __init__(self, seed: int = 0) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.weights: list[TensorProto] = []
        self.random = np.random.default_rng(seed)

    def node(self, operator: str, *inputs: str, scope: str = "") -> str:
        name = f"{scope}/{operator}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, inputs, [f"{name}_output"], name))
        return f"{name}_output"

    def weight(self, name: str, *shape: int) -> str:
        array = self.random.normal(0, 0.3, shape).astype(np.float32)
        self.weights.append(numpy_helper.from_array(array, name))
        return name

    def save(self, output: str, path: Path, width: int = _WIDTH) -> Path:
        ends = [
            [helper.make_tensor_value_info(name, TensorProto.FLOAT, ["batch", width])]
            for name in ("x", output)
        ]
        graph = helper.make_graph(self.nodes, "synthetic", ends[0], ends[1], self.weights)
        opsets = [helper.make_opsetid("", 21)]
        onnx.save(helper.make_model(graph, ir_version=10, opset_imports=opsets), path)
        return path


def chain(graph: Builder, count: int) -> str:
    """Nothing in it repeats or has a name."""
    x = "x"
    while len(graph.nodes) < count:
        x = graph.node(graph.random.choice(_ACTIVATIONS), x)
        x = graph.node("Add", x, graph.weight(f"w{len(graph.nodes)}", _WIDTH))
    return x


def wide(graph: Builder, count: int) -> str:
    """Every branch is alive until the end."""
    scaled = (graph.node("Mul", "x", graph.weight(f"w{at}", _WIDTH)) for at in range(count // 2))
    return graph.node("Mean", *[graph.node("Tanh", branch) for branch in scaled])


def blocks(graph: Builder, count: int) -> str:
    x = "x"
    for index in range(count // 6):
        hidden = x
        for layer in ("up", "down"):
            name, scope = f"layers.{index}.{layer}", f"/layers.{index}/{layer}"
            weight = graph.weight(f"{name}.weight", _WIDTH, _WIDTH)
            hidden = graph.node("MatMul", hidden, weight, scope=scope)
            hidden = graph.node("Add", hidden, graph.weight(f"{name}.bias", _WIDTH), scope=scope)
            if layer == "up":
                hidden = graph.node("Relu", hidden, scope=f"/layers.{index}")
        x = graph.node(
            "Tanh", graph.node("Add", x, hidden, scope=f"/layers.{index}"), scope=f"/layers.{index}"
        )
    return x


SHAPES: dict[str, Callable[[Builder, int], str]] = {"chain": chain, "wide": wide, "blocks": blocks}


def sized(shape: str, count: int, path: Path, seed: int = 0) -> Path:
    graph = Builder(seed)
    return graph.save(SHAPES[shape](graph, count), path)


def heavy(folder: Path, width: int = 5000, depth: int = 25) -> Path:
    """2.5 GB of matrices, as external data."""
    graph, x = Builder(), "x"
    matrix = graph.random.normal(0, width**-0.5, (width, width)).astype(np.float32)
    with (folder / "weights.bin").open("wb") as file:
        for at in range(depth):
            tensor = TensorProto(name=f"w{at}", data_type=TensorProto.FLOAT, dims=matrix.shape)
            tensor.data_location = TensorProto.EXTERNAL
            entries = {"location": "weights.bin", "offset": file.tell(), "length": matrix.nbytes}
            for key, value in entries.items():
                tensor.external_data.add(key=key, value=str(value))
            file.write(np.roll(matrix, at).data)
            graph.weights.append(tensor)
            x = graph.node("Tanh", graph.node("MatMul", x, tensor.name))
    return graph.save(x, folder / "model.onnx", width)
