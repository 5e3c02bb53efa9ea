"""Translate both sides of a condition, and join what they give."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from types import MappingProxyType

from unonnx.codegen.frontend.items import common_form, pack, unpack
from unonnx.codegen.frontend.registry import Item
from unonnx.codegen.ir import dims, ops
from unonnx.codegen.ir.builder import building, cursor
from unonnx.codegen.ir.dims import Dim
from unonnx.codegen.ir.emptiness import zero_factors
from unonnx.codegen.ir.graph import Block, Invalid, Value

Side = Callable[[], list[Item]]

# The conditions of the branches around the node being translated, with their values there.
_decided: ContextVar[Mapping[Dim, int]] = ContextVar("decided", default=MappingProxyType({}))


class Diverges(ops.RanksDiffer):
    """The two sides can't be joined yet, though they may be after more of the graph."""


class RankDepends(Diverges):
    """A node that can be translated only where `condition` is decided. It mostly holds."""

    def __init__(self, condition: Dim, needed: str) -> None:
        super().__init__(needed)
        self.condition = condition


class Forked(Diverges):
    """A node whose two sides give different ranks. Each goes on alone through what follows.

    If that can't be done and there is a `needed`, the bundle takes only inputs that lead to `then`.
    """

    def __init__(self, condition: Dim, then: Side, otherwise: Side, needed: str) -> None:
        super().__init__(needed)
        self.condition, self.then, self.otherwise, self.needed = condition, then, otherwise, needed


class Final(list[Item]):
    """The model's own outputs. No node reads them, so their ranks may differ between paths."""

    def __init__(self, items: Iterable[Item], is_as_declared: bool) -> None:
        super().__init__(items)
        self.is_as_declared = is_as_declared


@contextmanager
def deciding(condition: Dim) -> Iterator[None]:
    """For translating what runs only if `condition` holds."""
    token = _decided.set({**_decided.get(), condition: 1, 1 - condition: 0})
    try:
        yield
    finally:
        _decided.reset(token)


def decided(condition: Dim) -> Dim:
    """`condition`, or its value if a branch around this point has tested it."""
    return _decided.get().get(condition, condition)


def choose(condition: Dim, then: Side, otherwise: Side) -> list[Item]:
    """A side that can't run on the shapes at hand becomes a check that the other is taken."""
    condition = decided(condition)
    if isinstance(condition, int):
        return then() if condition else otherwise()
    boundary = ops.new_boundary()
    sides: list[tuple[Dim, Block, list[Item]]] = []
    faults, filled = [], []
    for holds, side in ((condition, then), (1 - condition, otherwise)):
        try:
            with deciding(holds), building(Block()) as at:
                ops.not_empty(*_tested_as_filled(holds))
                sides.append((holds, at.block, side()))
            filled.append({factor for size in at.filled for factor in zero_factors(size)})
            at.block.filled = frozenset(filled[-1])
        except Invalid as fault:
            faults.append(fault)
    if not sides:
        raise faults[0]
    # What every side needs filled is so whichever of them runs.
    ops.not_empty(*sorted(filter(dims.is_nonnegative, set.intersection(*filled)), key=dims.age))
    if faults:
        ((holds, block, results),) = sides
        ops.require(holds, "The inputs lead to a branch that can't run on their shapes")
        cursor().block.nodes += block.nodes
        return results
    (_, first, ours), (_, second, theirs) = sides
    if len(ours) != len(theirs):
        raise Invalid("its branches give different numbers of results")
    forms = list(map(common_form, ours, theirs))
    for _, block, results in sides:
        with building(block):
            block.outputs = pack(results, forms)
    if isinstance(ours, Final) and isinstance(theirs, Final):
        usual = first if _is_usual(ours, theirs) else second
        joined = ops.join_branches(condition, first, second, boundary, usual)
        return Final(unpack(joined, forms), ours.is_as_declared or theirs.is_as_declared)
    try:
        return unpack(ops.join_branches(condition, first, second, boundary), forms)
    except ops.RanksDiffer as error:
        raise Diverges(str(error)) from error


def _tested_as_filled(condition: Dim) -> list[Dim]:
    """n, if `condition` is that the size n isn't zero."""
    test = dims.as_atom(1 - condition)
    return [*filter(dims.is_nonnegative, test.args)] if test and test.kind == "==" else []


def choose_or_fork(condition: Dim, then: Side, otherwise: Side, needed: str = "") -> list[Item]:
    """As `choose`, for a translation. Its results must be all that the node gives."""
    if isinstance(known := decided(condition), int):
        return then() if known else otherwise()
    try:
        return choose(condition, then, otherwise)
    except Diverges:
        raise Forked(condition, then, otherwise, needed) from None


def choose_among(number: Dim, cases: Mapping[int, Side]) -> list[Item]:
    """As `choose_or_fork`, for a number that is one of the keys."""
    (key, case), *others = cases.items()
    if not others:
        return case()
    return choose_or_fork(
        dims.equal(number, key), case, partial(choose_among, number, dict(others))
    )


def _is_usual(then: Final, otherwise: Final) -> bool:
    """Whether `then` has the ranks that the file declares, or else hasn't lost an axis of 1."""

    def merit(results: Final) -> tuple[bool, int]:
        return results.is_as_declared, sum(x.rank for x in results if isinstance(x, Value))

    return merit(then) >= merit(otherwise)
