"""Let attention broadcast. Both targets take the result's shape from the queries alone."""

from collections.abc import Iterator

from unonnx.codegen.ir import dims, ops
from unonnx.codegen.ir.dims import Dim
from unonnx.codegen.ir.graph import Block, Node, Value
from unonnx.codegen.passes.rewriting import Replacement, made_by, rewrite


def widen_queries(body: Block) -> None:
    """What widens one layer's queries is tested in every layer, so that they stay alike."""
    wider = {
        (axis, other)
        for node in body.walk()
        if node.op == "attention"
        for axis, own, other in _meetings(node)
        if dims.broadcast(own, other) != own and node.output.shape[axis] != own
    }

    def widen(node: Node) -> Replacement:
        if node.op != "attention":
            return None
        query, key, value, mask = node.inputs
        assert query and key and value
        shape = list(query.shape)
        for axis, _, other in dict.fromkeys(_meetings(node)):
            if (axis, other) in wider:
                shape[axis] = dims.select(dims.equal(shape[axis], 1), other, shape[axis])
        widened = ops.stretch(query, tuple(shape)), _with_every_key(key, value, mask)
        if widened == (query, key):
            return None
        return ops.like(node, [*widened, value, mask], query.dtype)

    rewrite(body, widen)


def _meetings(node: Node) -> Iterator[tuple[int, Dim, Dim]]:
    """An axis of the queries, its size, and another operand's size there that may differ."""
    query, key, value, mask = node.inputs
    assert query and key and value
    rows = (1,) * (4 - mask.rank) + mask.shape[:-1] if mask and mask.rank else ()
    for sizes in (key.shape[:2], value.shape[:2], rows):
        for axis, (own, other) in enumerate(zip(query.shape, sizes, strict=False)):
            if other not in (own, 1):
                yield axis, own, other


def _with_every_key(key: Value, value: Value, mask: Value | None) -> Value:
    """A mask can spread a single key's score over all values. A cache holds as many of each."""
    count, needed = key.shape[2], value.shape[2]
    if mask is None or len(dims.terms(count)) > 1 or dims.equal(count, 1) == 0:
        return key
    if made_by(key, "if") or made_by(mask, "cut_to"):  # A cache, or a mask as short as the keys.
        return key
    return ops.stretch(key, ops.with_size(key.shape, 2, needed))
