"""The passes, in order."""

import gc
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import onnx

from unonnx.codegen import burn, pytorch
from unonnx.codegen.emit.outline import Outline
from unonnx.codegen.emit.program import Program
from unonnx.codegen.emit.tracing import Trace, mark_values
from unonnx.codegen.frontend.importer import Importer
from unonnx.codegen.frontend.limits import check_size
from unonnx.codegen.frontend.loading import all_nodes, load_model, refusal
from unonnx.codegen.ir.graph import Model, Unsupported, Value
from unonnx.codegen.ir.ops.control import UNSUPPORTED_INPUT
from unonnx.codegen.ir.text import graph_text
from unonnx.codegen.passes import fusion, tidy
from unonnx.codegen.passes.control import prune_control
from unonnx.codegen.passes.fused_scopes import scope_fused_attention
from unonnx.codegen.passes.legalize import legalize
from unonnx.codegen.passes.liveness import drop_dead
from unonnx.codegen.passes.phase import settle_half_turns
from unonnx.codegen.passes.repeats import merge_repeats
from unonnx.codegen.passes.rewriting import first_match, rewrite
from unonnx.codegen.structure.reuse import drop_call_numbers, number_passes
from unonnx.codegen.structure.scoping import settle_scopes
from unonnx.codegen.weights import write_weights
from unonnx.errors import Blocker, ConversionError
from unonnx.options import Options, Target
from unonnx.report import Condition, CustomFunction, HalfPrecision, ModuleOutline

BACK_ENDS = {"pytorch": pytorch, "burn": burn}
_MAX_ROUNDS = 10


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
    notes: list[str]


def generate(
    model: Path, out: Path, target: Target, options: Options, without_fusions: Collection[str] = ()
) -> Generated:
    """Write source, weights and a README into the folder `out`, or raise `ConversionError`."""
    proto = load_model(model)
    with _refusing(), _without_collection():
        graph = _lowered(proto, model.parent, target, options, without_fusions)
        if options.dump_graph:
            (out / "graph.txt").write_text(graph_text(graph), "utf-8", newline="\n")
        after = Counter(node.op for node in graph.body.walk())
        conditions = _conditions(graph)
        program = Program(graph, BACK_ENDS[target].WRITER, options)
        source = BACK_ENDS[target].write_bundle(program, out)
        digests = write_weights(out, target, program.tensors, program.halved)
        outline = Outline(program, options.source_file(target), source)
        structure = outline.tree()
    before = Counter(node.op_type for node in all_nodes(proto.graph))
    halved = HalfPrecision(tensors=len(program.halved), bytes_saved=2 * _elements(program.halved))
    return Generated(
        parameter_count=_elements(program.trainable),
        operators_before=dict(sorted(before.items())),
        operators_after=dict(sorted(after.items())),
        is_random="random" in after,
        structure=structure,
        custom_functions=outline.custom_functions(),
        half_precision=halved if program.halved else None,
        digests=digests,
        conditions=conditions,
        notes=[],
    )


def _conditions(model: Model) -> list[Condition]:
    found = dict.fromkeys(
        (node.origin.name, node.origin.operator, message.removeprefix(UNSUPPORTED_INPUT))
        for node in model.body.walk()
        if node.op == "require" and (message := node.attrs["message"]).startswith(UNSUPPORTED_INPUT)
    )
    return [Condition(node=node, operator=operator, needs=needs) for node, operator, needs in found]


def _elements(values: Collection[Value]) -> int:
    return sum(value.size for value in values if isinstance(value.size, int))


def trace(
    model: Path, target: Target, options: Options, without_fusions: Collection[str] = ()
) -> Trace:
    """The source that `generate` writes with the same arguments, with its values marked."""
    with _refusing(), _without_collection():
        graph = _lowered(load_model(model), model.parent, target, options, without_fusions)
        program = Program(graph, BACK_ENDS[target].WRITER, options)
        BACK_ENDS[target].finish(program)
        probes = mark_values(program.kinds, program.conditional)
        return Trace(BACK_ENDS[target].draft(program), probes)


def blockers(model: Path, target: Target) -> list[Blocker]:
    """Why the model can't be converted for `target`. Empty if it can."""
    try:
        with _refusing():
            _lowered(load_model(model), model.parent, target, Options(), ())
    except ConversionError as error:
        return error.blockers
    return []


@contextmanager
def _refusing() -> Iterator[None]:
    """For faults that any pass may meet. A tensor's data is checked only when it is read."""
    try:
        yield
    except Unsupported as error:
        raise refusal(f"The model is damaged: {error}.") from error
    except RecursionError as error:
        raise refusal("The model's sizes or blocks are nested too deeply to follow.") from error


@contextmanager
def _without_collection() -> Iterator[None]:
    """The graph lives to the end, so the cycle collector would only walk it again and again."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


def _lowered(
    proto: onnx.ModelProto,
    folder: Path,
    target: Target,
    options: Options,
    without_fusions: Collection[str],
) -> Model:
    """The graph in the form that the target prints."""
    check_size(proto)
    model = Importer(proto, folder, options).import_model()
    body, emitters = model.body, BACK_ENDS[target].EMITTERS
    prune_control(body)
    if options.simplify:
        scope_fused_attention(body)
    for _ in range(_MAX_ROUNDS if options.simplify else 0):
        merge_repeats(body)
        changed = False
        for rule in (first_match(tidy.RULES), fusion.fuse(without_fusions)):
            if rewrite(body, rule):
                # Rules ask whether a value has other readers, so dead ones go after each pass.
                drop_dead(body)
                changed = True
        if not changed:
            break
    if options.simplify:
        settle_half_turns(body)
    drop_call_numbers(body)
    settle_scopes(body)
    number_passes(body)
    legalize(body, emitters.lower, emitters.is_printable, target)
    prune_control(body)
    return model
