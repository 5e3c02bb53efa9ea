"""If, Loop and Scan."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from unonnx.codegen.frontend.branching import choose, choose_or_fork
from unonnx.codegen.frontend.items import common_form, pack, placeholder, tensor, unpack
from unonnx.codegen.frontend.ordering import names_read
from unonnx.codegen.frontend.registry import Item, Subgraph, Translations
from unonnx.codegen.ir import dims, ops
from unonnx.codegen.ir.builder import building, cursor
from unonnx.codegen.ir.dims import Dim
from unonnx.codegen.ir.dtypes import BOOL
from unonnx.codegen.ir.graph import Block, Invalid, Unsupported, Value

operator = Translations()

# Translates a loop's body for a step and the carried items, of which the first is its condition.
Step = Callable[[Dim, list[Item]], list[Item]]

# A loop is written out for at most this many first steps while its carried ranks change.
_MOST_FIRST_STEPS = 6


@operator("If")
def if_(condition: Value, *, then_branch: Subgraph, else_branch: Subgraph) -> tuple[Item, ...]:
    return tuple(choose(ops.read_int(condition), then_branch, else_branch))


class _Outgrown(Exception):
    """A step gave an item that its form can't hold, such as a longer sequence."""


def _loop_items(
    count: Dim | None, initial: Sequence[Item], body: Step
) -> tuple[list[Item], list[Value]]:
    """As a conditional `ops.loop`. Returns the last carried items, and the lists of the others."""
    forms = list(initial)

    def step(number: Dim, carried: list[Value]) -> list[Value]:
        results = body(number, unpack(carried, forms))
        if len(results) < len(forms):
            raise Invalid("its body gives fewer values than it carries")
        wider = list(map(common_form, forms, results))
        if any(new is not old for new, old in zip(wider, forms, strict=True)):
            forms[:] = wider
            raise _Outgrown
        return [*pack(results[: len(forms)], forms), *map(tensor, results[len(forms) :])]

    while True:
        values = pack(initial, forms)
        try:
            results = ops.loop(count, values, step, conditional=True)
        except _Outgrown:
            continue
        return unpack(results, forms), results[len(values) :]


def _as_declared(scalar: Value, body: Subgraph, position: int) -> Value:
    """A body may take its step and its condition as vectors of one element."""
    return ops.with_rank(scalar, len(body.proto.input[position].type.tensor_type.shape.dim))


@operator("Loop")
def loop(
    limit: Value | None = None, condition: Value | None = None, *initial: Item, body: Subgraph
) -> tuple[Item, ...]:
    """As in onnxruntime, the body's condition counts even if the node has none."""
    true = ops.constant(True, BOOL)
    count = None if limit is None else dims.maximum(ops.read_int(limit), 0)
    # Exporters write a while loop with the greatest integer as its limit.
    if isinstance(count, int) and count >= dims.MAX_SIZE:
        count = None
    first = ops.reshape(condition or true, [])

    def step(number: Dim, carried: list[Item]) -> list[Item]:
        numbers = _as_declared(ops.from_sizes(number), body, 0), _as_declared(true, body, 1)
        goes_on, *results = body(*numbers, *carried[1:])
        return [ops.reshape(tensor(goes_on), []), *results]

    read = {name for node in body.proto.node for name in names_read(node)}
    read |= {entry.name for entry in body.proto.output}
    is_read = [True, *(entry.name in read for entry in body.proto.input[2 : 2 + len(initial)])]
    walk = _Walk(0 if first.scalar is False else count, step, is_read)
    return tuple(walk.run(0, [first, *initial], []))


def _ranks(items: Sequence[Item]) -> list[int | None]:
    return [x.rank if isinstance(x, Value) and not x.is_list else None for x in items]


