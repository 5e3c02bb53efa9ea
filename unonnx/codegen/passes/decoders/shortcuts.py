"""What a decoder can leave out while it decodes. `forward` still gives all that the file does."""

from collections.abc import Iterator

from unonnx.codegen.ir import dims, ops
from unonnx.codegen.ir.builder import add_node, building, emit
from unonnx.codegen.ir.dtypes import INT64
from unonnx.codegen.ir.graph import Block, Model, Node, Origin, Value
from unonnx.codegen.ir.ops.decoding import DECODING
from unonnx.codegen.ir.scopes import Scope
from unonnx.codegen.passes.decoders.flow import Flow
from unonnx.codegen.passes.decoders.growth import Growth, growth_of
from unonnx.codegen.passes.liveness import drop_dead
from unonnx.codegen.passes.rewriting import Replacement, count_uses, made_by, rewrite
from unonnx.decoder import Decoder

# They make each position's result of that position alone, and their code names no length.
_LAYERS = ("block_linear", "linear", "matmul")
_BY_POSITION = (*_LAYERS, *ops.BINARY, *ops.UNARY, "cast", "clip", "log_softmax")


def add_shortcuts(model: Model) -> None:
    if model.decoder is None:
        return
    body = model.body
    _keep_last_position(model, model.decoder)
    for growth in _growths(body):
        _join_stacked(body, growth)
    growths = _growths(body)
    for growth in growths:
        for join in growth.joins:
            if _own_tensor(join.operands[0]) is growth.past:
                join.attrs["decoding"] = DECODING
    _attend_in_groups(body, growths)
    drop_dead(body)


def _growths(body: Block) -> list[Growth]:
    inputs = set(body.inputs)
    return [growth for value in body.outputs if (growth := growth_of(value, inputs))]


def _own_tensor(value: Value) -> Value:
    return same.operands[0] if (same := made_by(value, "same")) else value


def _head(logits: Value, body: Block) -> list[Node]:
    """The steps from the last layer's input to the logits, if they go position by position."""
    varying, uses = Flow(body).reach(body.inputs, lambda node: True), count_uses(body)
    steps: list[Node] = []
    value = logits
    while (node := made_by(value, *_BY_POSITION)) and uses[value] == 1:
        fed = [x for x in node.operands if x in varying]
        fixed = [x for x in node.operands if x not in varying]
        if len(fed) != 1 or fed[0].rank != 3 or node.attrs.get("axis", 2) != 2:
            break
        if node.op in _LAYERS:
            is_plain = fed[0] is node.operands[0] and (node.op != "matmul" or fixed[0].rank == 2)
            return [node, *steps] if is_plain else []
        if any(dims.product(x.shape[:-1]) != 1 for x in fixed):
            break
        steps.insert(0, node)
        value = fed[0]
    return []


def _keep_last_position(model: Model, decoder: Decoder) -> None:
    body, at = model.body, [port.name for port in model.outputs].index(decoder.logits)
    head = _head(body.outputs[at], body)
    hidden = head[0].operands[0] if head else body.outputs[at]
    if hidden.shape[1] == 1:
        return
    inputs = {decoder.inputs[port.name]: value for port, value in model.input_values()}
    mask = inputs["attention_mask"] if decoder.padding == "counted" else None
    with building(Block()) as cursor:
        around = [node.origin.scope for node in (hidden.producer, *head[:1]) if node and head]
        cursor.origin = Origin(scope=Scope.common(around).without_functions())
        (kept,) = ops.branch(DECODING, lambda: [_last_position(hidden, mask)], lambda: [hidden])
    length = dims.as_atom(inputs["input_ids"].shape[1])
    kept.shape = ops.with_size(hidden.shape, 1, dims.axis_size(length.label if length else ""))
    place = body.nodes.index(head[0]) if head else len(body.nodes)
    body.nodes[place:place] = cursor.block.nodes
    if head:
        head[0].inputs[0] = kept
    else:
        body.outputs[at] = kept
    for node in head:
        node.output.shape = ops.with_size(node.output.shape, 1, kept.shape[1])


