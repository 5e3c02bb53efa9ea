"""Sizes for the dynamic axes of a model's inputs with which it can run.

A file doesn't declare them. So this starts from likely ones, and mends what the nodes object to.
"""

import operator
from collections.abc import Callable, Iterator, Mapping
from itertools import product
from math import prod
from typing import TypeAlias

from unonnx.codegen.ir import dims
from unonnx.codegen.ir.dims import Atom, Demand, Dim, Formula
from unonnx.codegen.ir.graph import Block, Model

# Axes of one name have one size. An axis without a name stands for itself.
_Axis: TypeAlias = str | Atom
_Sizes: TypeAlias = Mapping[_Axis, int]

_BATCHES = (2, 1)
_LENGTHS = (8, 32, 64, 224, 256, 512, 1024, 16000)
_LEAST_IMAGE = 64
_LEAST_SIGNAL = 512
_MOST_ELEMENTS = 2**24
_MOST_REPAIRS = 16
# What a fault in a branch counts for, since a run may go the other way.
_DOUBTFUL = 0.001
_FUNCTIONS: dict[str, Callable[..., int]] = {
    "//": operator.floordiv,
    "%": operator.mod,
    "min": min,
    "max": max,
    "broadcast": max,
    "and": operator.mul,
    "==": lambda difference: int(difference == 0),
    ">=": lambda difference: int(difference >= 0),
    "select": lambda condition, then, otherwise: then if condition else otherwise,
}


def example_shapes(model: Model) -> list[tuple[int, ...]]:
    search = _Search(model)
    best: tuple[float, _Sizes] | None = None
    for guess in search.guesses():
        found = search.repaired(guess)
        best = found if best is None or found[0] < best[0] else best
        if best[0] == 0:
            break
    assert best
    return search.shapes(best[1])


def _axis(atom: Atom) -> _Axis:
    return atom.label or atom


def _is_known(*sizes: Dim) -> bool:
    return all(symbol.kind == "input" for size in sizes for symbol in dims.symbols(size))


class _Evaluator:
    def __init__(self, sizes: _Sizes) -> None:
        self._sizes = sizes
        self._found: dict[Atom, int] = {}

    def __call__(self, size: Dim) -> int:
        return sum(factor * prod(map(self._atom, atoms)) for atoms, factor in dims.terms(size))

    def _atom(self, atom: Atom) -> int:
        if not atom.args:
            return self._sizes.get(_axis(atom), 1)
        if atom not in self._found:
            arguments = [*map(self, atom.args)]
            is_undefined = atom.kind in ("//", "%") and arguments[1] == 0
            self._found[atom] = 0 if is_undefined else _FUNCTIONS[atom.kind](*arguments)
        return self._found[atom]

    def meets(self, demand: Demand) -> bool:
        a, b = self(demand.a), self(demand.b)
        return a == b or (demand.may_broadcast and 1 in (a, b))


def _demands_of_nodes(block: Block, is_certain: bool) -> Iterator[Demand]:
    """What the code checks as it runs, and that no tensor is empty."""
    results = (value for node in block.nodes for value in node.outputs)
    for size in {n for value in results for n in value.shape if isinstance(n, Formula)}:
        # Not `at_least`, which takes for granted what every valid run has.
        yield Demand(Atom(">=", (size - 1,), 0, 1).dim, 1, False, is_certain)
    for node in block.nodes:
        if node.op == "require" and not node.inputs:
            yield Demand(node.attrs["condition"], 1, False, is_certain)
        for inner in node.blocks:
            yield from _demands_of_nodes(inner, False)


