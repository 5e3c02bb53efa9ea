"""Take expressions apart, whichever way an exporter ordered and grouped them."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field

from unonnx.codegen.ir.dtypes import BFLOAT16, FLOAT16, FLOATS
from unonnx.codegen.ir.graph import Node, Value
from unonnx.codegen.passes.rewriting import made_by, used_once


def either_order(node: Node | None) -> Iterator[tuple[Value, Value]]:
    if node:
        a, b = node.operands
        yield from ((a, b), (b, a))


def number(value: Value, beside: Value) -> float | None:
    """`value` as a finite number, if combining it with `beside` adds no axis."""
    scalar = value.scalar if value.rank <= beside.rank and value.dtype in FLOATS else None
    return scalar if scalar is not None and math.isfinite(scalar) else None


def is_close(actual: float | None, expected: float, like: Value) -> bool:
    """Equal but for how the dtype, or six written digits, round it."""
    tolerance = {FLOAT16: 1e-3, BFLOAT16: 8e-3}.get(like.dtype, 2e-6)
    return actual is not None and math.isclose(actual, expected, rel_tol=tolerance)


def plus_number(value: Value) -> tuple[Value, float] | None:
    """x and c, where `value` is x + c."""
    for x, other in either_order(made_by(value, "add")):
        if (addend := number(other, x)) is not None:
            return x, addend
    return None


@dataclass
class Product:
    """scale * factors[0] * factors[1] * ..."""

    scale: float = 1.0
    factors: list[Value] = field(default_factory=list)

    def is_only(self, scale: float, *factors: Value) -> bool:
        same = sorted(map(id, self.factors)) == sorted(map(id, factors))
        return same and is_close(self.scale, scale, factors[0])


def product_of(value: Value, whole: Value | None = None, depth: int = 5) -> Product:
    """Multiply out `value`, going neither into `whole` nor into results that others read."""
    node = made_by(value, "mul", "div", "pow")
    if node is None or value is whole or depth == 0:
        return Product(1.0, [value])

    def inside(operand: Value) -> Product:
        return (
            product_of(operand, whole, depth - 1) if used_once(operand) else Product(1, [operand])
        )

    a, b = node.operands
    right = number(b, a)
    if node.op == "pow":
        return Product(1.0, [a] * int(right) if right in (2, 3) and right else [value])
    if right is not None and right != 0:
        rest = inside(a)
        return Product(rest.scale * right if node.op == "mul" else rest.scale / right, rest.factors)
    if node.op == "div":
        return Product(1.0, [value])
    if (left := number(a, b)) is not None:
        rest = inside(b)
        return Product(rest.scale * left, rest.factors)
    first, second = inside(a), inside(b)
    return Product(first.scale * second.scale, first.factors + second.factors)


def scaled(value: Value) -> tuple[Value, float]:
    """x and c, where `value` is c * x. c is 1 if nothing can be taken out."""
    scale = 1.0
    while node := made_by(value, "mul", "div"):
        pairs = list(either_order(node))[: 2 if node.op == "mul" else 1]
        found = [(x, factor) for x, other in pairs if (factor := number(other, x))]
        if not found:
            break
        value, factor = found[0]
        scale = scale * factor if node.op == "mul" else scale / factor
    return value, scale


def per_axis(weight: Value, x: Value, axis: int) -> bool:
    """Whether `weight` is stored, and has one element for each position along `axis` of `x`."""
    if not weight.is_stored or weight.rank > x.rank or weight.size != x.shape[axis]:
        return False
    aligned = (1,) * (x.rank - weight.rank) + weight.shape
    return aligned[axis] == weight.size and (weight.size != 1 or weight.is_weight)
