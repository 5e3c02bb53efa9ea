"""Drop dead nodes, and merge nodes that compute the same thing."""

from collections.abc import Hashable

from unonnx.codegen.ir import dims
from unonnx.codegen.ir.dims import Atom
from unonnx.codegen.ir.graph import Block, Node, Value, new_symbols, node_formulas, value_formulas
from unonnx.codegen.passes.rewriting import Replacement, rewrite


def drop_dead_nodes(body: Block) -> None:
    """A node also lives if a size that a live node needs first appears in its results."""
    sources = _symbol_sources(body)
    pending = [node for node in body.walk() if node.op == "require"]
    owners = {inner: node for node in body.walk() for block in node.blocks for inner in block.nodes}

    def need(values: list[Value]) -> None:
        for value in values:
            if value.producer:
                pending.append(value.producer)
            for formula in value_formulas(value):
                pending.extend(sources[s] for s in dims.symbols(formula) if s in sources)

    need(body.outputs)
    live: set[Node] = set()
    while pending:
        node = pending.pop()
        if node in live:
            continue
        live.add(node)
        need([*node.operands, *(value for block in node.blocks for value in block.outputs)])
        for formula in node_formulas(node):
            pending.extend(sources[s] for s in dims.symbols(formula) if s in sources)
        if node in owners:
            pending.append(owners[node])
    for block in _blocks(body):
        block.nodes = [node for node in block.nodes if node in live]


def _symbol_sources(body: Block) -> dict[Atom, Node]:
    sources: dict[Atom, Node] = {}
    for node in body.walk():
        for atom in new_symbols(node):
            sources.setdefault(atom, node)
    return sources


def _operand_key(value: Value | None) -> Hashable:
    if value is None or not value.is_free or value.is_weight:
        return value
    if value.sizes is not None:
        return value.dtype, value.shape, tuple(value.sizes.flat)
    assert value.constant
    if dims.less(value.size, 64) == 1:
        return value.dtype, value.shape, value.constant.load().tobytes()
    return value


def merge_repeats(body: Block) -> None:
    """Within one module only, since layers that shared a result would no longer be alike."""
    homes = {node: block for block in _blocks(body) for node in block.nodes}
    seen: dict[Hashable, Node] = {}

    def reuse(node: Node) -> Replacement:
        # Later nodes may use a symbol that this one brings.
        if node.blocks or not node.outputs or node.op == "random" or new_symbols(node):
            return None
        operands = tuple(map(_operand_key, node.inputs))
        attrs = tuple(node.attrs.items())
        key = (homes[node], node.origin.scope, node.op, operands, attrs, node.output.dtype)
        earlier = seen.setdefault(key, node)
        return None if earlier is node else earlier.outputs

    rewrite(body, reuse)


def _blocks(body: Block) -> list[Block]:
    return [body, *(block for node in body.walk() for block in node.blocks)]
