"""What a bundle tells its user about running and training the model."""

from collections.abc import Iterator, Set
from dataclasses import dataclass

from unonnx.codegen.ir.dtypes import is_pinned
from unonnx.codegen.ir.graph import Block, Model, Value
from unonnx.codegen.structure.examples import Example, example_inputs
from unonnx.codegen.structure.heads import find_heads
from unonnx.codegen.structure.weights import gradient_reach

# The inputs that hold codes, or a bias.
_WEIGHT_POSITIONS = {"dequantize": (0, 3), "integer_matmul": (0, 2)}
_WEIGHT_POSITIONS |= {"block_linear": (1, 2), "int8_linear": (1, 2)}
_INTEGER_LAYERS = ("ConvInteger", "QGemm", "QLinearConv")
_UNPACKING = ("cast", "reshape", "slice", "split_bytes", "subscript", "take", "transpose")


@dataclass(frozen=True)
class Usage:
    examples: list[Example]
    # The position of the first output whose gradient reaches a trained weight.
    trained_output: int | None
    # How many of the model's parameters each stored tensor holds, quantised ones included.
    parameter_counts: dict[Value, int]
    # The weights of the layers that may be given another number of outputs.
    heads: set[Value]


def find_usage(model: Model, trainable: Set[Value]) -> Usage:
    outputs = enumerate(model.body.outputs if trainable else ())
    trained = (at for at, output in outputs if not trainable.isdisjoint(gradient_reach([output])))
    per_element = dict.fromkeys(trainable, 1) | dict(_quantized_weights(model.body))
    counts = {x: x.size * n for x, n in per_element.items() if isinstance(x.size, int)}
    return Usage(
        example_inputs(model), next(trained, None), counts, find_heads(model.body, trainable)
    )


def _quantized_weights(body: Block) -> Iterator[tuple[Value, int]]:
    """The stored tensors of quantised layers, each with the weights in one of its elements."""
    for node in body.walk():
        for position in _WEIGHT_POSITIONS.get(node.op, ()):
            if operand := node.inputs[position]:
                count = 8 // node.attrs["bits"] if (node.op, position) == ("block_linear", 1) else 1
                yield from _sources(operand, count)
        # Sums get their bias, and a convolution its zero point, in steps of their own.
        is_step = node.op in ("add", "sub") and node.origin.operator in _INTEGER_LAYERS
        if is_step and is_pinned(node.output.dtype):
            yield from _sources(node.operands[node.op == "add"])


def _sources(value: Value, count: int = 1) -> Iterator[tuple[Value, int]]:
    while (node := value.producer) and node.op in _UNPACKING:
        count *= 8 // node.attrs["bits"] if node.op == "split_bytes" else 1
        value = node.operands[0]
    if value.is_stored and value.rank:
        yield value, count
