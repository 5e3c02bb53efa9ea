"""Each operator on every element type that it allows, with values at the edges of the type.

onnxruntime lacks kernels for many of these, so NumPy says what is right.
"""

from functools import reduce

import numpy as np
import onnx
from onnx import helper

from tests.codegen.harness import Case, Suite, model_of
from unonnx.codegen.ir.dtypes import BOOL, FLOATS, INTEGERS, SIGNED, SUPPORTED, UNSIGNED

NUMBERS = (*INTEGERS, *FLOATS)
_INDICES = np.array([[2, 0, -1, 1], [0, -2, 1, 0]])
_CONSTANTS = {
    "zero": np.array(0),
    "one": np.array(1),
    "first": np.array([0]),
    "last": np.array([-1]),
    "back": np.array([-2]),
    "far": np.array([-9]),
    "two": np.array([2]),
    "sizes": np.array([2, 2, 1]),
    "twice": np.array([2, 1]),
    "rows": np.array([1, -2]),
    "pairs": np.array([[1, 2], [0, -1]]),
    "places": _INDICES,
    "shuffle": np.array([[2, 0, 3, 1], [0, 3, 1, 2]]),
    "mask": np.array([True, False, False, True]),
}


def _operands(dtype):
    """`a` and `b` reach the ends of the type. `c` is small and positive."""
    if dtype == BOOL:
        a, b = [1, 0, 1, 0, 0, 0, 1, 1], [1, 1, 0, 0, 1, 0, 0, 1]
    elif dtype in FLOATS:
        a = [-2.5, 0.0, np.inf, np.nan, 7.25, -0.5, 1.5, -np.inf]
        b = [np.nan, 3.0, -2.0, 1.0, -2.0, np.inf, 1.5, 4.0]
    else:
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        a = [high, 0, low + 1, 7, -7 if low else high - 6, 3, 3, high // 2 + 1]
        b = [3, high, 5, -2 if low else high // 2 + 2, 2, 3, 1, high - 1]
    c = [3, 1, 2, 1, 2, 3, 1, 3]
    return {name: np.array(x, dtype).reshape(2, 4) for name, x in {"a": a, "b": b, "c": c}.items()}


def typed(name, nodes, right, dtypes=SUPPORTED):
    """One model that runs `nodes` on each of `dtypes`. `k` is a constant 3 of that type."""
    inner = model_of(f"() => (y) {{ {nodes} }}").graph.node
    read = {value for node in inner for value in node.input}
    model = model_of(
        "() => () {}",
        opset=28,
        weights={n: _CONSTANTS[n] for n in sorted(read & _CONSTANTS.keys())},
    )
    graph, feed, expected = model.graph, {}, []
    for dtype in dtypes:
        operands = _operands(dtype)
        for key in sorted(read & operands.keys()):
            code = helper.np_dtype_to_tensor_dtype(dtype)
            graph.input.append(helper.make_tensor_value_info(f"{key}_{dtype}", code, [2, 4]))
            feed[f"{key}_{dtype}"] = operands[key]
        graph.initializer.append(onnx.numpy_helper.from_array(np.array(3, dtype), f"k_{dtype}"))
        graph.node.extend(inner)
        for node in graph.node[-len(inner) :]:
            node.input[:] = [n if n in _CONSTANTS else f"{n}_{dtype}" for n in node.input]
            node.output[:] = [f"{n}_{dtype}" for n in node.output]
        graph.output.add(name=f"y_{dtype}")
        with np.errstate(all="ignore"):
            expected.append(np.asarray(right(**operands)))
    return Case(name, model, [feed], [expected])


def _in_doubles(function):
    def compute(a, b, c):
        return function(a.astype(float)).astype(a.dtype)

    return compute


def _unary(operator, function, dtypes=FLOATS):
    right = _in_doubles(function) if dtypes is FLOATS else lambda a, b, c: function(a)
    return typed(operator.partition("<")[0], f"y = {operator}(a)", right, dtypes)


def _binary(name, operator, function, dtypes=NUMBERS):
    """Between tensors, and with a number on either side."""

    def right(a, b, c):
        three = np.array(3, a.dtype)
        return np.concatenate([function(a, b), function(a, three), function(three, b)])

    nodes = f"p = {operator}(a, b)  q = {operator}(a, k)  r = {operator}(k, b)"
    return typed(name, f"{nodes}  y = Concat<axis=0>(p, q, r)", right, dtypes)


def _divide(a, b):
    return a / b if a.dtype in FLOATS else (a - np.fmod(a, b)) // b


def _shift(function):
    def shift(a, b):
        a, b = np.broadcast_arrays(a, b)
        bits = 8 * a.itemsize
        wide = function(a.astype(object), np.where((b < 0) | (b >= bits), bits, b).astype(object))
        return (wide % 2**bits).astype(np.uint64).astype(a.dtype)

    return shift


def _cast(dtype):
    """Floats out of the range of an integer type have no defined result."""
    code = helper.np_dtype_to_tensor_dtype(dtype)
    sources = (BOOL, *INTEGERS) if dtype in INTEGERS else SUPPORTED
    nodes = f"y = Cast<to={code}>(a)"
    return typed(f"cast_to_{dtype}", nodes, lambda a, b, c: a.astype(dtype), sources)


def _scattered(name, function, dtypes=SUPPORTED):
    def right(a, b, c):
        result = a.copy()
        for (row, column), place in np.ndenumerate(_INDICES):
            result[row, place] = function(result[row, place], c[row, column])
        return result

    nodes = f'y = ScatterElements<axis=1, reduction="{name}">(a, places, c)'
    return typed(f"scatter_{name}", nodes, right, dtypes)


def _reduced(operator, function, dtypes=NUMBERS):
    def right(a, b, c):
        return reduce(function, a.T)

    return typed(operator, f"y = {operator}<keepdims=0>(a, last)", right, dtypes)


def _without_nan(nodes):
    """The standard doesn't say where NaN sorts, or what its sign is."""
    return f"real = Equal(a, a)  x = Where(real, a, c)  {nodes}"


def _real(a, c):
    return np.where(a == a, a, c)


def _largest(a, b, c):
    rows = _real(a, c).tolist()
    return np.array([sorted(range(4), key=lambda at: -row[at])[:2] for row in rows])


def _rows_swapped(a, b, c):
    return b[::-1]


def _at_least_three(a):
    """The omitted bound is the greatest finite number, but 16-bit floats are clipped as wider."""
    is_wide = a.dtype in (np.float32, np.float64)
    return np.maximum(np.minimum(a, np.finfo(a.dtype).max) if is_wide else a, a.dtype.type(3))


class TestArithmetic(Suite):
    cases = (
        _binary("add", "Add", np.add),
        _binary("sub", "Sub", np.subtract),
        _binary("mul", "Mul", np.multiply),
        _binary("div", "Div", _divide),
        _binary("mod", "Mod", np.mod),
        _binary("fmod", "Mod<fmod=1>", np.fmod),
        _binary("min", "Min", np.minimum),
        _binary("max", "Max", np.maximum),
        _binary("equal", "Equal", np.equal, SUPPORTED),
        _binary("less", "Less", np.less),
        _binary("at_least", "GreaterOrEqual", np.greater_equal),
        _binary("and", "BitwiseAnd", np.bitwise_and, INTEGERS),
        _binary("or", "BitwiseOr", np.bitwise_or, INTEGERS),
        _binary("xor", "BitwiseXor", np.bitwise_xor, INTEGERS),
        _binary("logical_xor", "Xor", np.logical_xor, [BOOL]),
        _binary("logical_and", "And", np.logical_and, [BOOL]),
        _binary("left", 'BitShift<direction="LEFT">', _shift(np.left_shift), INTEGERS),
        _binary("right", 'BitShift<direction="RIGHT">', _shift(np.right_shift), INTEGERS),
        typed("power", "y = Pow(a, c)", lambda a, b, c: a**c, (*FLOATS, *SIGNED[2:])),
        typed("power_of_number", "y = Pow(k, a)", _in_doubles(lambda a: 3**a), FLOATS),
        typed("clip", "y = Clip(a, k)", lambda a, b, c: _at_least_three(a), NUMBERS),
        typed(
            "where",
            "p = Where(mask, a, b)  q = Where(mask, k, p)  y = Where(mask, a, q)",
            lambda a, b, c: np.where(_CONSTANTS["mask"], a, b),
        ),
        _unary("Abs", np.abs, NUMBERS),
        typed("sign", _without_nan("y = Sign(x)"), lambda a, b, c: np.sign(_real(a, c)), NUMBERS),
        _unary("Neg", np.negative, (*SIGNED, *FLOATS)),
        _unary("BitwiseNot", np.invert, INTEGERS),
        _unary("Relu", lambda a: np.maximum(a, a.dtype.type(0)), (*SIGNED, *FLOATS)),
        _unary("IsNaN", np.isnan, list(FLOATS)),
        _unary("IsInf", np.isinf, list(FLOATS)),
        _unary("Round", np.rint),
        _unary("Expm1", np.expm1),
        _unary("Sigmoid", lambda a: 1 / (1 + np.exp(-a))),
        _unary("Softplus", lambda a: np.logaddexp(a, 0)),
        _unary("Elu", lambda a: np.where(a < 0, np.expm1(a), a)),
        _unary("LeakyRelu<alpha=0.25>", lambda a: np.where(a < 0, a / 4, a)),
        _unary("HardSigmoid", lambda a: np.clip(a / 5 + 0.5, 0, 1)),
        *map(_cast, SUPPORTED),
    )


class TestMovingAndReducing(Suite):
    cases = (
        typed("backwards", "y = Slice(a, last, far, last, back)", lambda a, b, c: a[:, ::-2]),
        typed("expand", "y = Expand(a, sizes)", lambda a, b, c: np.stack([a, a])),
        typed("tile", "y = Tile(a, twice)", lambda a, b, c: np.tile(a, (2, 1))),
        typed("gather", "y = Gather<axis=1>(a, pairs)", lambda a, b, c: a[:, [[1, 2], [0, 3]]]),
        typed("gather_nd", "y = GatherND(a, pairs)", lambda a, b, c: a[[1, 0], [2, 3]]),
        typed(
            "gather_elements",
            "y = GatherElements<axis=1>(a, places)",
            lambda a, b, c: np.take_along_axis(a, _INDICES, 1),
        ),
        typed("compress", "y = Compress<axis=1>(a, mask)", lambda a, b, c: a[:, ::3]),
        typed("nonzero", "y = NonZero(a)", lambda a, b, c: np.array(np.nonzero(a))),
        typed("triangle", "y = Trilu(a, one)", lambda a, b, c: np.triu(a, 1)),
        typed(
            "scatter",
            "y = ScatterElements<axis=1>(a, shuffle, b)",
            lambda a, b, c: np.take_along_axis(b, np.argsort(_CONSTANTS["shuffle"]), 1),
        ),
        typed("scatter_nd", "at = Unsqueeze(rows, last)  y = ScatterND(a, at, b)", _rows_swapped),
        _scattered("add", np.add),
        _scattered("mul", np.multiply),
        _scattered("min", np.minimum),
        _scattered("max", np.maximum),
        _reduced("ReduceSum", np.add),
        _reduced("ReduceProd", np.multiply),
        _reduced("ReduceMax", np.maximum, SUPPORTED),
        _reduced("ReduceMin", np.minimum, SUPPORTED),
        _reduced("ReduceLogSumExp", np.logaddexp, FLOATS),
        typed("cumsum", "y = CumSum(a, one)", lambda a, b, c: np.cumsum(a, 1, a.dtype), NUMBERS),
        typed("cumprod", "y = CumProd(a, one)", lambda a, b, c: np.cumprod(a, 1, a.dtype), NUMBERS),
        typed(
            "argmax",
            _without_nan("y = ArgMax<axis=1, keepdims=0>(x)"),
            lambda a, b, c: _largest(a, b, c)[:, 0],
            NUMBERS,
        ),
        typed("top_k", _without_nan("values, y = TopK(x, two)"), _largest, NUMBERS),
        typed(
            "unique",
            _without_nan("y = Unique(x)"),
            lambda a, b, c: np.array(sorted(set(_real(a, c).ravel().tolist())), a.dtype),
        ),
        typed(
            "matmul",
            "t = Transpose(c)  y = MatMul(c, t)",
            lambda a, b, c: (c @ c.T).astype(c.dtype),
            (*FLOATS, *SIGNED[2:], *UNSIGNED[2:]),
        ),
        typed(
            "einsum",
            'y = Einsum<equation="ij,kj">(c, c)',
            lambda a, b, c: (c @ c.T).astype(c.dtype),
            NUMBERS,
        ),
    )
