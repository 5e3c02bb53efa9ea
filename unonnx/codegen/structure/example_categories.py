"""Values for example inputs, where an encoder raises for a category that it doesn't know."""

from collections.abc import Iterator

from unonnx.codegen.ir.graph import Block, Value
from unonnx.codegen.passes.rewriting import made_by

# The last operand's elements stay in their order. A "where" only puts something in for NaN.
_KEEPING = ("cast", "reshape", "where")


def known_categories(body: Block) -> dict[Value, int]:
    """For the inputs that such encoders read, a number that all of those know, if there is one."""
    known: dict[Value, set[int]] = {}
    for node in body.nodes:
        if node.op == "known_categories" and (test := made_by(node.operands[0], "equal")):
            x, categories = test.operands
            numbers = set(
                categories.constant.load().ravel().tolist() if categories.constant else ()
            )
            for column in range(_width(x)):
                for source in _sources(x, column):
                    known[source] = known.get(source, numbers) & numbers
    return {value: min(numbers) for value, numbers in known.items() if numbers}


def _width(x: Value) -> int:
    return x.shape[1] if x.rank > 1 and isinstance(x.shape[1], int) else 1


def _sources(x: Value, column: int) -> Iterator[Value]:
    """The input that a column comes from, if it can be followed."""
    if (node := x.producer) is None:
        yield x
    elif node.op in _KEEPING:
        yield from _sources(node.operands[-1], column)
    elif node.op == "subscript":
        start, _, step = dict(node.attrs["spans"]).get(1, (0, None, 1))
        if isinstance(position := start + column * step, int):
            yield from _sources(node.operands[0], position)
    elif node.attrs.get("axis") != 1:
        return
    elif node.op == "concat":
        for part in node.operands:
            if 0 <= column < _width(part):
                yield from _sources(part, column)
            column -= _width(part)
    elif node.op == "split":
        before = node.outputs[: node.outputs.index(x)]
        yield from _sources(node.operands[0], column + sum(map(_width, before)))
    elif node.op == "take" and (positions := node.operands[1].constant):
        yield from _sources(node.operands[0], int(positions.load().flat[column]))
    elif isinstance(start := node.attrs.get("start", node.attrs.get("position")), int):
        yield from _sources(node.operands[0], start + column * node.attrs.get("step", 1))
