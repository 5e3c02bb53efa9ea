"""Write host integers in terms of what a function has at hand."""

import math
from abc import ABC, abstractmethod
from collections import ChainMap
from collections.abc import Callable
from typing import NamedTuple

from unonnx.codegen.ir import dims
from unonnx.codegen.ir.dims import Atom, Dim
from unonnx.codegen.source.code import Code, Var, code, infix

_CONDITIONS = ("==", ">=", "and")


class Number(NamedTuple):
    """Rust keeps sizes as usize and needs i64 for what may be negative. Python has one kind."""

    code: Code
    is_signed: bool = False
    is_literal: bool = False


class IntegerSyntax(ABC):
    conjunction: str
    disjunction: str
    # Templates for the opposite of a bool, and for a bool as a size.
    negation: str
    from_bool: str

    @abstractmethod
    def convert(self, number: Number, signed: bool) -> Code: ...

    @abstractmethod
    def apply(self, atom: Atom, operands: list[Code], signed: bool) -> Code:
        """An atom of kind "//", "%", "min" or "max"."""

    @abstractmethod
    def select(self, condition: Code, then: Number, otherwise: Number, signed: bool) -> Code: ...

    def clamp(self, number: Code, low: Code, high: Code) -> Code:
        return code("min(max({}, {}), {})", number, low, high)

    def ceil_divide(self, dividend: Code, divisor: Code) -> Code | None:
        """For unsigned operands, if the language has a way to say it."""
        return None

    def divides(self, dividend: Code, divisor: Code, holds: bool) -> Code:
        """For unsigned operands."""
        return code("{} % {} == 0" if holds else "{} % {} != 0", dividend, divisor)


