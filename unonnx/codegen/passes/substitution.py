"""Put formulas in the place of symbols, wherever nodes and values speak of them."""

from collections.abc import Callable, Mapping
from functools import reduce
from operator import floordiv, mod
from typing import Any

import numpy as np

from unonnx.codegen.ir import dims
from unonnx.codegen.ir.dims import Atom, Dim, Formula
from unonnx.codegen.ir.graph import Block


def _broadcast(*sizes: Dim) -> Dim:
    return reduce(lambda a, b: a if (size := dims.broadcast(a, b)) is None else size, sizes)


FUNCTIONS: dict[str, Callable[..., Dim]] = {
    "//": floordiv,
    "%": mod,
    "min": dims.minimum,
    "max": dims.maximum,
    "==": lambda difference: dims.equal(difference, 0),
    ">=": lambda difference: dims.at_least(difference, 0),
    "and": dims.both,
    "select": dims.select,
    "broadcast": _broadcast,
}


class Substitution:
    def __init__(self, symbols: Mapping[Atom, Dim]) -> None:
        self._atoms = dict(symbols)

    def __call__(self, size: Dim) -> Dim:
        if isinstance(size, int):
            return size
        products = (k * dims.product(map(self._atom, atoms)) for atoms, k in dims.terms(size))
        return sum(products)

    def _atom(self, atom: Atom) -> Dim:
        if atom not in self._atoms:
            self._atoms[atom] = self._function(atom, tuple(map(self, atom.args)))
        return self._atoms[atom]

    def _function(self, atom: Atom, args: tuple[Dim, ...]) -> Dim:
        return atom.dim if args == atom.args else FUNCTIONS[atom.kind](*args)

    def apply_to_block(self, block: Block) -> None:
        values = [x for inner in block.with_nested() for x in (*inner.inputs, *inner.outputs)]
        for inner in block.with_nested():
            inner.filled = frozenset(map(self, inner.filled))
        for node in block.walk():
            node.attrs = {key: self._attribute(item) for key, item in node.attrs.items()}
            values += [*node.operands, *node.outputs]
        for value in dict.fromkeys(values):
            value.shape = tuple(map(self, value.shape))
            if value.sizes is not None:
                sizes = np.array([self(size) for size in value.sizes.flat], dtype=object)
                value.sizes = sizes.reshape(value.sizes.shape)

    def _attribute(self, item: Any) -> Any:
        if type(item) is tuple:
            return tuple(map(self._attribute, item))
        return self(item) if isinstance(item, Formula) else item
