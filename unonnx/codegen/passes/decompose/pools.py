"""Pools that a target's layers can't do, in terms of ones that they can or of slices."""

from unonnx.codegen.ir import dims, ops
from unonnx.codegen.ir.dtypes import FLOAT32, FLOAT64, FLOATS, lowest
from unonnx.codegen.ir.graph import Node, Value
from unonnx.codegen.ir.ops.sampling import widened
from unonnx.codegen.ir.ops.windows import full_pads, overhang, plain, pool_by_slices, search_windows


def max_pool(node: Node) -> Value:
    (x,), window = node.operands, node.attrs["window"]
    if x.dtype not in FLOATS:
        wide = ops.cast(x, FLOAT32 if x.dtype.itemsize < 4 else FLOAT64)
        return ops.cast(ops.max_pool(wide, window), x.dtype)
    if window != plain(window):
        padded = ops.pad(x, full_pads(x.shape[2:], window), value=lowest(x.dtype))
        return ops.max_pool(padded, plain(window))
    with ops.function("max_pool"):
        return pool_by_slices("max", x, window)


def avg_pool(node: Node) -> Value:
    (x,), (window, count_pads) = node.operands, node.attrs.values()
    if window == plain(window):
        with ops.function("avg_pool"):
            total = pool_by_slices("add", widened(x), window)
            return ops.cast(total / dims.product(window.kernel), x.dtype)
    sizes = x.shape[2:]
    mean = ops.avg_pool(ops.pad(x, full_pads(sizes, window)), plain(window), True)
    if count_pads and not window.ceil_mode:
        return mean
    ones = ops.pad(ops.full([1, 1, *sizes], 1, x.dtype), window.pads, value=int(count_pads))
    return mean / ops.avg_pool(ops.pad(ones, overhang(sizes, window)), plain(window), True)


def max_positions(node: Node) -> Value:
    (x,), window = node.operands, node.attrs["window"]
    return search_windows(x, plain(window), full_pads(x.shape[2:], window))


def response_norm(node: Node) -> Value:
    (x,), (size, (alpha, beta, bias)) = node.operands, node.attrs.values()
    squares = ops.reshape(x * x, [x.shape[0], 1, x.shape[1], dims.product(x.shape[2:])])
    window = ops.Window((size, 1), (1, 1), (1, 1), (((size - 1) // 2, size // 2), (0, 0)))
    mean = ops.reshape(ops.avg_pool(squares, window, True), x.shape)
    return x / ops.binary("pow", mean * alpha + bias, beta)
