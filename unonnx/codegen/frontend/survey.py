"""Find what is unsupported by name alone, so that one refusal can list all of it."""

from collections.abc import Collection, Iterator, Sequence

import onnx

from unonnx.codegen.frontend.custom import is_custom
from unonnx.codegen.frontend.functions import standard_schema
from unonnx.codegen.frontend.loading import domain_of, opsets_of, subgraphs
from unonnx.codegen.frontend.operators import OPERATORS
from unonnx.codegen.frontend.ordering import node_name, running_order
from unonnx.codegen.ir.graph import Unsupported
from unonnx.errors import Blocker


def opsets_in_force(model: onnx.ModelProto) -> dict[str, int]:
    """Like onnxruntime, this takes the newest version of a domain that the file doesn't import."""
    newest = {"": onnx.defs.onnx_opset_version(), "ai.onnx.ml": onnx.defs.onnx_ml_opset_version()}
    return newest | {"com.microsoft": 1} | opsets_of(model)


def is_private(attribute: str) -> bool:
    """Tools leave notes in such attributes, which the standard has every operator ignore."""
    return attribute.startswith("__")


def check_names(node: onnx.NodeProto, attributes: Collection[str], opsets: dict[str, int]) -> None:
    """Refuse a node whose operator, or one of whose attributes, has no translation."""
    domain = domain_of(node.domain)
    if domain not in opsets:
        raise Unsupported(f"the model imports no opset for its domain {node.domain!r}")
    if (domain, node.op_type) in OPERATORS:
        # Some of onnxruntime's operators have an attribute named like the importer's keyword.
        ours = {"outputs"} if domain else {"opset", "outputs", "trials"}
        operator = OPERATORS[domain, node.op_type]
        known = (frozenset(attributes) if operator.takes_any else operator.keywords) - ours
    else:
        known = frozenset(standard_schema(node.op_type, domain, opsets[domain]).attributes)
    if unknown := sorted(name for name in set(attributes) - known if not is_private(name)):
        raise Unsupported(f"the attribute {unknown[0]!r} is not supported")


def unsupported_nodes(model: onnx.ModelProto, allow_custom: bool) -> Iterator[Blocker]:
    """Among the nodes that the outputs depend on, in subgraphs and functions too."""
    uncalled = {(f.domain, f.name, f.overload): f for f in model.functions}
    local = set(uncalled)

    def needed(graph: onnx.GraphProto) -> Sequence[onnx.NodeProto]:
        return running_order(graph.node, [entry.name for entry in graph.output])

    pending = [(needed(model.graph), opsets_in_force(model))]
    for nodes, opsets in pending:
        for node in nodes:
            pending.extend((needed(graph), opsets) for graph in subgraphs(node))
            key = node.domain, node.op_type, node.overload
            if function := uncalled.pop(key, None):
                body = running_order(function.node, function.output)
                pending.append((body, opsets | opsets_of(function)))
            try:
                if key not in local and not (allow_custom and is_custom(node, opsets)):
                    check_names(
                        node, [a.name for a in node.attribute if not a.ref_attr_name], opsets
                    )
            except Unsupported as error:
                yield Blocker(str(error), node_name(node), node.op_type)
