"""Host integers: axis sizes and the arithmetic on them, as polynomials over symbols.

`==` compares formulas. `equal` and `at_least` build conditions, which are 0 or 1.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from itertools import count
from typing import NamedTuple, TypeAlias

# No axis is taken to be longer, so that a slice up to INT32_MAX means "to the end".
MAX_SIZE = 2**31 - 1
_serials = count()


class Atom:
    """A factor that polynomial arithmetic can't look into: a symbol, or a function of sizes."""

    def __init__(self, kind: str, args: tuple[Dim, ...], low: int, high: int, label: str = ""):
        self.kind, self.args, self.low, self.high, self.label = kind, args, low, high, label
        self.serial = next(_serials)
        # Equal functions of this atom are one object, so that identity can compare them.
        self.derived: dict[tuple[str, tuple[Dim, ...]], Atom] = {}
        # The formulas that begin with this atom and that a valid run makes positive.
        self.positive: set[Formula] = set()
        # For a symbol: what nodes need of sizes that are made of it.
        self.demands: set[Demand] = set()
        self.symbols: frozenset[Atom] = (
            frozenset().union(*map(symbols, args)) if args else frozenset([self])
        )

    @property
    def dim(self) -> Formula:
        return Formula((((self,), 1),))

    def __repr__(self) -> str:
        return f"{self.kind}{self.args}" if self.args else self.label or f"n{self.serial}"


Monomial: TypeAlias = tuple[Atom, ...]


class Formula:
    """An integer that is known only at run time: a sum of products of atoms."""

    __slots__ = ("_hash", "terms")

    def __init__(self, terms: tuple[tuple[Monomial, int], ...]) -> None:
        self.terms = terms
        self._hash = hash(terms)

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Formula) and self.terms == other.terms

    def __repr__(self) -> str:
        products = (([str(k)] if k != 1 or not m else []) + [*map(repr, m)] for m, k in self.terms)
        return " + ".join("*".join(product) for product in products)

    def __bool__(self) -> bool:
        raise TypeError(f"{self} is known only at run time")

    def __add__(self, other: Dim) -> Dim:
        if not isinstance(other, int | Formula):
            return NotImplemented
        return from_terms([*self.terms, *terms(other)])

    def __mul__(self, other: Dim) -> Dim:
        if not isinstance(other, int | Formula):
            return NotImplemented
        return from_terms(
            (tuple(sorted(a + b, key=lambda atom: atom.serial)), j * k)
            for a, j in self.terms
            for b, k in terms(other)
        )

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Dim:
        return self * -1

    def __sub__(self, other: Dim) -> Dim:
        return self + -other if isinstance(other, int | Formula) else NotImplemented

    def __rsub__(self, other: Dim) -> Dim:
        return -self + other

    def __floordiv__(self, other: Dim) -> Dim:
        return _floor_divide(self, other)

    def __rfloordiv__(self, other: Dim) -> Dim:
        return _floor_divide(other, self)

    def __mod__(self, other: Dim) -> Dim:
        return _remainder(self, other)

    def __rmod__(self, other: Dim) -> Dim:
        return _remainder(other, self)


Dim: TypeAlias = int | Formula
Shape: TypeAlias = tuple[Dim, ...]


class Demand(NamedTuple):
    """Two sizes that a node needs to be equal."""

    a: Dim
    b: Dim
    may_broadcast: bool
    # Every run passes the node.
    is_certain: bool


def axis_size(label: str = "") -> Formula:
    """A new symbol for the size of an axis of a graph input."""
    return Atom("input", (), 0, MAX_SIZE, label).dim


def unknown_size(label: str = "") -> Formula:
    """A new symbol for a size that follows from the data. It may well be zero."""
    return Atom("size", (), 0, MAX_SIZE, label).dim


def unknown_int(low: int = -(2**63), high: int = 2**63 - 1, label: str = "") -> Formula:
    """A new symbol for a number that is read from a tensor."""
    return Atom("int", (), low, high, label).dim


def unknown_flag(label: str) -> Formula:
    """A new symbol for a condition that is read from a bool tensor, and stays a bool."""
    return Atom("flag", (), 0, 1, label).dim


def is_flag(dim: Dim) -> bool:
    atom = as_atom(dim)
    return atom is not None and atom.kind == "flag"


def terms(dim: Dim) -> tuple[tuple[Monomial, int], ...]:
    if isinstance(dim, Formula):
        return dim.terms
    return (((), dim),) if dim else ()


def from_terms(items: Iterable[tuple[Monomial, int]]) -> Dim:
    summed: dict[Monomial, int] = {}
    for monomial, factor in items:
        summed[monomial] = summed.get(monomial, 0) + factor
    kept = [term for term in summed.items() if term[1]]
    if not any(monomial for monomial, _ in kept):
        return summed.get((), 0)
    kept.sort(key=lambda term: (-len(term[0]), [atom.serial for atom in term[0]]))
    return Formula(tuple(kept))