class Integers:
    """The integers that are in scope in one function."""

    def __init__(
        self,
        syntax: IntegerSyntax,
        declare: Callable[[Code, str], Var],
        ask_caller: Callable[[Dim], Var],
    ) -> None:
        self.syntax, self.declare, self.ask_caller = syntax, declare, ask_caller
        self.known: ChainMap[Dim, Number] = ChainMap()

    def offer(self, dim: Dim, var: Var, is_signed: bool = False) -> None:
        if not isinstance(dim, int) and dim not in self.known:
            self.known[dim] = Number(code("{}", var), is_signed)

    def size(self, dim: Dim) -> Code:
        """An integer that a valid run never makes negative."""
        return self.syntax.convert(self.number(dim, is_size=True), False)

    def signed(self, dim: Dim) -> Code:
        return self.syntax.convert(self.number(dim), True)

    def natural(self, dim: Dim) -> Code:
        """In the type that a parameter or result for `dim` has."""
        if dims.is_flag(dim):
            return (self.known.get(dim) or self._from_caller(dim)).code
        return self.size(dim) if dims.is_nonnegative(dim) else self.signed(dim)

    def is_at_hand(self, dim: Dim) -> bool:
        return dim in self.known or all(atom.dim in self.known for atom in dims.atoms(dim))

    def _is_local(self, dim: Dim) -> bool:
        return dim in self.known or all(
            atom.dim in self.known or (atom.args and all(map(self._is_local, atom.args)))
            for atom in dims.atoms(dim)
        )

    def number(self, dim: Dim, is_size: bool = False) -> Number:
        if isinstance(dim, int):
            return Number(code("{}", dim), dim < 0, is_literal=True)
        if dims.is_flag(dim):
            return Number(code(self.syntax.from_bool, self.natural(dim)))
        if dim in self.known:
            return self.known[dim]
        if not self.is_at_hand(dim):
            if indirect := self._from_known(dim, is_size):
                return indirect
            if not any(self._is_local(symbol.dim) for symbol in dims.symbols(dim)):
                return self._from_caller(dim)
        if atom := dims.as_atom(dim):
            return self._atom(atom)
        return self._sum(
            [(k, [self.number(a.dim) for a in m]) for m, k in dims.terms(dim)],
            is_size or dims.is_nonnegative(dim),
        )

    def _from_caller(self, dim: Dim) -> Number:
        atom = dims.as_atom(dim - dims.offset(dim))
        if atom and dims.offset(dim):  # Ask for the plain size, which others may need as well.
            terms = [(1, [self.number(atom.dim)]), (dims.offset(dim), [])]
            return self._sum(terms, dims.is_nonnegative(dim))
        number = Number(code("{}", self.ask_caller(dim)), not dims.is_nonnegative(dim))
        self.known.maps[-1][dim] = number
        return number

    def _from_known(self, dim: Dim, is_size: bool) -> Number | None:
        """As a multiple of a size at hand, or as that size and a little more."""
        for known in [size for size in self.known if not dims.as_atom(size)]:
            quotient, rest = dims.exact_quotient(dim, known), dim - known
            number = self.known[known]
            if isinstance(quotient, int) and quotient:
                return self._sum([(quotient, [number])], is_size)
            if quotient is not None and self._is_local(quotient):
                return self._sum([(1, [number, self.number(quotient)])], is_size)
            if self.is_at_hand(rest):
                others = [(k, [self.number(a.dim) for a in m]) for m, k in dims.terms(rest)]
                return self._sum([(1, [number]), *others], is_size or dims.is_nonnegative(dim))
        return None

    def _sum(self, terms: list[tuple[int, list[Number]]], is_nonnegative: bool) -> Number:
        has_signed = any(number.is_signed for _, factors in terms for number in factors)
        has_minus = [factor < 0 for factor, _ in terms]
        signed = has_signed or all(has_minus) or (any(has_minus) and not is_nonnegative)
        total: Code | None = None
        for factor, numbers in sorted(terms, key=lambda term: term[0] < 0):  # Never dip below zero.
            operands = [self.syntax.convert(number, signed) for number in numbers]
            if abs(factor) != 1 or not operands:
                operands.insert(0, code("{}", abs(factor)))
            term = infix("*", operands)
            if total is None:
                total = code("-{}", term) if factor < 0 else term
            else:
                total = infix("-" if factor < 0 else "+", [total, term])
        assert total
        return Number(total, signed)

    def _alike(self, *sizes: Dim) -> tuple[list[Code], bool]:
        numbers = [self.number(size) for size in sizes]
        signed = any(number.is_signed for number in numbers)
        return [self.syntax.convert(number, signed) for number in numbers], signed

    def _atom(self, atom: Atom) -> Number:
        if not atom.args:
            return self._from_caller(atom.dim)
        size = self.known.get(atom.args[0])
        if atom.kind in ("min", "max") and atom.args[1] == 0 and size and not size.is_signed:
            # An axis has this size, so it isn't negative, whatever its formula might suggest.
            return size if atom.kind == "max" else self.number(0)
        expression, signed = self._function(atom)
        self.offer(atom.dim, self.declare(expression, "size"), signed)
        return self.known[atom.dim]

    def _function(self, atom: Atom) -> tuple[Code, bool]:
        if atom.kind in _CONDITIONS:
            one, zero = self.number(1), self.number(0)
            return self.syntax.select(self._test(atom, True), one, zero, False), False
        if atom.kind == "select":
            return self._select(*atom.args)
        if atom.kind == "broadcast":
            size: Dim = atom.args[0]
            for other in atom.args[1:]:
                size = dims.select(dims.equal(other, 1), size, other)
            return self.size(size), False
        inner = dims.as_atom(atom.args[0])
        if inner and {atom.kind, inner.kind} == {"min", "max"} and inner.dim not in self.known:
            low, high = (inner.args[1], atom.args[1])[:: 1 if atom.kind == "min" else -1]
            if isinstance(low, int) and isinstance(high, int):
                operands, signed = self._alike(inner.args[0], low, high)
                return self.syntax.clamp(*operands), signed
        if atom.kind == "//":
            dividend, divisor = atom.args
            rest = dividend - divisor + 1
            if (
                len(dims.terms(rest)) < len(dims.terms(dividend))
                or dims.offset(dividend) + 1 == divisor
            ):
                operands, signed = self._alike(rest, divisor)
                if not signed and (rounded := self.syntax.ceil_divide(*operands)):
                    return rounded, False
        operands, signed = self._alike(*atom.args)
        return self.syntax.apply(atom, operands, signed), signed

    def _select(self, condition: Dim, then: Dim, otherwise: Dim) -> tuple[Code, bool]:
        a, b = self.number(then), self.number(otherwise)
        signed = a.is_signed or b.is_signed
        return self.syntax.select(self.condition(condition), a, b, signed), signed

    def condition(self, dim: Dim, holds: bool = True) -> Code:
        """A truth value for `dim`, which is 0 or 1, or with `holds` false for its opposite."""
        atom = dims.as_atom(dim)
        if not atom and dims.as_atom(1 - dim):
            return self.condition(1 - dim, not holds)
        if dims.is_flag(dim):
            return code("{}" if holds else self.syntax.negation, self.natural(dim))
        is_near = self._is_local(dim) or any(self._is_local(s.dim) for s in dims.symbols(dim))
        if not atom or atom.kind not in _CONDITIONS or not is_near:
            return code("{} != 0" if holds else "{} == 0", self.number(dim).code)
        return self._test(atom, holds)

    def _test(self, atom: Atom, holds: bool) -> Code:
        if atom.kind == "and":
            word = self.syntax.conjunction if holds else self.syntax.disjunction
            return infix(word, [self.condition(arg, holds) for arg in atom.args])
        return self._comparison(atom.kind, atom.args[0], holds)

    def _comparison(self, kind: str, difference: Dim, holds: bool) -> Code:
        if kind == "==":
            difference //= math.gcd(*(factor for _, factor in dims.terms(difference)))
        remainder = dims.as_atom(difference)
        if kind == "==" and remainder and remainder.kind == "%" and difference not in self.known:
            operands, signed = self._alike(*remainder.args)
            if not signed:
                return self.syntax.divides(operands[0], operands[1], holds)
        operator = {"==": ("!=", "=="), ">=": ("<", ">=")}[kind][holds]
        if kind == ">=" and dims.offset(difference) == -1:
            difference, operator = difference + 1, ("<=", ">")[holds]
        left = dims.from_terms(term for term in dims.terms(difference) if term[1] > 0)
        right = left - difference
        if isinstance(left, int):
            left, right = right, left
            operator = operator.translate(str.maketrans("<>", "><"))
        operands, signed = self._alike(left, right)
        return infix("==" if (operator, right, signed) == ("<=", 0, False) else operator, operands)
