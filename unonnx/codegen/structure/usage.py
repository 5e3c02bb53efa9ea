"""What a bundle tells its user about running and training the model."""

from collections.abc import Set
from dataclasses import dataclass

from unonnx.codegen.ir.graph import Model, Value
from unonnx.codegen.structure.examples import Example, example_inputs
from unonnx.codegen.structure.weights import gradient_reach


@dataclass(frozen=True)
class Usage:
    examples: list[Example]
    # The position of the first output whose gradient reaches a trained weight.
    trained_output: int | None


def find_usage(model: Model, trainable: Set[Value]) -> Usage:
    outputs = enumerate(model.body.outputs if trainable else ())
    trained = (at for at, output in outputs if not trainable.isdisjoint(gradient_reach([output])))
    return Usage(example_inputs(model), next(trained, None))
