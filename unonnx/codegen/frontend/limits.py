"""Refuse at once a graph that is far larger or deeper than real models are."""

import onnx

from unonnx.codegen.frontend.loading import subgraphs
from unonnx.errors import refusal

# Counted with local functions expanded, since a small file can call them exponentially often.
MAX_NODES = 500_000
# Python itself allows 20 nested loops, and translations add a few of their own.
MAX_NESTING = 16
MAX_CALL_DEPTH = 64


def check_size(model: onnx.ModelProto) -> None:
    functions = {(f.domain, f.name, f.overload): f for f in model.functions}
    measured: dict[tuple[str, str, str], tuple[int, int]] = {}

    def measure(owner: onnx.GraphProto | onnx.FunctionProto, calls: int) -> tuple[int, int]:
        """The number of nodes, and how deep subgraphs nest."""
        if calls > MAX_CALL_DEPTH:
            raise refusal(f"The model's functions call each other more than {MAX_CALL_DEPTH} deep.")
        count, depth = len(owner.node), 0
        for node in owner.node:
            key = (node.domain, node.op_type, node.overload)
            if key in functions and key not in measured:
                measured[key] = measure(functions[key], calls + 1)
            inner = [measure(graph, calls) for graph in subgraphs(node)]
            called = measured.get(key, (0, 0))
            count += called[0] + sum(size for size, _ in inner)
            depth = max(depth, called[1], *(levels + 1 for _, levels in inner))
        return count, depth

    count, depth = measure(model.graph, 0)
    if count > MAX_NODES:
        raise refusal(f"The model has {count:,} nodes, and the limit is {MAX_NODES:,}.")
    if depth > MAX_NESTING:
        raise refusal(f"The model's subgraphs nest {depth} deep, and the limit is {MAX_NESTING}.")