class _Search:
    def __init__(self, model: Model) -> None:
        self._inputs = list(model.input_values())
        atoms = {a: None for _, x in self._inputs for size in x.shape for a in dims.atoms(size)}
        self._axes = list(dict.fromkeys(map(_axis, atoms)))
        noted = [demand for atom in atoms for demand in atom.demands]
        demands = [*noted, *_demands_of_nodes(model.body, True)] if atoms else []
        self._demands = [d for d in dict.fromkeys(demands) if _is_known(d.a, d.b)]

    def shapes(self, sizes: _Sizes) -> list[tuple[int, ...]]:
        return [tuple(map(_Evaluator(sizes), value.shape)) for _, value in self._inputs]

    def guesses(self) -> Iterator[_Sizes]:
        for at, (length, batch) in enumerate(product(_LENGTHS, _BATCHES)):
            guess = self._guess(batch, length)
            if at == 0 or sum(map(prod, self.shapes(guess))) <= _MOST_ELEMENTS:
                yield guess

    def _guess(self, batch: int, length: int) -> _Sizes:
        sizes: dict[_Axis, int] = {}
        # Higher ranks first: only there does the first axis give itself away as the batch.
        for _, value in sorted(self._inputs, key=lambda entry: -entry[1].rank):
            least = 0
            if value.rank == 4 and value.shape[1] in (1, 3) and not isinstance(value.shape[3], int):
                least = _LEAST_IMAGE
            elif value.rank <= 2 and value.dtype.kind == "f" and value is self._inputs[0][1]:
                least = _LEAST_SIGNAL
            for position, size in enumerate(value.shape):
                for atom in dims.atoms(size):
                    is_batch = "batch" in atom.label.lower() or position == 0 < value.rank - 1
                    sizes.setdefault(_axis(atom), batch if is_batch else max(length, least))
        return {**sizes, **self._totals(sizes)}

    def _totals(self, sizes: _Sizes) -> _Sizes:
        """A decoder's mask covers the past tokens and the new ones."""
        names = [axis for axis in sizes if isinstance(axis, str)]
        totals: dict[_Axis, int] = {}
        for name in names:
            parts = [part.strip() for part in name.split("+")]
            if len(parts) > 1:
                counts = (int(p) if p.isdecimal() else sizes.get(p, sizes[name]) for p in parts)
                totals[name] = min(sum(counts), 2 * _LENGTHS[-1])
            elif name.startswith("total") and any(other.startswith("past") for other in names):
                totals[name] = 2 * sizes[name]
        return totals

    def _faults(self, sizes: _Sizes) -> list[Demand]:
        evaluate = _Evaluator(sizes)
        return [demand for demand in self._demands if not evaluate.meets(demand)]

    def _cost(self, sizes: _Sizes) -> float:
        faults = self._faults(sizes)
        certain = sum(demand.is_certain for demand in faults)
        return certain + _DOUBTFUL * (len(faults) - certain)

    def repaired(self, sizes: _Sizes) -> tuple[float, _Sizes]:
        """Change one axis at a time, for as long as that leaves fewer faults."""
        cost = self._cost(sizes)
        for _ in range(_MOST_REPAIRS):
            changes = {c for fault in self._faults(sizes) for c in self._changes(sizes, fault)}
            # Of changes that do equally well, one to a later input is taken, such as a cache.
            ranked = (
                (self._cost({**sizes, self._axes[at]: size}), size == 1, -at, size)
                for at, size in changes
            )
            best = min(ranked, default=None)
            if best is None or best[0] >= cost:
                break
            cost, sizes = best[0], {**sizes, self._axes[-best[2]]: best[3]}
        return cost, sizes

    def _changes(self, sizes: _Sizes, fault: Demand) -> Iterator[tuple[int, int]]:
        """For each axis in a fault, the size that mends it if it grows evenly with the axis."""
        gap = fault.a - fault.b
        test = dims.as_atom(fault.a)
        if test and test.kind in ("==", ">=") and fault.b == 1:
            gap = test.args[0]
        axes = set(map(_axis, dims.symbols(gap)))
        for axis in axes & sizes.keys():
            start, step = sizes[axis], _LENGTHS[2]
            here, there = (_Evaluator({**sizes, axis: n})(gap) for n in (start, start + step))
            if here != there and 0 < (size := start + here * step // (here - there)) < 2**20:
                yield self._axes.index(axis), size