def as_atom(dim: Dim) -> Atom | None:
    match terms(dim):
        case (((atom,), 1),):
            return atom
    return None


def atoms(dim: Dim) -> Iterator[Atom]:
    return (atom for monomial, _ in terms(dim) for atom in monomial)


def symbols(dim: Dim) -> frozenset[Atom]:
    return frozenset().union(*(atom.symbols for atom in atoms(dim)))


def offset(dim: Dim) -> int:
    return dict(terms(dim)).get((), 0)


def bounds(dim: Dim) -> tuple[int, int]:
    """The least and the greatest value that `dim` can take, or something wider."""
    low = high = 0
    for monomial, factor in terms(dim):
        least = most = factor
        for atom in monomial:
            corners = [a * b for a in (least, most) for b in (atom.low, atom.high)]
            least, most = min(corners), max(corners)
        low, high = low + least, high + most
    return low, high


def is_nonnegative(dim: Dim) -> bool:
    return bounds(dim)[0] >= 0


def follows_data(size: Dim) -> bool:
    """Whether `size` depends on more than the inputs' shapes, as a count of detections does."""
    return size == 0 or any(symbol.kind != "input" for symbol in symbols(size))


def product(sizes: Iterable[Dim]) -> Dim:
    result: Dim = 1
    for size in sizes:
        result = result * size
    return result


def _apply(kind: str, args: tuple[Dim, ...], low: int, high: int, label: str = "") -> Dim:
    if low == high:
        return low
    table = next(atom for arg in args for atom in atoms(arg)).derived
    if (kind, args) not in table:
        table[kind, args] = Atom(kind, args, low, high, label)
    atom = table[kind, args]
    atom.low = max(atom.low, low)  # More may be known of its arguments by now.
    return atom.dim