def _last_position(x: Value, counted_mask: Value | None) -> Value:
    """A graph that only counts its mask has a prompt's padding at the end."""
    batch, length, width = x.shape
    if counted_mask is None:
        return ops.slice(x, 1, length - 1, length)
    counts = ops.reduce("sum", ops.cast(counted_mask, INT64), [1], keep=False)
    last = emit("same", [ops.minimum(counts, length) - 1], INT64, [batch])
    return ops.take_along(x, ops.expand(ops.along(last, 0, 3), [batch, 1, width]), 1)


def _stacked_parts(value: Value) -> Iterator[Value]:
    if (stack := made_by(value, "stack")) and stack.attrs["axis"] == 0:
        yield from stack.operands


def _join_stacked(body: Block, growth: Growth) -> None:
    """Where keys and values are one tensor, add both at once and then take them apart."""
    past, present = growth.past, growth.present
    joins = [made_by(part, "concat") for part in _stacked_parts(present)]
    if len(joins) != 2 or set(joins) != set(growth.joins):
        return
    first, second = sorted(growth.joins, key=joins.index)
    for position, join in enumerate((first, second)):
        if _part_of(past, join.operands[0]) != position or join.attrs["axis"] != growth.axis - 1:
            return
    places = sorted(body.nodes.index(join) for join in growth.joins)
    readers = Flow(body).reading(join.output for join in growth.joins)
    if any(node in readers for step in body.nodes[: places[1]] for node in step.walk()):
        return
    with building(Block()) as cursor:
        cursor.origin = Origin(scope=first.origin.scope)
        rows = [first.operands[1], second.operands[1]]
        new = ops.stacked(rows, 0, (2, *rows[0].shape))
        assert present.producer
        body.nodes.remove(present.producer)
        cursor.origin = present.producer.origin
        add_node("concat", [past, new], [present], axis=growth.axis)
        for position, join in enumerate((first, second)):
            cursor.origin = join.origin
            add_node("index", [present], join.outputs, axis=0, position=position)
    body.nodes[places[1] : places[1] + 1] = cursor.block.nodes
    del body.nodes[places[0]]


def _part_of(stacked: Value, part: Value) -> int | None:
    """Which item of `stacked` a value is."""
    if (index := made_by(part, "index")) and index.operands[0] is stacked:
        return index.attrs["position"] if index.attrs["axis"] == 0 else None
    squeeze = made_by(part, "reshape")
    split = squeeze and made_by(squeeze.operands[0], "split")
    if not squeeze or not split or split.operands[0] is not stacked:
        return None
    is_plain = split.attrs == {"axis": 0, "sizes": (1, 1)} and part.shape == stacked.shape[1:]
    return split.outputs.index(squeeze.operands[0]) if is_plain else None


def _unrepeated(x: Value) -> Value:
    """The heads of keys or values, before each is repeated for a group of queries."""
    source = x
    while (node := source.producer) and node.origin.scope.labels()[-1:] == ["repeat_heads"]:
        source = node.operands[0]
    is_whole = source.rank == 4 and isinstance(source.shape[1], int)
    return source if is_whole and isinstance(x.shape[1], int) else x


def _attend_in_groups(body: Block, growths: list[Growth]) -> None:
    """Self-attention takes the cache as it is, with fewer heads than the queries have."""
    cached = Flow(body).reach((each.past for each in growths), lambda n: n.op != "attention")

    def grouped(node: Node) -> Replacement:
        if node.op == "cut_to" and node.attrs["axis"] == 2:
            mask, repeated = node.operands
            shared = _unrepeated(repeated)
            return None if shared is repeated else ops.like(node, [mask, shared], mask.dtype)
        if node.op != "attention" or node.inputs[1] not in cached:
            return None
        query, key, value, seen = node.inputs
        assert query and key and value
        own_key, own_value = _unrepeated(key), _unrepeated(value)
        if own_key.shape[1] == own_value.shape[1] and key.shape[1] == query.shape[1]:
            key, value = own_key, own_value
        node.attrs["decoding"] = DECODING
        return ops.like(node, [query, key, value, seen], query.dtype)

    rewrite(body, grouped)
