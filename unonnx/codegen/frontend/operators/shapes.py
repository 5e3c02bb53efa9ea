"""Operators that read a shape, or rearrange a tensor into another."""

from collections.abc import Sequence

from unonnx.codegen.frontend.branching import RankDepends, decided
from unonnx.codegen.frontend.registry import Translations, fixed, ints, sized
from unonnx.codegen.frontend.trials import Trials
from unonnx.codegen.ir import dims, ops
from unonnx.codegen.ir.builder import may_be_empty_here
from unonnx.codegen.ir.dims import Dim, Shape
from unonnx.codegen.ir.emptiness import empties, is_filled, may_be_empty, zero_factors
from unonnx.codegen.ir.graph import Invalid, Unsupported, Value

operator = Translations()


@operator("Shape")
def shape(x: Value, *, start: int = 0, end: int | None = None) -> Value:
    return ops.from_sizes(x.shape[start:end])


@operator("Size")
def size(x: Value) -> Value:
    return ops.from_sizes(x.size)


def _unless_zero(size: Dim, own: Dim, trials: Trials) -> Dim:
    """A zero stands for the axis's `own` size, also a zero that comes about only in the run."""
    if isinstance(size, int):
        return size or own
    if not may_be_empty_here(size):
        return size
    for factor in sorted(zero_factors(size) - zero_factors(own), key=dims.age):
        trials.try_at_zero(factor)
    if dims.is_nonnegative(size) and empties(size, (own,)):
        return size
    return dims.select(dims.equal(size, 0), own, size)


def _rule_out_zeros(x: Value, sizes: Sequence[Dim]) -> None:
    """A zero that empties `x` can't stand for a size that leaves the result with elements."""
    for axis, (size, own) in enumerate(zip(sizes, x.shape, strict=False)):
        copied = ops.with_size(tuple(sizes), axis, own)
        is_given = all(n in x.shape or dims.is_nonnegative(n) for n in copied)
        if size in x.shape and is_given and not may_be_empty_here(*copied):
            ops.not_empty(size)


@operator("Reshape")
def reshape(
    x: Value,
    operand: Value | None = None,
    *,
    trials: Trials,
    allowzero: int = 0,
    consumed_inputs: Sequence[int] = (),
    shape: Sequence[int] | None = None,
) -> Value:
    """The shape was an attribute before opset 5."""
    sizes = ops.read_ints(operand, -1, dims.MAX_SIZE) if operand else ints(None, shape)
    if sizes is None:
        raise Invalid("it is given no shape")
    for size in sizes:
        if dims.symbols(size).isdisjoint(dims.symbols(x.size)):  # Read from a far-away tensor.
            trials.try_apart(size, x.size)
    if not allowzero:
        ops.not_empty(*(n for n in sizes[x.rank :] if dims.is_nonnegative(n) or n in x.shape))
        _rule_out_zeros(x, sizes)
        for axis, (size, own) in enumerate(zip(sizes, x.shape, strict=False)):
            sizes[axis] = _unless_zero(size, own, trials)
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
    if operand and not isinstance(operand.size, int):
        raise ops.LengthUnknown(operand.size, range(1, max(x.rank, 1) + 1))
    listed = ints(operand, axes)
    if not listed:
        return _without_unit_axes(x)
    if (known := fixed(listed)) is not None:
        return ops.squeeze(x, *known)
    return ops.reshape(x, sizes_left(x.shape, _listed(listed, x.rank), len(listed)))


def sizes_left(shape: Shape, dropped: Sequence[Dim], count: int) -> Shape:
    """`dropped` holds a condition for each axis, and `count` of them are true."""
    sizes: list[Dim] = []
    for position in range(len(shape) - count):
        size = shape[position + count]
        for axis in reversed(range(position, position + count)):
            lands_here = dims.equal(axis - sum(dropped[:axis]), position)
            size = dims.select(dims.both(1 - dropped[axis], lands_here), shape[axis], size)
        sizes.append(size)
    return tuple(sizes)


def _without_unit_axes(x: Value) -> Value:
    """The rank follows from how many dynamic axes are 1, so each count gets a path of its own."""
    shape = tuple(size for size in x.shape if size != 1)
    is_unit = [dims.equal(size, 1) for size in shape]
    total, most = sum(is_unit), sum(flag != 0 for flag in is_unit)
    if not most:
        return ops.reshape(x, shape)
    for count in range(most):
        is_reached = decided(dims.equal(total, count))
        if not isinstance(is_reached, int):
            raise RankDepends(is_reached, "a Squeeze without axes meets no dynamic axis of size 1")
        if is_reached:
            return ops.squeeze_all(x, sizes_left(shape, is_unit, count))
    return ops.squeeze_all(x, tuple(n for n, flag in zip(shape, is_unit, strict=True) if flag == 0))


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
    return ops.tile(x, ops.read_ints(sized(repeats, x.rank), 0, dims.MAX_SIZE))


@operator("Concat")
def concat(*xs: Value, axis: int) -> Value:
    return ops.concat(_fitted_if_empty(xs, axis), axis)


def _fitted_if_empty(xs: Sequence[Value], axis: int) -> Sequence[Value]:
    """In onnxruntime an operand of length 0, such as a first cache, may have any other sizes."""
    if len({x.rank for x in xs}) > 1:
        return xs
    axis = ops.axis_of(axis, xs[0].rank)
    xs = [x for x in xs if x.shape[axis] != 0] or xs[:1]
    across = [ops.with_size(x.shape, axis) for x in xs]
    pairs = [pair for sizes in across[1:] for pair in zip(across[0], sizes, strict=True)]
    # Where the file names two axes alike, or fixes both, it says that they fit.
    is_promised = all(a == b or dims.same_label(a, b) or fixed([a, b]) for a, b in pairs)
    if is_promised or not may_be_empty(*(x.shape[axis] for x in xs)):
        return xs
    sizes = list(across[0])
    for x, own in reversed(list(zip(xs, across, strict=True))):
        is_there = is_filled(x.shape[axis])
        sizes = [dims.select(is_there, new, old) for new, old in zip(own, sizes, strict=True)]
    for at, column in enumerate(zip(*across, strict=True)):
        sizes[at] = next((size for size in column if isinstance(size, int)), sizes[at])
    return [
        ops.reshape(x, [*sizes[:axis], x.shape[axis], *sizes[axis:]])
        if may_be_empty(x.shape[axis])
        else x
        for x in xs
    ]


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
    operand = operand and sized(operand, len(outputs))
    sizes: Sequence[Dim] | None = ops.read_ints(operand, 0, dims.MAX_SIZE) if operand else split
    if not sizes:
        each = dims.ceil_divide(total, count)
        sizes = [dims.clamp(total - each * part, 0, each) for part in range(count)]
    if len(sizes) != len(outputs):
        raise Unsupported(f"it has {len(outputs)} outputs for {len(sizes)} parts")
    return tuple(ops.split(x, axis, sizes))
