"""The passes, in order."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from unonnx.codegen import burn, pytorch
from unonnx.codegen.emit.listing import SourceLine
from unonnx.codegen.emit.program import Program
from unonnx.codegen.frontend.importer import Importer
from unonnx.codegen.frontend.loading import all_nodes, load_model, refusal
from unonnx.codegen.ir.graph import Model, Unsupported
from unonnx.codegen.passes import fusion, tidy
from unonnx.codegen.passes.cleanup import drop_dead_nodes, merge_repeats
from unonnx.codegen.passes.legalize import legalize
from unonnx.codegen.passes.rewriting import first_match, rewrite
from unonnx.codegen.structure.scoping import settle_scopes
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


def generate(model: Path, out: Path, target: Target, *, simplify: bool = True) -> Generated:
    """Write source, weights and a README into the folder `out`, or raise `ConversionError`."""
    proto = load_model(model)
    before = Counter(node.op_type for node in all_nodes(proto.graph))
    back_end = BACK_ENDS[target]
    try:
        graph = Importer(proto, model.parent, simplify).import_model()
        prepare(graph, target, simplify)
        after = Counter(node.op for node in graph.body.walk())
        program = Program(graph, back_end.WRITER)
        source_map = back_end.write_bundle(program, out)
    except Unsupported as error:  # A tensor's data is checked only when it is read.
        raise refusal(f"The model is damaged: {error}.") from error
    sizes = (value.size for value in program.trainable)
    return Generated(
        parameter_count=sum(size for size in sizes if isinstance(size, int)),
        operators_before=dict(sorted(before.items())),
        operators_after=dict(sorted(after.items())),
        is_random="random" in after,
        source_map=source_map,
    )


def prepare(model: Model, target: Target, simplify: bool) -> None:
    """Bring the graph to the form that the target prints."""
    body, emitters = model.body, BACK_ENDS[target].EMITTERS
    drop_dead_nodes(body)
    for _ in range(_MAX_ROUNDS if simplify else 0):
        # Fusions ask whether a value has other readers, so dead ones go before each pass.
        merge_repeats(body)
        changed = False
        for rules in (tidy.RULES, fusion.RULES):
            if rewrite(body, first_match(rules)):
                drop_dead_nodes(body)
                changed = True
        if not changed:
            break
    settle_scopes(body)
    legalize(body, emitters.lower, emitters.is_printable, target)
    drop_dead_nodes(body)
