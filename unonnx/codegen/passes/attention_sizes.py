"""Keep attention layers alike where the graph shows more of their sizes in some than in others."""

from collections import Counter

from unonnx.codegen.ir import dims, ops
from unonnx.codegen.ir.emptiness import may_be_empty
from unonnx.codegen.ir.graph import Block, Node, Value
from unonnx.codegen.passes.liveness import drop_dead
from unonnx.codegen.passes.rewriting import Replacement, made_by, rewrite


def settle_attention_sizes(body: Block) -> None:
    if any(node.op == "attention" for node in body.walk()):
        for block in body.with_nested():
            inner = set(block.nodes)
            for node in block.nodes:
                _settle_merged_heads(node, inner)
        _cut_masks_alike(body)
        drop_dead(body)


def _settle_merged_heads(node: Node, inner: set[Node]) -> None:
    """The output projection fixes the width, so nothing can have widened the queries' batch.

    That holds only for nodes of its own block, which never run without it.
    """
    merge = made_by(node.operands[0], "reshape") if node.op == "linear" else None
    swap = merge and made_by(merge.operands[0], "transpose")
    layer = swap and made_by(swap.operands[0], "attention")
    if not merge or not swap or not layer or layer not in inner:
        return
    width = node.operands[1].shape[0 if node.attrs["transposed"] else 1]
    shape = (*merge.output.shape[:-1], width)
    if may_be_empty(*shape):
        return
    merge.output.shape = merge.attrs["shape"] = shape
    own = (*layer.operands[0].shape[:3], layer.output.shape[3])
    if dims.product(own) == dims.product(shape):
        layer.output.shape = own
        swap.output.shape = tuple(own[axis] for axis in swap.attrs["perm"])


def _uncut_mask(node: Node) -> Value | None:
    """m, where the attention's mask is m[..., :keys]."""
    cut = made_by(node.inputs[3], "slice")
    if not cut:
        return None
    (mask,), count = cut.operands, node.operands[1].shape[2]
    stop = dims.minimum(mask.shape[-1], count)
    return mask if tuple(cut.attrs.values()) == (mask.rank - 1, 0, stop, 1) else None


def _role(node: Node) -> tuple[str, ...]:
    return tuple(part for part in node.origin.scope.labels() if not part.isdecimal())


def _cut_masks_alike(body: Block) -> None:
    """Each layer cuts the mask to its keys. Translation drops that where the two are one size.

    That is mostly in the first layer only, whose cache the mask was measured by.
    """
    layers = [node for node in body.walk() if node.op == "attention"]
    # A mask that is cut once for several layers stays as it is.
    shares = Counter(node.inputs[3] for node in layers)
    uncut = {node: _uncut_mask(node) if shares[node.inputs[3]] == 1 else None for node in layers}
    cutting = {_role(node) for node in layers if uncut[node]}

    def cut(node: Node) -> Replacement:
        if node.op != "attention" or _role(node) not in cutting:
            return None
        query, key, value, mask = node.inputs
        assert query and key
        is_whole = mask and mask.shape[-1:] == key.shape[2:3]
        if whole := uncut[node] or (mask if is_whole else None):
            return ops.like(node, [query, key, value, ops.cut_to(whole, key, 2)], query.dtype)
        return None

    rewrite(body, cut)
