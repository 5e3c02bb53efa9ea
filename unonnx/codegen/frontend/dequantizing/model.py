"""Write the float form of a quantised file."""

from collections import ChainMap, Counter
from pathlib import Path
from typing import NamedTuple

from onnx import GraphProto, NodeProto

from unonnx.codegen.frontend.dequantizing.codings import Coding
from unonnx.codegen.frontend.dequantizing.draft import Draft, Unknown
from unonnx.codegen.frontend.dequantizing.layers import FORMS
from unonnx.codegen.frontend.limits import check_size
from unonnx.codegen.frontend.loading import (
    all_nodes,
    domain_of,
    model_nodes,
    read_model,
    save_copy,
    subgraphs,
)
from unonnx.codegen.frontend.ordering import running_order
from unonnx.codegen.ir.graph import Unsupported
from unonnx.errors import refusal

_QUANTIZED = (FORMS.keys() - {"Mul"}) | {"ConvInteger", "MatMulInteger", "DequantizePacked"}


class Widened(NamedTuple):
    file: Path
    # The operators of the quantised file, and the quantised ones that are left.
    operators_before: dict[str, int]
    operators_left: list[str]
    # For each widened weight, what it was made of.
    codings: dict[str, list[Coding]]


def widen(model: Path, folder: Path) -> Widened:
    """The file goes into the empty `folder`, unless there is nothing to change."""
    proto = read_model(model)
    check_size(proto)
    before = dict(sorted(Counter(node.op_type for node in all_nodes(proto.graph)).items()))
    file, codings = model, {}
    if not _QUANTIZED.isdisjoint(before):
        # A temporary folder's name is one that no file of the model has.
        with (folder / f"{folder.name}.data").open("wb") as data:
            draft = Draft(proto, model.parent, data)
            _rewrite(draft, proto.graph, ChainMap())
        draft.finish()
        proto.ir_version = max(proto.ir_version, 4)  # Before, a weight had to be an input too.
        file, codings = save_copy(proto, model, folder), draft.codings
    left = _QUANTIZED & {node.op_type for node in model_nodes(proto)}
    return Widened(file, before, sorted(left), codings)


def _rewrite(draft: Draft, graph: GraphProto, replaced: ChainMap[str, str]) -> None:
    results = {entry.name for entry in graph.output}
    with draft.rewriting(graph):
        for node in running_order(graph.node, [entry.name for entry in graph.output]):
            node.input[:] = [replaced.get(name, name) for name in node.input]
            for inner in subgraphs(node):
                _rewrite(draft, inner, replaced.new_child())
            if (result := _float_form(draft, node)) is None:
                draft.keep(node)
                continue
            replaced[node.output[0]] = result
            if node.output[0] in results:
                draft.add("Identity", [result], node, node.output[0])


def _float_form(draft: Draft, node: NodeProto) -> str | None:
    if node.op_type not in FORMS or domain_of(node.domain) not in ("", "com.microsoft"):
        return None
    try:
        return FORMS[node.op_type](draft, node)
    except Unknown:
        return None
    except (IndexError, KeyError, TypeError, ValueError, Unsupported) as error:
        raise refusal(f"The node {node.name!r} ({node.op_type}) is damaged: {error}.") from error
