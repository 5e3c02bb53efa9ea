"""What the report says of a generated bundle."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from unonnx.codegen.bundle.outline import Outline
from unonnx.codegen.emit.program import Program
from unonnx.codegen.emit.target import Source
from unonnx.codegen.ir.graph import BatchAxes, FixedBatch, Model, Node, Origin, Port, Value
from unonnx.codegen.ir.ops.control import UNSUPPORTED_INPUT
from unonnx.decoder import Decoder
from unonnx.report import Batch, Condition, CustomFunction, HalfPrecision, ModuleOutline


@dataclass(frozen=True)
class Generated:
    parameter_count: int
    # ONNX operators in the file, and core operators in the generated code.
    operators_before: dict[str, int]
    operators_after: dict[str, int]
    is_random: bool
    structure: ModuleOutline
    custom_functions: list[CustomFunction]
    half_precision: HalfPrecision | None
    # The SHA-256 of the weights, by the name of their file.
    digests: dict[str, str]
    conditions: list[Condition]
    batch: Batch | None
    decoder: Decoder | None
    notes: list[str]


def summarize(
    program: Program, source: Source, onnx_operators: Iterable[str], digests: dict[str, str]
) -> Generated:
    nodes, halved = list(program.tree.root.nodes()), program.halved
    outline = Outline(program, source.map)
    saving = HalfPrecision(tensors=len(halved), bytes_saved=2 * _elements(halved))
    return Generated(
        parameter_count=sum(program.tree.usage.parameter_counts.values()),
        operators_before=_tally(onnx_operators),
        operators_after=_tally(node.op for node in nodes),
        is_random=any(node.op == "random" for node in nodes),
        structure=outline.tree(),
        custom_functions=outline.custom_functions(),
        half_precision=saving if halved else None,
        digests=digests,
        conditions=_conditions(nodes),
        batch=_batch(program.tree.model),
        decoder=program.tree.model.decoder,
        notes=list(source.notes),
    )


def _tally(names: Iterable[str]) -> dict[str, int]:
    return dict(sorted(Counter(names).items()))


def _conditions(nodes: Iterable[Node]) -> list[Condition]:
    found = dict.fromkeys(
        (node.origin.name, node.origin.operator, message.removeprefix(UNSUPPORTED_INPUT))
        for node in nodes
        if node.op == "require" and (message := node.attrs["message"]).startswith(UNSUPPORTED_INPUT)
    )
    return [Condition(node=node, operator=operator, needs=needs) for node, operator, needs in found]


def _batch(model: Model) -> Batch | None:
    def by_name(ports: Sequence[Port], axes: Sequence[int | None]) -> dict[str, int]:
        pairs = zip(ports, axes, strict=True)
        return {port.name: axis for port, axis in pairs if axis is not None}

    match model.batch:
        case BatchAxes(inputs, outputs):
            return Batch(
                is_free=True,
                inputs=by_name(model.inputs, inputs),
                outputs=by_name(model.outputs, outputs),
            )
        case FixedBatch(reason, None):
            return Batch(is_free=False, reason=reason)
        case FixedBatch(reason, Origin(name, operator)):
            return Batch(is_free=False, reason=reason, node=name, operator=operator)
    return None


def _elements(values: Iterable[Value]) -> int:
    return sum(value.size for value in values if isinstance(value.size, int))
