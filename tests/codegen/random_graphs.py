"""Small random models with awkward names and shapes.

Each node is run by onnxruntime as it is drawn, and dropped unless it works on both sets of inputs.
"""

from dataclasses import dataclass

import numpy as np
import onnxruntime
from onnx import TensorProto, helper, numpy_helper
from onnxruntime.capi import onnxruntime_pybind11_state as errors

from tests.codegen.harness import Case

# The sizes of each dynamic axis in the two sets of inputs.
AXES = {"batch": (2, 1), "sequence length": (4, 5), "fn": (3, 6)}
NAMES = """x X y self Self class fn type match lambda torch F nn Tensor device dtype forward input
input.1 input:0 0 17 _ __init__ a/b a.b a_b A-B größe 输入 len min i64 vec weight layer.0.weight
bias training batch size hidden onnx::Add_3 x"y {} \\n""".split()  # noqa: SIM905
SCOPES = [
    "encoder",
    "layers.0",
    "layers.1",
    "0",
    "self",
    "type",
    "Größe",
    "mlp",
    "forward",
    "Model",
]
FLOAT, INT, BOOL = np.dtype(np.float32), np.dtype(np.int64), np.dtype(np.bool_)
REJECTED = (errors.Fail, errors.InvalidArgument, errors.InvalidGraph, errors.NotImplemented)
REJECTED += (errors.RuntimeException,)
_OPSET = [helper.make_opsetid("", 21)]
_LIMIT, _FAR = 64, 2**63 - 1


class Dropped(Exception):
    """The node that was drawn doesn't fit its operands."""


@dataclass(eq=False)
class Tensor:
    name: str
    arrays: list
    # No runtime rounds it differently, so that a comparison or a sort of it has one answer.
    is_exact: bool = True

    @property
    def dtype(self):
        return self.arrays[0].dtype

    @property
    def rank(self):
        return self.arrays[0].ndim

    def least(self, axis):
        return min(array.shape[axis] for array in self.arrays)


def _declared(name, dtype, shape):
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(dtype), shape)


def _is_tame(array):
    """On empty tensors, onnxruntime accepts nodes that the standard doesn't define."""
    return array.ndim <= 5 and 0 < array.size <= 2000 and abs(array).max() <= _LIMIT


def _run(node, operands):
    operands = {x.name: x for x in operands}.values()
    inputs = [_declared(x.name, x.dtype, [None] * x.rank) for x in operands]
    graph = helper.make_graph([node], "g", inputs, [])
    graph.output.extend(helper.make_empty_tensor_value_info(name) for name in node.output)
    model = helper.make_model(graph, opset_imports=_OPSET, ir_version=10)
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    try:
        session = onnxruntime.InferenceSession(model.SerializeToString(), options)
        return [session.run(None, {x.name: x.arrays[at] for x in operands}) for at in (0, 1)]
    except REJECTED as error:
        raise Dropped from error


