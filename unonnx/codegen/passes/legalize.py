"""Rewrite what a target can't print into core operators that it can."""

from collections.abc import Callable

from unonnx.codegen.ir.graph import Block, Node, Unsupported
from unonnx.codegen.passes.rewriting import Replacement, Rule, rewrite
from unonnx.errors import Blocker, ConversionError

_MAX_ROUNDS = 12


def legalize(body: Block, lower: Rule, is_printable: Callable[[Node], bool], target: str) -> None:
    """`lower` rewrites a node or returns None. What is then not printable is a blocker."""
    blockers: dict[Blocker, None] = {}

    def attempt(node: Node) -> Replacement:
        try:
            replacement = lower(node)
            if replacement is None and not is_printable(node):
                types = ", ".join(dict.fromkeys(str(value.dtype) for value in node.operands))
                raise Unsupported(f"{node.op} on {types} is not supported for {target}")
        except Unsupported as error:
            blockers[Blocker(str(error), node.origin.name, node.origin.operator)] = None
            return None
        return replacement

    for _ in range(_MAX_ROUNDS):
        if not rewrite(body, attempt):
            break
    else:
        raise AssertionError("decompositions keep rewriting each other")
    if blockers:
        raise ConversionError(blockers)
