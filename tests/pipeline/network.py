"""A small network with repeated blocks, in which faults can be planted."""

import numpy as np
from onnx import helper, numpy_helper

WIDTH, BLOCKS = 8, 4


def build_network(seed, dtype=np.float32):
    random, nodes, weights = np.random.default_rng(seed), [], []

    def add(name, *inputs, **attributes):
        operator = name.rpartition("/")[2].partition("_")[0]
        nodes.append(helper.make_node(operator, inputs, [f"{name}_output"], name, **attributes))
        return f"{name}_output"

    def parameters(node, *shape):
        weight = random.standard_normal(shape) / np.sqrt(np.prod(shape[1:]))
        bias = random.normal(0, 0.3, WIDTH)
        names = [f"{node.rpartition('/')[0][1:].replace('/', '.')}.{n}" for n in ("weight", "bias")]
        for name, array in zip(names, (weight, bias), strict=True):
            weights.append(numpy_helper.from_array(array.astype(dtype), name))
        return names

    def linear(scope, x):
        weight, bias = parameters(f"{scope}/MatMul", WIDTH, WIDTH)
        return add(f"{scope}/Add", add(f"{scope}/MatMul", x, weight), bias)

    x = "image"
    for node, channels, size in (("/stem/Conv", 3, 5), ("/refine/Conv", WIDTH, 3)):
        operands = parameters(node, WIDTH, channels, size, size)
        x = add(node.replace("Conv", "Relu"), add(node, x, *operands, pads=[size // 2] * 4))
    x = add("/AveragePool", x, kernel_shape=[3, 3], pads=[1] * 4, count_include_pad=0)
    for block in (f"/blocks.{at}" for at in range(BLOCKS)):
        mixed = linear(f"{block}/mix", add(f"{block}/Transpose", x, perm=[0, 2, 1, 3]))
        x = add(f"{block}/Add", x, add(f"{block}/Softmax", mixed, axis=3))
        norm = f"{block}/norm/LayerNormalization"
        hidden = add(norm, x, *parameters(norm, WIDTH), epsilon=1e-6)
        hidden = linear(f"{block}/down", add(f"{block}/Tanh", linear(f"{block}/up", hidden)))
        x = add(f"{block}/Add_1", x, hidden)
    code = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    image = helper.make_tensor_value_info("image", code, ["batch", 3, WIDTH, WIDTH])
    output = helper.make_tensor_value_info(linear("/head", x), code, ["batch", *[WIDTH] * 3])
    graph = helper.make_graph(nodes, "network", [image], [output], weights)
    return helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 21)])
