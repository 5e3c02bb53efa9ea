"""Operators that read a shape, or rearrange a tensor into another."""

from collections.abc import Sequence

from unonnx.codegen.frontend.registry import Translations, fixed, ints
from unonnx.codegen.ir import dims, ops
from unonnx.codegen.ir.dims import Dim
from unonnx.codegen.ir.graph import Invalid, Unsupported, Value

operator = Translations()


@operator("Shape")
def shape(x: Value, *, start: int = 0, end: int | None = None) -> Value:
    return ops.from_sizes(x.shape[start:end])


@operator("Size")
def size(x: Value) -> Value:
    return ops.from_sizes(x.size)


@operator("Reshape")
def reshape(x: Value, shape: Value, *, allowzero: int = 0) -> Value:
    sizes = ops.read_ints(shape, -1, dims.MAX_SIZE)
    for axis, size in enumerate(sizes[: 0 if allowzero else x.rank]):
        # A size that was computed from other sizes is zero only if the tensor is empty.
        if size == 0 or any(symbol.low < 0 for symbol in dims.symbols(size)):
            sizes[axis] = dims.select(dims.equal(size, 0), x.shape[axis], size)
    unsure = [any(symbol.low < 0 for symbol in dims.symbols(size)) for size in sizes]
    if any(unsure) and -1 not in sizes:
        given = dims.product(
            dims.select(dims.less(n, 0), 1, n) if maybe else n
            for n, maybe in zip(sizes, unsure, strict=True)
        )
        rest = x.size // dims.maximum(given, 1)
        sizes = [
            dims.maximum(dims.select(dims.less(n, 0), rest, n), 0) if maybe else n
            for n, maybe in zip(sizes, unsure, strict=True)
        ]
    return ops.reshape(x, sizes)


@operator("Flatten")
def flatten(x: Value, *, axis: int = 1) -> Value:
    if not -x.rank <= axis <= x.rank:
        raise Invalid(f"axis {axis} is out of range for rank {x.rank}")
    return ops.reshape(x, [dims.product(x.shape[:axis]), dims.product(x.shape[axis:])])


def _listed(axes: Sequence[Dim], rank: int) -> list[Dim]:
    """For each of `rank` axes, the condition that `axes` holds it."""
    return [dims.one_of(axis, [dims.wrap(listed, rank) for listed in axes]) for axis in range(rank)]


@operator("Squeeze")
def squeeze(x: Value, operand: Value | None = None, *, axes: Sequence[int] | None = None) -> Value:
    listed = ints(operand, axes)
    if not listed:
        return ops.squeeze(x, *_unit_axes(x))
    if (known := fixed(listed)) is not None:
        return ops.squeeze(x, *known)
    dropped = _listed(listed, x.rank)
    sizes: list[Dim] = []
    for position in range(x.rank - len(listed)):
        size: Dim = 1
        for axis in range(position, position + len(listed) + 1):
            lands_here = dims.both(
                1 - dropped[axis], dims.equal(axis - sum(dropped[:axis]), position)
            )
            size = dims.select(lands_here, x.shape[axis], size)
        sizes.append(size)
    return ops.reshape(x, sizes)


def _unit_axes(x: Value) -> list[int]:
    """The rank must be fixed, so a dynamic axis is kept, and checked not to be 1 in the run."""
    for size in x.shape:
        if not isinstance(size, int):
            ops.require(
                1 - dims.equal(size, 1), "Squeeze without axes met a dynamic axis of size 1"
            )
    return [axis for axis, size in enumerate(x.shape) if size == 1]


@operator("Unsqueeze")
def unsqueeze(x: Value, operand: Value | None = None, *, axes: Sequence[int] = ()) -> Value:
    listed = ints(operand, axes) or []
    if (known := fixed(listed)) is not None:
        return ops.unsqueeze(x, *known)
    added = _listed(listed, x.rank + len(listed))
    sizes = [
        dims.select(new, 1, dims.pick(axis - sum(added[:axis]), x.shape or (1,)))
        for axis, new in enumerate(added)
    ]
    return ops.reshape(x, sizes)


@operator("Transpose")
def transpose(x: Value, *, perm: Sequence[int] | None = None) -> Value:
    return ops.transpose(x, range(x.rank)[::-1] if perm is None else perm)


@operator("Expand")
def expand(x: Value, shape: Value) -> Value:
    return ops.expand(x, ops.read_ints(shape, 0, dims.MAX_SIZE))


@operator("Tile")
def tile(x: Value, repeats: Value) -> Value:
    return ops.tile(x, ops.read_ints(repeats, 0, dims.MAX_SIZE))


@operator("Concat")
def concat(*xs: Value, axis: int) -> Value:
    return ops.concat(xs, axis)


@operator("Split")
def split(
    x: Value,
    operand: Value | None = None,
    *,
    outputs: list[bool],
    axis: int = 0,
    split: Sequence[int] | None = None,
    num_outputs: int | None = None,
) -> tuple[Value, ...]:
    total, count = x.shape[ops.axis_of(axis, x.rank)], num_outputs or len(outputs)
    sizes: Sequence[Dim] | None = ops.read_ints(operand, 0, dims.MAX_SIZE) if operand else split
    if not sizes:
        each = dims.ceil_divide(total, count)
        sizes = [dims.clamp(total - each * part, 0, each) for part in range(count)]
    if len(sizes) != len(outputs):
        raise Unsupported(f"it has {len(outputs)} outputs for {len(sizes)} parts")
    return tuple(ops.split(x, axis, sizes))
