"""From a file's graph to a core model: its inputs, the walk over its nodes, and its outputs."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

import onnx

from unonnx.codegen.frontend.branching import Final
from unonnx.codegen.frontend.frames import Blocked
from unonnx.codegen.frontend.importer import Importer
from unonnx.codegen.frontend.inputs import (
    declared_inputs,
    declared_rank,
    declared_value,
    port_of,
    settle_ranks,
)
from unonnx.codegen.frontend.ports import as_output
from unonnx.codegen.frontend.registry import Item
from unonnx.codegen.frontend.survey import unsupported_nodes
from unonnx.codegen.frontend.trials import AxesJoined, Inputs, Trials
from unonnx.codegen.ir.builder import building
from unonnx.codegen.ir.graph import Block, Model, Unsupported, Value
from unonnx.errors import Blocker, ConversionError
from unonnx.options import Options


def import_model(proto: onnx.ModelProto, folder: Path, options: Options) -> Model:
    """Raises `ConversionError` with every blocker."""
    new_importer = partial(Importer, proto, folder, options)

    def trial(inputs: Inputs) -> list[Item]:
        """Translate the graph only to see whether that raises."""
        importer = new_importer(Trials(inputs, None))
        with building(Block()), importer.nested(), suppress(Blocked):
            return importer.run_graph(inputs)
        return []

    inputs, blockers = _input_values(declared_inputs(proto.graph, options.shape), trial)
    trials = Trials(inputs, trial)
    while True:
        importer = new_importer(trials)
        importer.blockers |= dict.fromkeys(blockers)
        with suppress(AxesJoined):
            return _translate(importer, inputs)


def translate_for(
    proto: onnx.ModelProto, folder: Path, options: Options, values: Sequence[Value]
) -> Block | None:
    """The graph on other inputs than those that it declares, or None if that is refused."""
    inputs = dict(zip(declared_inputs(proto.graph), values, strict=True))
    try:
        return _translate(Importer(proto, folder, options, Trials(inputs, None)), inputs).body
    except ConversionError:
        return None


def _input_values(
    declared: Mapping[str, onnx.TypeProto], trial: Callable[[Inputs], list[Item]]
) -> tuple[Inputs, list[Blocker]]:
    def with_ranks(ranks: Mapping[str, int]) -> tuple[Inputs, list[Blocker]]:
        values, blockers = {}, []
        for name, kind in declared.items():
            try:
                values[name] = declared_value(name, kind, ranks.get(name))
            except Unsupported as error:
                blockers.append(Blocker(f"The input {name!r} is refused: {error}."))
        return values, blockers

    def fits(ranks: dict[str, int]) -> bool:
        """Whether the graph can run on inputs of these ranks, and gives the ranks it declares."""
        try:
            results = trial(with_ranks(ranks)[0])
        except Unsupported:
            return False
        return not isinstance(results, Final) or results.is_as_declared

    unranked = [name for name, kind in declared.items() if declared_rank(kind) is None]
    return with_ranks(settle_ranks(unranked, fits))


def _translate(importer: Importer, inputs: Inputs) -> Model:
    graph, blockers, body = importer.proto.graph, importer.blockers, Block(list(inputs.values()))
    results: list[Item] = []
    with building(body), suppress(Blocked):
        try:
            results = importer.run_graph(inputs)
        except Unsupported as error:
            fallback = Blocker(f"An output is refused: {error}.")
            blockers[importer.culprits.get(error, fallback)] = None
    for entry, result in zip(graph.output, results, strict=False):
        try:
            with building(body):
                body.outputs.append(as_output(result, entry.type))
        except Unsupported as error:
            blockers[Blocker(f"The output {entry.name!r} is refused: {error}.")] = None
    if blockers:
        others = unsupported_nodes(importer.proto, importer.options.allow_custom_ops)
        raise ConversionError(blockers | dict.fromkeys(others))
    return Model(
        body,
        [port_of(name, kind, inputs[name]) for name, kind in importer.inputs.items()],
        [port_of(o.name, o.type, x) for o, x in zip(graph.output, body.outputs, strict=True)],
        importer.class_names,
    )