class Graph:
    def __init__(self, random):
        self.random, self.data = random, np.random.default_rng(random.randrange(2**16))
        self.names, self.scope = set(), []
        self.inputs, self.initializers, self.nodes, self.tensors = {}, [], [], []

    def name(self):
        name = self.random.choice(NAMES)
        while name in self.names:
            name += self.random.choice(["_1", ".1", "2", " "])
        self.names.add(name)
        return name

    def draw(self, shape, dtype):
        """Floats are quarters, on which sums and products are exact."""
        numbers = self.data.integers(-8, 9, shape)
        return np.asarray({FLOAT: numbers / 4, INT: numbers // 2, BOOL: numbers > 0}[dtype], dtype)

    def add_input(self, dtype):
        shape = [self.random.choice([1, 2, 3, 4, *AXES]) for _ in range(self.random.randint(0, 4))]
        sizes = ([AXES[n][at] if n in AXES else n for n in shape] for at in (0, 1))
        tensor = Tensor(self.name(), [self.draw(size, dtype) for size in sizes])
        self.inputs[tensor.name] = _declared(tensor.name, dtype, shape)
        self.tensors.append(tensor)

    def constant(self, data, dtype=INT):
        tensor = Tensor(self.name(), [np.asarray(data, dtype)] * 2)
        self.initializers.append(numpy_helper.from_array(tensor.arrays[0], tensor.name))
        return tensor

    def weight(self, shape, dtype=FLOAT):
        return self.constant(self.draw(shape, dtype), dtype)

    def pick(self, *dtypes, rank=0, exact=False):
        """A tensor of at least this rank, and more often a recent one."""
        fit = [x for x in self.tensors if x.rank >= rank and x.is_exact >= exact]
        fit = [x for x in fit if x.dtype in (dtypes or (FLOAT, INT, BOOL))]
        if not fit:
            raise Dropped
        return self.random.choice(fit[-2:] if self.random.randrange(3) else fit)

    def beside(self, x, exact=False):
        """An operand that may well broadcast with `x`."""
        if self.random.randrange(2):
            return self.pick(x.dtype, exact=exact)
        sizes = zip(*(array.shape for array in x.arrays), strict=True)
        shape = [a if a == b and self.random.randrange(2) else 1 for a, b in sizes]
        return self.weight(shape[self.random.randint(0, x.rank) :], x.dtype)

    def axis(self, rank):
        return self.random.randrange(-rank, rank)

    def axes(self, rank):
        chosen = self.random.sample(range(rank), self.random.randint(1, rank))
        return [axis - rank * self.random.randrange(2) for axis in chosen]

    def sizes(self, x, axis):
        """The size of one axis, as a vector that the graph reads from the tensor."""
        return self.node("Gather", self.node("Shape", x), self.constant([axis]))

    def node(self, operator, *operands, count=1, rounds=False, **attributes):
        if self.random.randrange(3) == 0:
            depth = self.random.randint(0, min(len(self.scope), 2))
            self.scope = [*self.scope[:depth], self.random.choice(SCOPES)]
        title = "/".join(["", *self.scope, f"{operator}_{len(self.nodes)}"])
        names = [self.name() for _ in range(count)]
        node = helper.make_node(operator, [x.name for x in operands], names, title, **attributes)
        results = []
        for name, *arrays in zip(names, *_run(node, operands), strict=True):
            if not all(map(_is_tame, arrays)):
                raise Dropped
            is_exact = all(x.is_exact for x in operands) and not rounds
            is_exact &= not any((array * 64.0 % 1).any() for array in arrays)
            results.append(Tensor(name, arrays, is_exact or arrays[0].dtype != FLOAT))
        self.nodes.append(node)
        self.tensors += results
        return results[-1]

    def grow(self, steps):
        marks = [(items, len(items)) for items in (self.nodes, self.tensors, self.initializers)]
        try:
            self.random.choice(steps)(self, self.random)
        except Dropped:
            for items, length in marks:
                del items[length:]


def _smooth(g, random):
    operator = random.choice(["Tanh", "Sigmoid", "Erf", "Sin", "Softplus", "Gelu", "Elu", "Selu"])
    g.node(operator, g.pick(FLOAT), rounds=True)


def _unary(g, random):
    operator = random.choice(["Neg", "Abs", "Relu", "Identity", "Floor", "Round", "Sign", "Not"])
    g.node(operator, g.pick(exact=operator in ("Floor", "Round", "Sign")))


def _arithmetic(g, random):
    x = g.pick(FLOAT, INT)
    operator = random.choice(["Add", "Add", "Sub", "Mul", "Mul", "Min", "Max"])
    g.node(operator, *random.sample([x, g.beside(x)], 2))


def _divide(g, random):
    x = g.pick(FLOAT, INT)
    divisor = g.node("Add", g.node("Abs", g.beside(x)), g.constant(1, x.dtype))
    divisor = g.node("Neg", divisor) if random.randrange(2) else divisor
    g.node("Mod" if x.dtype == INT and random.randrange(2) else "Div", x, divisor, rounds=True)


def _compare(g, random):
    x = g.pick(exact=True)
    operators = ["And", "Or", "Xor"] if x.dtype == BOOL else ["Less", "Greater", "LessOrEqual"]
    g.node(random.choice([*operators, "Equal"]), *random.sample([x, g.beside(x, exact=True)], 2))


def _where(g, random):
    x = g.pick(FLOAT, INT)
    g.node("Where", g.pick(BOOL), *random.sample([g.beside(x), g.beside(x)], 2))


def _clip(g, random):
    x = g.pick(FLOAT, INT)
    g.node("Clip", x, *(g.weight([], x.dtype) for _ in range(random.randint(1, 2))))


def _cast(g, random):
    to = random.choice([TensorProto.FLOAT, TensorProto.INT64, TensorProto.BOOL])
    g.node("Cast", g.pick(exact=True), to=to)


def _transpose(g, random):
    x = g.pick(rank=2)
    g.node("Transpose", x, perm=random.sample(range(x.rank), x.rank))


def _unit_axes(g, random):
    x = g.pick()
    units = [axis for axis in range(x.rank) if all(a.shape[axis] == 1 for a in x.arrays)]
    if units and random.randrange(2):
        g.node("Squeeze", x, g.constant([random.choice(units) - x.rank * random.randrange(2)]))
    else:
        g.node("Unsqueeze", x, g.constant(g.axes(x.rank + 1)[:2]))


def _flatten(g, random):
    x = g.pick()
    g.node("Flatten", x, axis=random.randint(-x.rank, x.rank))


def _reshape(g, random):
    x = g.pick(rank=1)
    parts = [g.sizes(x, axis) for axis in g.axes(x.rank)]
    if len(parts) > 1 and random.randrange(2):
        parts[:2] = [g.node("Mul", *parts[:2])]
    parts.insert(random.randint(0, len(parts)), g.constant([-1]))
    if random.randrange(4) == 0:
        parts[0] = g.constant([0])
    g.node("Reshape", x, g.node("Concat", *parts, axis=0))


def _from_sizes(g, random):
    x = g.pick(rank=1)
    size = g.sizes(x, g.axis(x.rank))
    size = g.node(
        random.choice(["Add", "Mul", "Div", "Max"]), size, g.constant(random.randint(1, 3))
    )
    operator = random.choice(["Range", "ConstantOfShape", "Expand"])
    if operator == "Range":
        stop = g.node("Squeeze", size, g.constant([0]))
        g.node(operator, g.constant(random.randint(-2, 1)), stop, g.constant(random.randint(1, 2)))
    elif operator == "Expand":
        g.node(operator, g.pick(), g.node("Concat", size, g.constant([1]), axis=0))
    else:
        g.node(operator, size, value=numpy_helper.from_array(g.draw([1], FLOAT)))


def _slice(g, random):
    x = g.pick(rank=1)
    axis, step = g.axis(x.rank), random.choice([1, 1, 2, -1, -2])
    start = g.constant([random.randint(-4, 3)])
    end = g.constant([random.choice([*range(-4, 5), *[_FAR if step > 0 else -_FAR] * 4])])
    if random.randrange(3) == 0:
        other = g.pick(rank=1)
        end = g.node("Sub", g.sizes(other, g.axis(other.rank)), g.constant(random.randint(0, 3)))
    g.node("Slice", x, start, end, g.constant([axis]), g.constant([step]))


def _gather(g, random):
    x = g.pick(rank=1)
    axis, shape = g.axis(x.rank), random.choice([[], [], [1], [3], [2, 2]])
    fixed = g.constant(g.data.integers(-x.least(axis), x.least(axis), shape))
    g.node("Gather", x, fixed if random.randrange(3) else g.pick(INT), axis=axis)


def _join(g, random):
    x = g.pick(rank=1)
    axis = g.axis(x.rank)
    if random.randrange(3) == 0:
        g.node("Split", x, count=2, axis=axis, num_outputs=2)
    elif random.randrange(3) == 0:
        g.node("Tile", x, g.constant([random.randint(1, 2) for _ in range(x.rank)]))
    else:
        g.node("Concat", x, g.pick(x.dtype, rank=x.rank), axis=axis)


def _reduce(g, random):
    x, kind = g.pick(FLOAT, INT, rank=1), random.choice(["Sum", "Max", "Min", "Mean", "L1"])
    axes = [g.constant(g.axes(x.rank))] * bool(random.randrange(4))
    g.node(f"Reduce{kind}", x, *axes, keepdims=random.randrange(2), rounds=kind == "Mean")


def _along_axis(g, random):
    x = g.pick(FLOAT, INT, rank=1)
    axis = g.axis(x.rank)
    if random.randrange(2):
        g.node(random.choice(["Softmax", "LogSoftmax"]), x, axis=axis, rounds=True)
    else:
        flags = {"exclusive": random.randrange(2), "reverse": random.randrange(2)}
        g.node("CumSum", x, g.constant(axis), **flags)


def _order(g, random):
    x = g.pick(FLOAT, INT, rank=1, exact=True)
    axis, flag = g.axis(x.rank), random.randrange(2)
    if random.randrange(2):
        g.node("ArgMax", x, axis=axis, keepdims=random.randrange(2), select_last_index=flag)
        return
    count = g.constant([random.randint(1, x.least(axis))])
    order = g.node("TopK", x, count, count=2, axis=axis, largest=flag)
    picked = g.node("GatherElements", x, order, axis=axis)
    g.node("ScatterElements", x, order, picked, axis=axis, reduction=random.choice(["add", "mul"]))


def _filter(g, random):
    x = g.pick(rank=1, exact=True)
    if random.randrange(2):
        g.node("GatherND", x, g.node("Transpose", g.node("NonZero", x)))
    else:
        g.node("Compress", x, g.pick(BOOL), axis=g.axis(x.rank))


def _product(g, random):
    x = g.pick(FLOAT, rank=1)
    if random.randrange(3) == 0:
        order = [*range(x.rank - 2), x.rank - 1, x.rank - 2]
        g.node("MatMul", x, g.node("Transpose", x, perm=order) if x.rank > 1 else x)
        return
    width = random.randint(1, 3)
    product = g.node("MatMul", x, g.weight([x.least(-1), width]))
    if random.randrange(2):
        g.node("Add", product, g.weight([width]))


def _norm(g, random):
    x = g.pick(FLOAT, rank=1, exact=True)
    if x.arrays[0].shape[-1] != x.arrays[1].shape[-1]:
        raise Dropped
    weights = [g.weight([x.least(-1)]) for _ in range(random.randint(1, 2))]
    g.node("LayerNormalization", x, *weights, epsilon=0.125, rounds=True)


def _triangle(g, random):
    g.node("Trilu", g.pick(rank=2), g.constant(random.randint(-1, 2)), upper=random.randrange(2))


STEPS = [
    *[_arithmetic] * 3,
    *(_smooth, _unary, _divide, _compare, _where, _clip, _cast, _transpose, _unit_axes, _flatten),
    *(_reshape, _from_sizes, _slice, _gather, _join, _reduce, _along_axis, _order, _filter),
    *(_product, _norm, _triangle),
]


def random_graph(random, steps=STEPS):
    """`random` is a `random.Random`, and decides everything."""
    g = Graph(random)
    for dtype in [FLOAT, *random.sample([FLOAT, INT, BOOL], random.randint(0, 2))]:
        g.add_input(dtype)
    for _ in range(random.randint(3, 16)):
        g.grow(steps)
    return g


def case_of(name, g):
    random = g.random
    read = {name for node in g.nodes for name in node.input}
    outputs = {x.name: x for x in g.tensors if x.name not in read}
    outputs |= {x.name: x for x in [random.choice(g.tensors)]}
    declared = [_declared(x.name, x.dtype, [None] * x.rank) for x in outputs.values()]
    graph = helper.make_graph(g.nodes, "g", g.inputs.values(), declared, g.initializers)
    producer = random.choice(["pytorch", ""])
    model = helper.make_model(graph, opset_imports=_OPSET, ir_version=10, producer_name=producer)
    feeds = [{x.name: x.arrays[at] for x in g.tensors if x.name in g.inputs} for at in (0, 1)]
    expected = [[x.arrays[at] for x in outputs.values()] for at in (0, 1)]
    # A rounding error of float32, grown by sums and products of numbers up to the limit.
    return Case(
        name, model, feeds, expected, atol=1e-4, options={"simplify": random.random() < 0.9}
    )
