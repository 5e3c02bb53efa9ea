"""Recognise the reshapes that have a plainer name."""

from collections.abc import Sequence

from unonnx.codegen.ir import dims
from unonnx.codegen.ir.dims import Dim


def inserted_axes(short: Sequence[Dim], long: Sequence[Dim]) -> list[int] | None:
    """The axes of size 1 that `long` has beyond `short`, if that is all that differs."""
    added, at = [], 0
    for axis, size in enumerate(long):
        if at < len(short) and short[at] == size:
            at += 1
        elif size == 1:
            added.append(axis)
        else:
            return None
    return added if at == len(short) else None


def merged_axes(old: Sequence[Dim], new: Sequence[Dim]) -> tuple[int, int] | None:
    """The first and last of the neighbouring axes that became one, if that is all that differs."""
    extra = len(old) - len(new)
    for first in range(len(new)) if extra > 0 else ():
        merged = dims.product(old[first : first + extra + 1])
        if (*old[:first], merged, *old[first + extra + 1 :]) == tuple(new):
            return first, first + extra
    return None


def swapped_axes(perm: Sequence[int]) -> tuple[int, int] | None:
    moved = [axis for axis, source in enumerate(perm) if axis != source]
    return (moved[0], moved[1]) if len(moved) == 2 else None
