"""Order a function's nodes for reading: each chain in one piece, just before it is needed."""

from unonnx.codegen.ir.graph import Block, Node
from unonnx.codegen.structure.modules import Dependencies, Module

# A longer chain goes before its siblings, which then needn't wait through it.
_SHORT_CHAIN = 8


def order_for_reading(module: Module) -> None:
    for child in module.children():
        order_for_reading(child)
    for block in [module.body, *(inner for node in module.body.walk() for inner in node.blocks)]:
        _order_block(block)


def _order_block(block: Block) -> None:
    links = Dependencies(block, [])
    anchored = set(links.source.values())
    feeders: dict[Node, list[Node]] = {}
    length: dict[Node, int] = {}
    followers: set[Node] = set()
    for node in block.nodes:
        makers = dict.fromkeys(links.maker[v] for v in links.reads[node] if v in links.maker)
        feeders[node] = [
            maker
            for maker in makers
            if maker not in anchored
            and all(user is node for value in maker.outputs for user in links.users[value])
        ]
        feeders[node].sort(key=lambda maker: length[maker] <= _SHORT_CHAIN)
        length[node] = 1 + sum(length[maker] for maker in feeders[node])
        followers.update(feeders[node])
    ordered: list[Node] = []
    for root in (node for node in block.nodes if node not in followers):
        # Last first, then reversed: a chain may be too long to recurse through.
        pending, tree = [root], []
        while pending:
            tree.append(pending.pop())
            pending += feeders[tree[-1]]
        ordered += reversed(tree)
    block.nodes = ordered