def exact_quotient(dividend: Dim, divisor: Dim) -> Dim | None:
    """The polynomial that gives `dividend` when multiplied by `divisor`, if there is one."""
    if divisor == 0:
        return None
    lead, lead_factor = terms(divisor)[0]
    quotient: Dim = 0
    while dividend != 0:
        monomial, factor = terms(dividend)[0]
        rest = list(monomial)
        for atom in lead:
            if atom not in rest:
                return None
            rest.remove(atom)
        if factor % lead_factor:
            return None
        step = from_terms([(tuple(rest), factor // lead_factor)])
        quotient, dividend = quotient + step, dividend - step * divisor
    return quotient


def _floor_divide(a: Dim, b: Dim) -> Dim:
    if (quotient := exact_quotient(a, b)) is not None:
        return quotient
    low, high = bounds(a)
    if isinstance(b, Formula):
        reach = max(abs(low), abs(high))
        return _apply("//", (a, b), 0 if low >= 0 and is_nonnegative(b) else -reach, reach)
    if b < 0:
        return -a // -b
    constant = offset(a)
    common = math.gcd(b, *(factor for _, factor in terms(a - constant)))
    if common > 1:
        reduced = from_terms((monomial, k // common) for monomial, k in terms(a - constant))
        return (reduced + constant // common) // (b // common)
    inner = as_atom(a - constant)
    if inner and inner.kind == "//" and isinstance(inner.args[1], int):
        return (inner.args[0] + constant * inner.args[1]) // (inner.args[1] * b)
    return _apply("//", (a, b), low // b, high // b)


def _remainder(a: Dim, b: Dim) -> Dim:
    if isinstance(b, int) and exact_quotient(a - offset(a), b) is not None:
        return offset(a) % b
    low, high = bounds(b)
    if is_nonnegative(a) and is_nonnegative(b - a - 1):
        return a
    return _apply("%", (a, b), min(low + 1, 0), max(high - 1, 0))


def ceil_divide(a: Dim, b: Dim) -> Dim:
    """For a positive `b`."""
    return (a + b - 1) // b


def _ordered(a: Dim, b: Dim) -> bool:
    """Whether a <= b always holds."""
    if is_nonnegative(b - a):
        return True
    left, right = as_atom(a), as_atom(b)
    if left and left.kind == "min" and any(is_nonnegative(b - arg) for arg in left.args):
        return True
    return bool(right and right.kind == "max" and any(is_nonnegative(x - a) for x in right.args))


def age(dim: Dim) -> tuple[int, ...]:
    """Sorts simple and early formulas first, and numbers last."""
    serials = [atom.serial for atom in atoms(dim)]
    return (not serials, len(terms(dim)), *serials)


def minimum(a: Dim, b: Dim) -> Dim:
    if _ordered(a, b) or _ordered(b, a):
        return a if _ordered(a, b) else b
    lows, highs = zip(bounds(a), bounds(b), strict=True)
    return _apply("min", tuple(sorted((a, b), key=age)), min(lows), min(highs))


def maximum(a: Dim, b: Dim) -> Dim:
    if _ordered(a, b) or _ordered(b, a):
        return b if _ordered(a, b) else a
    lows, highs = zip(bounds(a), bounds(b), strict=True)
    return _apply("max", tuple(sorted((a, b), key=age)), max(lows), max(highs))


def clamp(dim: Dim, low: Dim, high: Dim) -> Dim:
    return minimum(maximum(dim, low), high)


def equal(a: Dim, b: Dim) -> Dim:
    difference = a - b
    low, high = bounds(difference)
    if low > 0 or high < 0 or low == high:
        return int(low == high == 0)
    if (low, high) in ((0, 1), (-1, 0)) and _is_condition(a) and isinstance(b, int):
        return a if b else 1 - a
    if terms(difference)[0][1] < 0:
        difference = -difference
    return _apply("==", (difference,), 0, 1)


def at_least(a: Dim, b: Dim) -> Dim:
    low, high = bounds(a - b)
    return _apply(">=", (a - b,), int(low >= 0), int(high >= 0))


def less(a: Dim, b: Dim) -> Dim:
    return 1 - at_least(a, b)


def _is_condition(dim: Dim) -> bool:
    return bounds(dim) == (0, 1)


def both(a: Dim, b: Dim) -> Dim:
    if isinstance(a, int) or isinstance(b, int):
        return a * b
    return a if a == b else _apply("and", (a, b), 0, 1)


def either(a: Dim, b: Dim) -> Dim:
    return 1 - both(1 - a, 1 - b)


def one_of(dim: Dim, options: Iterable[Dim]) -> Dim:
    found: Dim = 0
    for option in options:
        found = either(found, equal(dim, option))
    return found


def select(condition: Dim, then: Dim, otherwise: Dim) -> Dim:
    if isinstance(condition, int):
        return then if condition else otherwise
    if then == otherwise:
        return then
    test = as_atom(condition) or as_atom(1 - condition)
    if test and test.kind == ">=":  # A choice between two numbers by their order.
        first, second = (then, otherwise) if as_atom(condition) else (otherwise, then)
        if test.args[0] - (first - second) in (0, -1):
            return maximum(first, second)
        if test.args[0] - (second - first) in (0, -1):
            return minimum(first, second)
    if (then, otherwise) in ((1, 0), (0, 1)):
        return condition if then == 1 else 1 - condition
    lows, highs = zip(bounds(then), bounds(otherwise), strict=True)
    return _apply("select", (condition, then, otherwise), min(lows), max(highs))


def pick(index: Dim, options: Shape) -> Dim:
    """options[index], for an index that is in range and not negative."""
    result = options[-1]
    for position in reversed(range(len(options) - 1)):
        result = select(equal(index, position), options[position], result)
    return result


def wrap(index: Dim, size: Dim) -> Dim:
    """Count a negative index from the end."""
    return select(at_least(index, 0), index, index + size)


def merge(a: Dim, b: Dim) -> Dim | None:
    """The better formula of two sizes that a valid run makes equal, or None if none can."""
    if a == b:
        return a
    low, high = bounds(a - b)
    return min(a, b, key=_preference) if low <= 0 <= high else None


def _preference(dim: Dim) -> tuple[int, ...]:
    """Numbers, then simple formulas, then those of the first input, which most tensors share."""
    first = min((symbol.serial for symbol in symbols(dim)), default=0)
    return (isinstance(dim, Formula), len(terms(dim)), first, *age(dim))


def same_label(a: Dim, b: Dim) -> bool:
    """Whether the file gives both one name. They may differ all the same, if one broadcasts."""
    left, right = as_atom(a), as_atom(b)
    return bool(left and right and left.label and left.label == right.label)


def broadcast(a: Dim, b: Dim) -> Dim | None:
    """The size that two axes broadcast to, or None if they can't."""
    if a == 1 or b == 1 or a == b:
        return b if a == 1 else a
    if isinstance(a, int) and isinstance(b, int):
        return None
    for size, other in sorted(((a, b), (b, a)), key=lambda pair: _preference(pair[0])):
        if equal(size, 1) == 0:
            return None if one_of(other, (size, 1)) == 0 else size
    members = {*_members(a), *_members(b)}
    kept = sorted((size for size in members if not _is_cut_to(size, members)), key=age)
    if len(kept) == 1:
        return kept[0]
    label = next(atoms(kept[0])).label if all(same_label(kept[0], size) for size in kept) else ""
    least = min(1, *(max(bounds(size)[0], 0) for size in kept))
    return _apply("broadcast", tuple(kept), least, MAX_SIZE, label)


def _members(dim: Dim) -> Shape:
    atom = as_atom(dim)
    return atom.args if atom and atom.kind == "broadcast" else (dim,)


def _is_cut_to(size: Dim, members: set[Dim]) -> bool:
    """Whether `size` is that of a table cut to the others, and so adds nothing to them."""
    atom = as_atom(size)
    if not (atom and atom.kind == "min" and isinstance(atom.args[1], int) and atom.args[1] > 1):
        return False
    return members.issuperset(_members(atom.args[0]))
