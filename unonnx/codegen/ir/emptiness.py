"""Which sizes may be zero.

Any dynamic axis may be, until a node shows otherwise: no run gets past a convolution with an empty
result. Such a fact holds for the whole of a valid run, so it is kept in the sizes themselves.
"""

from unonnx.codegen.ir import dims
from unonnx.codegen.ir.dims import Atom, Dim, Formula, Shape

# Formulas share their parts, so following them to the end could take exponential time.
_DEPTH = 4


def may_be_empty(*sizes: Dim) -> bool:
    """Whether any of the sizes may be zero."""
    return not all(_is_positive(size, _DEPTH) for size in sizes)


def _is_positive(size: Dim, depth: int) -> bool:
    if dims.bounds(size)[0] > 0:
        return True
    if isinstance(size, int) or depth == 0:
        return False
    if size in next(dims.atoms(size)).positive:
        return True
    if not dims.is_nonnegative(size) or any(factor < 0 for _, factor in size.terms):
        return False
    return any(
        all(_is_positive_atom(atom, depth - 1) for atom in monomial) for monomial, _ in size.terms
    )


def _is_positive_atom(atom: Atom, depth: int) -> bool:
    """An atom's own bounds are those of when it was made, and more may be known by now."""
    if atom.low > 0:
        return True
    if atom.kind == "//" and isinstance(atom.args[1], int):
        return _is_positive(atom.args[0] - atom.args[1] + 1, depth)
    choices = {"broadcast": atom.args, "min": atom.args, "select": atom.args[1:]}
    if atom.kind in choices:
        return all(_is_positive(choice, depth) for choice in choices[atom.kind])
    return atom.kind == "max" and any(_is_positive(arg, depth) for arg in atom.args)


def rule_out_empty(size: Dim) -> None:
    """Record that no valid run makes `size` zero or less."""
    if isinstance(size, Formula) and may_be_empty(size):
        next(dims.atoms(size)).positive.add(size)
        _raise_floor(size, 1)


def _raise_floor(size: Dim, least: int) -> None:
    match dims.terms(size - dims.offset(size)):
        case (((atom,), factor),) if factor > 0:
            _raise_atom(atom, -((dims.offset(size) - least) // factor))
        case ((factors, factor),) if factor > 0 and least > dims.offset(size):
            if all(atom.low >= 0 for atom in factors):
                for atom in factors:
                    _raise_atom(atom, 1)


def _raise_atom(atom: Atom, least: int) -> None:
    # A number read from a tensor keeps its sign, which is its type in Rust.
    if not atom.low < least <= atom.high or (atom.low < 0 and not atom.args):
        return
    atom.low = least
    if atom.kind == "//" and isinstance(atom.args[1], int):
        _raise_floor(atom.args[0], least * atom.args[1])
    elif atom.kind in ("min", "broadcast"):
        for arg in atom.args:
            _raise_floor(arg, least if atom.kind == "min" else 1)
    elif atom.kind == "max" and isinstance(atom.args[1], int) and atom.args[1] < least:
        _raise_floor(atom.args[0], least)


def empties(size: Dim, others: Shape) -> bool:
    """Whether one of `others` is sure to be zero whenever `size` is."""
    fatal = {factor for other in others for factor in zero_factors(other)}
    return 0 in others or zero_factors(size) <= fatal


def zero_factors(size: Dim) -> set[Dim]:
    """Sizes that may be zero, such that `size` is zero just when one of them is."""
    if not may_be_empty(size):
        return set()
    if (atom := dims.as_atom(size)) and atom.kind == "broadcast":
        return {factor for member in atom.args for factor in zero_factors(member)}
    if atom and atom.kind == "min" and not may_be_empty(atom.args[1]):
        return zero_factors(atom.args[0]) if dims.is_nonnegative(atom.args[0]) else {size}
    match dims.terms(size):
        case ((factors, _),) if not atom:
            return {factor for part in factors for factor in zero_factors(part.dim)}
    return {size}


def is_filled(*sizes: Dim) -> Dim:
    """The condition that none of the sizes is zero."""
    condition: Dim = 1
    for size in dict.fromkeys(filter(may_be_empty, sizes)):
        condition = dims.both(condition, dims.at_least(size, 1))
    return condition
