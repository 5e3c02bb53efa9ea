"""Batch the operators that broadcast, and the layers, which have their own axis for a batch."""

from collections.abc import Sequence
from functools import partial
from string import ascii_letters

from unonnx.codegen.batching.places import FRONT, Batched, Place, free_place
from unonnx.codegen.batching.step import Inseparable, Rule, Step
from unonnx.codegen.ir import ops
from unonnx.codegen.ir.graph import Value
from unonnx.codegen.ir.ops.recurrent import GATES, operands_of


def _broadcast_place(step: Step, operands: Sequence[Value], kept: int) -> Place:
    """A place before the last `kept` axes, along which the shared operands broadcast."""
    shape = step.node.output.shape
    rank = len(shape)

    def suits(x: Value, place: Place) -> bool:
        axis = place.axis - (rank - x.rank)
        if place.is_new:
            return x in step.batched or axis <= 0
        size = x.shape[axis] if axis >= 0 else 1
        return size == (shape[place.axis] if x in step.batched else 1)

    for leader in sorted(filter(step.batched.__contains__, operands), key=lambda x: -x.rank):
        place = step.batched[leader].place.shifted(rank - leader.rank)
        if place.axis < rank - kept + place.is_new and all(suits(x, place) for x in operands):
            return place
    return FRONT


def _broadcasting(step: Step, kept: int = 0) -> list[Batched]:
    node, rank = step.node, step.node.output.rank
    place = _broadcast_place(step, node.operands, kept)
    inputs = [
        step.batched[x].with_rank(rank).moved(place).value if x and x in step.batched else x
        for x in node.inputs
    ]
    return step.again(inputs, place)


def _matmul(step: Step) -> list[Batched]:
    right = step.node.operands[1]
    # The rows of a matrix are as separate as its leading axes.
    is_by_rows = right not in step.batched and right.rank == 2
    return _on_last_axes(step, 1) if is_by_rows else _broadcasting(step, kept=2)


def _einsum(step: Step) -> list[Batched]:
    equation, operands = step.node.attrs["equation"], step.node.operands
    given, result = equation.split("->")
    terms = dict(enumerate(given.split(",")))
    own = {at: step.batched[x] for at, x in enumerate(operands) if x in step.batched}
    letters = {
        "" if each.place.is_new or each.sample[each.place.axis] != 1 else terms[at][each.place.axis]
        for at, each in own.items()
    }
    letter = letters.pop() if len(letters) == 1 else ""
    is_once = all(term.count(letter) <= 1 for term in terms.values())
    sizes = dict(zip(result, step.node.output.shape, strict=True))
    if is_once and sizes.get(letter) == 1:
        inputs = [own[at].value if at in own else x for at, x in enumerate(operands)]
        return step.again(inputs, Place(result.index(letter)))
    letter = next((each for each in ascii_letters if each not in equation), "")
    if not letter:
        raise Inseparable("its equation has no letter left for the batch")
    given = ",".join(letter * (at in own) + term for at, term in terms.items())
    inputs = [own[at].moved(FRONT).value if at in own else x for at, x in enumerate(operands)]
    return step.again(inputs, FRONT, equation=f"{given}->{letter}{result}")


def _on_last_axes(step: Step, count: int = 0) -> list[Batched]:
    x = step.first()
    first_busy = len(x.sample) - (count or step.node.attrs["count"])
    place = free_place(x, [x.sample], range(first_busy, len(x.sample)))
    place = place if place.axis <= first_busy else FRONT
    return step.again([x.moved(place).value], place)


def _embedding(step: Step) -> list[Batched]:
    indices = step.first()
    return step.again([indices.value], indices.place)


def _leading_place(x: Batched, axis: int = 0) -> Place:
    return x.place if x.place.axis == axis and not x.place.is_new else Place(axis)


def _on_rows(step: Step) -> list[Batched]:
    x = step.first()
    place = _leading_place(x)
    return step.again([x.moved(place).value], place)


def _grid_sample(step: Step) -> list[Batched]:
    place = _leading_place(step.leader())
    return step.again([step.at(x, place) for x in step.node.operands], place)


def _attention(step: Step) -> list[Batched]:
    place, rows = _leading_place(step.leader()), step.node.output.shape[0]
    if step.leader().sample[0] != rows:
        place = Place(0)

    def operand(x: Value) -> Value:
        sample = (1,) * (4 - x.rank) + x.shape
        is_shared = x not in step.batched and sample[0] == 1 and x is step.node.inputs[3]
        return x if is_shared else step.stretched(x, (rows, *sample[1:]), place)

    return step.again([x and operand(x) for x in step.node.inputs], place)


def _update_cache(step: Step) -> list[Batched]:
    return step.again([step.at(x, Place(0)) for x in step.node.operands], Place(0))


def _recurrent(step: Step) -> list[Batched]:
    cell, given = step.node.attrs["cell"], operands_of(step.node)
    if cell.is_quantized:
        raise Inseparable("it rounds to 8 bits over the range of the whole tensor")
    if any(x in step.batched for x in given[step.node.attrs["first_weight"] :]):
        raise Inseparable("its weights differ from sample to sample")
    steps, states = Place(0 if cell.batch_first else 1), Place(1)
    places = zip(given, (steps, states, states, Place(0)), strict=False)
    return step.again([x and step.at(x, place) for x, place in places], steps, states)


ELEMENT_WISE = (
    *ops.UNARY,
    *ops.BINARY,
    *("where", "clip", "cast", "bit_cast", "same", "copy", "wrap_indices", "divide_by_count"),
    *("quantize", "saturate", "dequantize", "fake_quantize"),
)
_IMAGE_LAYERS = (
    *("conv", "conv_transpose", "integer_conv", "max_pool", "avg_pool", "max_positions"),
    *("batch_norm", "group_norm", "response_norm", "prelu", "interpolate"),
    *("depth_to_space", "space_to_depth", "fold_columns", "frames"),
)
RULES: dict[str, Rule] = {
    **dict.fromkeys(ELEMENT_WISE, _broadcasting),
    **dict.fromkeys(_IMAGE_LAYERS, _on_rows),
    **dict.fromkeys(["run_forest", "squared_distances", "couple_pairs"], _on_rows),
    **dict.fromkeys(GATES, _recurrent),
    **dict.fromkeys(["linear", "block_linear"], partial(_on_last_axes, count=1)),
    **dict.fromkeys(["split_bytes", "known_categories"], partial(_on_last_axes, count=1)),
    **dict.fromkeys(["triu", "tril", "determinant", "inverse"], partial(_on_last_axes, count=2)),
    **dict.fromkeys(["layer_norm", "rms_norm"], _on_last_axes),
    "matmul": _matmul,
    "integer_matmul": partial(_broadcasting, kept=2),
    "einsum": _einsum,
    "embedding": _embedding,
    "grid_sample": _grid_sample,
    "attention": _attention,
    "update_cache": _update_cache,
}
