"""Put nodes in running order. Files need not list them that way."""

from collections.abc import Sequence
from graphlib import CycleError, TopologicalSorter

import onnx

from unonnx.codegen.frontend.loading import subgraphs
from unonnx.errors import refusal


def names_read(node: onnx.NodeProto) -> list[str]:
    """The node's inputs, and the outer values that its subgraphs capture."""
    names = [name for name in node.input if name]
    for graph in subgraphs(node):
        own = {entry.name for entry in (*graph.input, *graph.initializer)}  # type: ignore[attr-defined]
        own |= {name for inner in graph.node for name in inner.output}
        read = [name for inner in graph.node for name in names_read(inner)]
        names += [name for name in (*read, *(out.name for out in graph.output)) if name not in own]
    return names


def running_order(nodes: Sequence[onnx.NodeProto], outputs: Sequence[str]) -> list[onnx.NodeProto]:
    """The nodes that `outputs` depend on, in the file's order where that works."""
    makers = {name: at for at, node in enumerate(nodes) for name in node.output if name}
    needs: dict[int, list[int]] = {}
    pending = [makers[name] for name in outputs if name in makers]
    while pending:
        at = pending.pop()
        if at not in needs:
            needs[at] = [makers[name] for name in names_read(nodes[at]) if name in makers]
            pending += needs[at]
    if all(earlier < at for at, before in needs.items() for earlier in before):
        return [nodes[at] for at in sorted(needs)]
    try:
        return [nodes[at] for at in TopologicalSorter(needs).static_order()]
    except CycleError as error:
        names = " -> ".join(repr(node_name(nodes[at])) for at in error.args[1][:10])
        raise refusal(f"The graph has a cycle: {names}.") from error


def node_name(node: onnx.NodeProto) -> str:
    """A node without a name goes by its first output."""
    return str(node.name or next((name for name in node.output if name), node.op_type))
