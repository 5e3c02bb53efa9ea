"""Random models whose dynamic axes are run at sizes 0, 1, 2 and 5.

A feed counts if onnxruntime takes it, and no node meets operands that the standard rules out.
"""

from copy import deepcopy
from dataclasses import replace

import numpy as np
from onnx import helper

from tests.codegen.harness import Case
from tests.codegen.random_graphs import (
    AXES,
    BOOL,
    FLOAT,
    REJECTED,
    STEPS,
    Dropped,
    case_of,
    random_graph,
)

SIZES = (0, 1, 2, 5)
_FEEDS, _LIMIT = 8, 256


def _squeeze_all(g, random):
    x = g.pick(rank=1)
    if len({array.squeeze().ndim for array in x.arrays}) > 1:
        raise Dropped
    g.node("Squeeze", x)


def _but_the_first(g, random):
    x = g.pick(rank=1)
    g.node("Slice", x, g.constant([1]), g.constant([99]), g.constant([g.axis(x.rank)]))


def _pad(g, random):
    x = g.pick(FLOAT, rank=1)
    mode = random.choice(["constant", "edge", "wrap", "reflect"])
    pads = g.constant([random.randint(0, 2), random.randint(0, 3)])
    g.node("Pad", x, pads, g.weight([]), g.constant([g.axis(x.rank)]), mode=mode)


def _as_signal(g):
    """[batch, 1, length], from two of a tensor's axes."""
    return g.node("Unsqueeze", g.node("Flatten", g.pick(FLOAT, rank=2)), g.constant([1]))


def _window(g, random):
    x, kernel = _as_signal(g), random.randint(1, 3)
    operator = random.choice(["Conv", "ConvTranspose", "MaxPool", "AveragePool"])
    weights = [g.weight([1, 1, kernel]), g.weight([1])] if "Conv" in operator else []
    pads = [random.randrange(kernel)] * 2
    g.node(operator, x, *weights, kernel_shape=[kernel], pads=pads, rounds=True)


def _resize(g, random):
    scales = g.constant([1, 1, random.choice([0.25, 0.5, 2])], FLOAT)
    mode = random.choice(["nearest", "linear"])
    g.node("Resize", _as_signal(g), g.constant([], FLOAT), scales, mode=mode, rounds=True)


def _recurrent(g, random):
    x = g.node("Transpose", _as_signal(g), perm=[2, 0, 1])
    weights = g.weight([1, 2, 1]), g.weight([1, 2, 2])
    g.node("RNN", x, *weights, count=2, hidden_size=2, rounds=True)


def _attention(g, random):
    x = g.pick(FLOAT, rank=3, exact=True)
    turned = g.node("Transpose", x, perm=[*range(x.rank - 2), x.rank - 1, x.rank - 2])
    scores = g.node("MatMul", x, turned)
    if random.randrange(2):
        scores = g.node("Add", scores, g.beside(scores))
    else:
        scores = g.node("Where", g.pick(BOOL), scores, g.constant(-8, FLOAT))
    weights = g.node("Softmax", scores, rounds=True)
    g.node("MatMul", weights, x)
    g.tensors[:] = [t for t in g.tensors if t not in (scores, weights)]


_MORE = [
    _squeeze_all,
    _but_the_first,
    _but_the_first,
    _pad,
    _window,
    _resize,
    _recurrent,
    _attention,
]


def _is_defined(node, operands):
    if node.op_type == "Concat":
        axis = next(a.i for a in node.attribute if a.name == "axis")
        return len({tuple(np.delete(x.shape, axis)) for x in operands}) == 1
    if node.op_type in ("MaxPool", "AveragePool"):
        return operands[0].shape[2] > 0
    return True


def _feed(g, random):
    sizes = {label: random.choice(SIZES) for label in AXES}
    feed = {}
    for name, entry in g.inputs.items():
        tensor = entry.type.tensor_type
        shape = [
            (1 if random.random() < 0.1 else sizes[n.dim_param]) if n.dim_param else n.dim_value
            for n in tensor.shape.dim
        ]
        feed[name] = g.draw(shape, helper.tensor_dtype_to_np_dtype(tensor.elem_type))
    return feed


def random_edge_case(name, random, any_rank=False):
    """Without `any_rank`, each output has one rank, as Burn needs."""
    g = random_graph(random, [*STEPS, *_MORE])
    case = case_of(name, g)
    probe = Case(name, deepcopy(case.model), [])
    names = [name for node in g.nodes for name in node.output]
    probe.model.graph.ClearField("output")
    probe.model.graph.output.extend(map(helper.make_empty_tensor_value_info, names))
    session = probe.session() if names else None
    stored = {tensor.name: np.zeros(tensor.dims) for tensor in g.initializers}
    for feed in (_feed(g, random) for _ in range(_FEEDS if session else 0)):
        try:
            made = dict(zip(names, session.run(None, feed), strict=True))
        except REJECTED:
            continue
        values = stored | feed | made
        outputs = [values[entry.name] for entry in case.model.graph.output]
        is_tame = all(abs(x[np.isfinite(x)]).max(initial=0) <= _LIMIT for x in made.values())
        is_defined = all(_is_defined(n, [values[x] for x in n.input]) for n in g.nodes)
        has_ranks = any_rank or [x.ndim for x in outputs] == [x.ndim for x in case.expected[0]]
        if is_tame and is_defined and has_ranks:
            case = replace(case, feeds=[*case.feeds, feed], expected=[*case.expected, outputs])
    return case
