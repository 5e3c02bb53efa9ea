"""Write the browser UI's sample model: `python -m tests.ui.make_sample`.

It is a three-layer transformer that classifies text, with seeded random weights. Its nodes are
named and spelled out as PyTorch's exporter does it.
"""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from unonnx.app.ui import STATIC

SAMPLE = STATIC / "sample" / "tiny-transformer.onnx"
VOCABULARY, WIDTH, HEADS, LAYERS, CLASSES = 128, 32, 4, 3, 4


class Graph:
    def __init__(self):
        self.nodes, self.tensors = [], []
        # Unlike default_rng, this stream is the same in every version of NumPy.
        self._random = np.random.RandomState(0)

    def node(self, scope, operator, *inputs, **attributes):
        path = scope.replace(".", "/").replace("layers/", "layers.")
        name = f"/{path}/{operator}_{len(self.nodes)}".replace("//", "/")
        self.nodes.append(helper.make_node(operator, inputs, [f"{name}_out"], name, **attributes))
        return f"{name}_out"

    def constant(self, scope, value):
        return self.node(scope, "Constant", value=numpy_helper.from_array(np.asarray(value)))

    def weight(self, name, *shape, mean=0.0, spread=0.15):
        values = self._random.normal(mean, spread, shape).astype(np.float32)
        self.tensors.append(numpy_helper.from_array(values, name))
        return name


def linear(graph, scope, x, inputs, outputs):
    product = graph.node(scope, "MatMul", x, graph.weight(f"{scope}.weight", inputs, outputs))
    return graph.node(scope, "Add", product, graph.weight(f"{scope}.bias", outputs))


def norm(graph, scope, x):
    scale = graph.weight(f"{scope}.weight", WIDTH, mean=1)
    return graph.node(scope, "LayerNormalization", x, scale, graph.weight(f"{scope}.bias", WIDTH))


def attention(graph, scope, x):
    def heads(name, order):
        projected = linear(graph, f"{scope}.{name}", x, WIDTH, WIDTH)
        shape = graph.constant(scope, np.int64([0, 0, HEADS, WIDTH // HEADS]))
        split = graph.node(scope, "Reshape", projected, shape)
        return graph.node(scope, "Transpose", split, perm=order)

    query = heads("query", [0, 2, 1, 3])
    key = heads("key", [0, 2, 3, 1])
    value = heads("value", [0, 2, 1, 3])
    scores = graph.node(scope, "MatMul", query, key)
    scale = graph.constant(scope, np.float32(np.sqrt(WIDTH // HEADS)))
    weights = graph.node(scope, "Softmax", graph.node(scope, "Div", scores, scale), axis=-1)
    context = graph.node(scope, "MatMul", weights, value)
    context = graph.node(scope, "Transpose", context, perm=[0, 2, 1, 3])
    context = graph.node(scope, "Reshape", context, graph.constant(scope, np.int64([0, 0, WIDTH])))
    return linear(graph, f"{scope}.output", context, WIDTH, WIDTH)


def feed_forward(graph, scope, x):
    hidden = graph.node(scope, "Gelu", linear(graph, f"{scope}.up", x, WIDTH, 2 * WIDTH))
    return linear(graph, f"{scope}.down", hidden, 2 * WIDTH, WIDTH)


def layer(graph, scope, x):
    for name, block in (("attention", attention), ("feed_forward", feed_forward)):
        change = block(graph, f"{scope}.{name}", norm(graph, f"{scope}.{name}_norm", x))
        x = graph.node(scope, "Add", x, change)
    return x


def sample():
    graph = Graph()
    table = graph.weight("embedding.weight", VOCABULARY, WIDTH, spread=1)
    x = graph.node("embedding", "Gather", table, "input_ids")
    for index in range(LAYERS):
        x = layer(graph, f"encoder.layers.{index}", x)
    hidden = norm(graph, "encoder.norm", x)
    pooled = graph.node("", "ReduceMean", hidden, graph.constant("", np.int64([1])), keepdims=0)
    logits = linear(graph, "classifier", pooled, WIDTH, CLASSES)

    public = {hidden: "hidden_states", logits: "logits"}
    for node in graph.nodes:
        for names in (node.input, node.output):
            names[:] = [public.get(name, name) for name in names]
    describe = helper.make_tensor_value_info
    inputs = [describe("input_ids", TensorProto.INT64, ["batch", "sequence"])]
    outputs = [
        describe("logits", TensorProto.FLOAT, ["batch", CLASSES]),
        describe("hidden_states", TensorProto.FLOAT, ["batch", "sequence", WIDTH]),
    ]
    proto = helper.make_graph(graph.nodes, "tiny_transformer", inputs, outputs, graph.tensors)
    return helper.make_model(proto, opset_imports=[helper.make_opsetid("", 20)], ir_version=9)


if __name__ == "__main__":
    onnx.save(sample(), SAMPLE)
