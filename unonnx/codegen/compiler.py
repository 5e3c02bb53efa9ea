"""The passes, in order."""

from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import onnx

from unonnx.codegen import burn, pytorch
from unonnx.codegen.emit.listing import SourceLine
from unonnx.codegen.emit.program import Program
from unonnx.codegen.emit.tracing import Trace, mark_values
from unonnx.codegen.frontend.importer import Importer
from unonnx.codegen.frontend.limits import check_size
from unonnx.codegen.frontend.loading import all_nodes, load_model, refusal
from unonnx.codegen.ir.graph import Model, Unsupported
from unonnx.codegen.passes import fusion, tidy
from unonnx.codegen.passes.cleanup import drop_dead_nodes, merge_repeats
from unonnx.codegen.passes.control import prune_control
from unonnx.codegen.passes.legalize import legalize
from unonnx.codegen.passes.rewriting import first_match, rewrite
from unonnx.codegen.structure.reuse import drop_call_numbers, number_passes
from unonnx.codegen.structure.scoping import settle_scopes
from unonnx.errors import Blocker, ConversionError
from unonnx.options import Target

BACK_ENDS = {"pytorch": pytorch, "burn": burn}
_MAX_ROUNDS = 10


@dataclass(frozen=True)
class Generated:
    parameter_count: int
    # ONNX operators in the file, and core operators in the generated code.
    operators_before: dict[str, int]
    operators_after: dict[str, int]
    is_random: bool
    source_map: list[SourceLine]


def generate(
    model: Path,
    out: Path,
    target: Target,
    *,
    simplify: bool = True,
    without_fusions: Collection[str] = (),
) -> Generated:
    """Write source, weights and a README into the folder `out`, or raise `ConversionError`."""
    proto = load_model(model)
    with _refusing():
        graph = _lowered(proto, model.parent, target, simplify, without_fusions)
        after = Counter(node.op for node in graph.body.walk())
        program = Program(graph, BACK_ENDS[target].WRITER)
        source_map = BACK_ENDS[target].write_bundle(program, out)
    before = Counter(node.op_type for node in all_nodes(proto.graph))
    sizes = (value.size for value in program.trainable)
    return Generated(
        parameter_count=sum(size for size in sizes if isinstance(size, int)),
        operators_before=dict(sorted(before.items())),
        operators_after=dict(sorted(after.items())),
        is_random="random" in after,
        source_map=source_map,
    )


def trace(
    model: Path, target: Target, *, simplify: bool = True, without_fusions: Collection[str] = ()
) -> Trace:
    """The source that `generate` writes with the same arguments, with its values marked."""
    with _refusing():
        graph = _lowered(load_model(model), model.parent, target, simplify, without_fusions)
        program = Program(graph, BACK_ENDS[target].WRITER)
        BACK_ENDS[target].finish(program)
        probes = mark_values(program.kinds, program.conditional)
        return Trace(BACK_ENDS[target].draft(program), probes)


def blockers(model: Path, target: Target) -> list[Blocker]:
    """Why the model can't be converted for `target`. Empty if it can."""
    try:
        with _refusing():
            _lowered(load_model(model), model.parent, target, True, ())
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


def _lowered(
    proto: onnx.ModelProto,
    folder: Path,
    target: Target,
    simplify: bool,
    without_fusions: Collection[str],
) -> Model:
    """The graph in the form that the target prints."""
    check_size(proto)
    model = Importer(proto, folder, simplify).import_model()
    body, emitters = model.body, BACK_ENDS[target].EMITTERS
    prune_control(body)
    for _ in range(_MAX_ROUNDS if simplify else 0):
        merge_repeats(body)
        changed = False
        for rule in (first_match(tidy.RULES), fusion.fuse(without_fusions)):
            if rewrite(body, rule):
                # Rules ask whether a value has other readers, so dead ones go after each pass.
                drop_dead_nodes(body)
                changed = True
        if not changed:
            break
    drop_call_numbers(body)
    settle_scopes(body)
    number_passes(body)
    legalize(body, emitters.lower, emitters.is_printable, target)
    prune_control(body)
    return model