@dataclass
class _Walk:
    """A loop whose carried values may change rank. Steps are written out until those settle."""

    count: Dim | None
    step: Step
    # For each carried item, whether the body reads it.
    is_read: list[bool]

    def run(self, done: int, carried: list[Item], rows: list[list[Value]]) -> list[Item]:
        """The node's results. `rows` is what each of the `done` steps gave to be stacked."""
        nodes = cursor().block.nodes
        known = len(nodes)
        try:
            return self._as_loop(done, carried, rows)
        except ops.RanksDiffer:
            del nodes[known:]
            with building(Block()):
                sample = self.step(done, carried)
            if _ranks(sample[: len(carried)]) == _ranks(carried):
                raise
        has_steps = 1 if self.count is None else dims.less(done, self.count)
        goes_on = dims.both(has_steps, ops.read_int(tensor(carried[0])))
        stop = partial(self._stopped, carried, rows, sample)
        if done == _MOST_FIRST_STEPS:
            needed = f"a loop that keeps changing a rank takes at most {done} steps"
            if goes_on == 1:
                raise Unsupported(f"a carried value changes its rank for over {done} steps")
            ops.support_only(1 - goes_on, needed)
            return stop()
        go_on = partial(self._going_on, done, carried, rows, sample)
        return choose_or_fork(goes_on, go_on, stop, "a loop takes the step that changes a rank")

    def _as_loop(self, done: int, carried: list[Item], rows: list[list[Value]]) -> list[Item]:
        count = None if self.count is None else dims.maximum(self.count - done, 0)
        (_, *finals), lists = _loop_items(count, carried, lambda n, xs: self.step(n + done, xs))
        if not rows:
            return [*finals, *ops.stack_steps(lists)]
        for row in reversed(rows):
            lists = [ops.list_insert(items, x, 0) for items, x in zip(lists, row, strict=True)]
        return [*finals, *(ops.list_stack(items, 0) for items in lists)]

    def _going_on(
        self, done: int, carried: list[Item], rows: list[list[Value]], sample: list[Item]
    ) -> list[Item]:
        pairs = zip(_ranks(carried), _ranks(sample), strict=False)
        changed = [at for at, (old, new) in enumerate(pairs) if old != new]
        if not any(self.is_read[at] for at in changed):
            # They are only placeholders, so others of the right rank serve as well.
            fitting = {at: placeholder(tensor(sample[at])) for at in changed}
            return self.run(done, [fitting.get(at, x) for at, x in enumerate(carried)], rows)
        results = self.step(done, carried)
        row = [*map(tensor, results[len(carried) :])]
        return self.run(done + 1, results[: len(carried)], [*rows, row])

    def _stopped(
        self, carried: list[Item], rows: list[list[Value]], sample: list[Item]
    ) -> list[Item]:
        if rows:
            return [*carried[1:], *(ops.stack(column, 0) for column in zip(*rows, strict=True))]
        likes = map(tensor, sample[len(carried) :])
        shapes = ((x, [n if isinstance(n, int) else 0 for n in x.shape]) for x in likes)
        return [*carried[1:], *(ops.full([0, *shape], 0, x.dtype) for x, shape in shapes)]


def _scan(
    body: Subgraph,
    states: Sequence[Value],
    sources: Sequence[tuple[Value, int, int]],
    length: Dim,
) -> tuple[list[Value], list[Value]]:
    """`sources` holds (tensor, axis, is reversed). Returns the last states, and lists."""

    def step(number: Dim, carried: list[Value]) -> list[Value]:
        slices = [
            ops.index(x, axis, length - 1 - number if is_reversed else number)
            for x, axis, is_reversed in sources
        ]
        return [tensor(result) for result in body(*carried, *slices)]

    results = ops.loop(length, states, step)
    return results[: len(states)], results[len(states) :]


def _per_tensor(numbers: Sequence[int], tensors: Sequence[Value]) -> Sequence[int]:
    return numbers or [0] * len(tensors)


@operator("Scan")
def scan(
    *inputs: Value | None,
    opset: int,
    body: Subgraph,
    num_scan_inputs: int,
    directions: Sequence[int] = (),
    scan_input_axes: Sequence[int] = (),
    scan_input_directions: Sequence[int] = (),
    scan_output_axes: Sequence[int] = (),
    scan_output_directions: Sequence[int] = (),
) -> tuple[Value, ...]:
    tensors = [tensor(item) for item in inputs[opset < 9 :]]
    if not 0 < num_scan_inputs <= len(tensors):
        raise Invalid(f"it can't scan {num_scan_inputs} of {len(tensors)} inputs")
    states, xs = tensors[:-num_scan_inputs], tensors[-num_scan_inputs:]
    if opset < 9:
        return _scan_batches(body, states, xs, _per_tensor(directions, xs), inputs[0])
    axes, reversals = _per_tensor(scan_input_axes, xs), _per_tensor(scan_input_directions, xs)
    sources = list(zip(xs, axes, reversals, strict=True))
    length = xs[0].shape[axes[0]]
    for x, axis, _ in sources:
        length = ops.merge_sizes(length, x.shape[axis])
    finals, lists = _scan(body, states, sources, length)
    axes = _per_tensor(scan_output_axes, lists)
    reversals = _per_tensor(scan_output_directions, lists)
    for y, axis, is_reversed in zip(ops.stack_steps(lists, axes), axes, reversals, strict=True):
        finals.append(ops.flip(y, axis) if is_reversed else y)
    return tuple(finals)


def _scan_batches(
    body: Subgraph,
    states: Sequence[Value],
    xs: Sequence[Value],
    reversals: Sequence[int],
    lengths: Value | None,
) -> tuple[Value, ...]:
    """Opset 8 scans each row of a batch alone, and pads short rows' results with zeros."""
    batch, longest = xs[0].shape[:2]

    def scan_row(row: Dim, _: list[Value]) -> list[Value]:
        length = ops.read_int(ops.index(lengths, 0, row), 1, dims.MAX_SIZE) if lengths else longest
        sources = [(ops.index(x, 0, row), 0, back) for x, back in zip(xs, reversals, strict=True)]
        finals, lists = _scan(body, [ops.index(state, 0, row) for state in states], sources, length)
        for stacked in ops.stack_steps(lists):
            padding = ops.full([longest - length, *stacked.shape[1:]], 0, stacked.dtype)
            finals.append(ops.concat([stacked, padding], 0))
        return finals

    return tuple(ops.stack_steps(ops.loop(batch, [], scan_row)))
