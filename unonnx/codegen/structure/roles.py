"""What to call values."""

import re
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from unonnx.codegen.ir.dtypes import BOOL, FLOATS, SIGNED
from unonnx.codegen.ir.graph import Block, Model, Node, Value
from unonnx.codegen.ir.naming import RoleName
from unonnx.codegen.passes.rewriting import made_by

_LAYOUT = {"reshape", "transpose", "expand", "cast", "slice", "index", "flip", "wrap_indices"}
_LAYOUT |= {"split_heads"}
_FIXED_OPERANDS = {"add": "offset", "sub": "offset", "mul": "scale", "div": "scale"}
_STATES = ("hidden_state", "cell_state")
_DEEPEST_DETECTION = 12
# What exporters call an output that the model doesn't name.
_MADE_UP = re.compile(r"\d+|onnx::.*|/.*|[a-z_]+[._]\d+")
# A value that waits for this many steps before it is joined to others is a skip connection.
_FAR = 4
_HINTS = {
    "arange": "positions",
    "argmax": "best",
    "argmin": "best",
    "argsort": "order",
    "concat": "joined",
    "cos": "cos",
    "make_list": "items",
    "mean": "mean",
    "nonzero": "found",
    "pad": "padded",
    "random": "noise",
    "reduce_max": "highest",
    "reduce_min": "lowest",
    "sigmoid": "gate",
    "hard_sigmoid": "gate",
    "sin": "sin",
    "softmax": "weights",
    "split": "part",
    "sum": "total",
    "suppress_overlaps": "selected",
    "frames": "frames",
    "fourier": "spectrum",
    "interpolate": "resized",
    "grid_sample": "samples",
    "quantize": "codes",
    "saturate": "codes",
    "integer_matmul": "sums",
    "integer_conv": "sums",
}


class Role(NamedTuple):
    """A name that says what a value is for. One that `stays` is worth a line of its own."""

    name: str
    stays: bool = False


Roles: TypeAlias = dict[Value, Role]


def find_roles(model: Model) -> Roles:
    roles: Roles = {}
    for port, value in model.input_values():
        roles.setdefault(value, Role(port.name))
    names = {port.name for port in model.outputs}
    for port, value in model.output_values():
        # Exporters never number from 0, as a model does with the results of its layers.
        is_series = port.name[-1:].isdigit() and f"{port.name.rpartition('.')[0]}.0" in names
        if is_series:
            roles.setdefault(value, Role(port.name.rpartition(".")[0].removesuffix("s")))
        elif not _MADE_UP.fullmatch(port.name):
            roles.setdefault(value, Role(port.name))
    nodes = list(model.body.walk())
    for node in nodes:
        if node.op == "dynamic_quantize":
            for value, name in zip(node.outputs, ("codes", "scale", "zero_point"), strict=True):
                roles.setdefault(value, Role(name))
        if node.op in _LAYOUT and (hint := hint_for(node.output)) in ("cos", "sin"):
            for value in (node.operands[0], node.output):
                roles.setdefault(value, Role(hint))
        if node.op in _LAYOUT and node.output.dtype in FLOATS and _is_mask(node.output):
            roles.setdefault(node.output, Role("mask"))
        if node.op == "wrap_indices" and (role := roles.get(node.operands[0])):
            roles.setdefault(node.output, Role(role.name, stays=True))
        for value in node.outputs:
            if isinstance(value.name, RoleName):
                roles.setdefault(value, Role(value.name))
        if node.op == "attention":
            _name_attention(node.inputs, roles)
        elif node.op == "matmul":
            _name_spelled_attention(node, roles)
        elif node.op == "suppress_overlaps":
            for operand, name in zip(node.operands, ("boxes", "scores"), strict=False):
                _name_form(operand, name, roles, _DEEPEST_DETECTION)
    for node in nodes:
        _name_picked(node, roles)
        _name_fixed_operands(node, roles)
    return roles


def _name_attention(operands: Sequence[Value | None], roles: Roles) -> None:
    """`operands` are the queries, keys, values and the mask."""
    for operand, name in zip(operands, ("query", "key", "value", "mask"), strict=False):
        if operand:
            if made_by(operand, "if"):  # One name, so that a branch can leave it as it is.
                roles.pop(operand, None)
                for result in _branch_results(operand):
                    if result.producer and result in roles:
                        roles[result] = Role(name)
                        _name_earlier_forms(result, name, roles)
            roles.setdefault(operand, Role(name, stays=True))
            _name_earlier_forms(operand, name, roles)
    query, key, value = map(_projected_from, operands[:3])
    if key and key is value and query and key is not query:
        roles.setdefault(key, Role("context"))


def _projected_from(value: Value | None) -> Value | None:
    node = made_by(value, *_LAYOUT, "linear")
    if node is None:
        return None
    return node.operands[0] if node.op == "linear" else _projected_from(node.operands[0])


def _name_spelled_attention(last: Node, roles: Roles) -> None:
    """Attention stays in its steps if the model also returns the weights, or adds terms."""
    softmax = made_by(last.operands[0], "softmax")
    way = _way_to_product(softmax.operands[0]) if softmax and softmax.output.rank > 2 else []
    if not softmax or not way:
        return
    mask = None
    for value in way:
        roles.setdefault(value, Role("scores"))
        if (step := made_by(value, "add", "where")) and not mask:
            others = (x for x in step.operands if x not in way and not x.is_free)
            mask = next((x for x in others if not _way_to_product(x)), None)
    assert way[-1].producer
    query, key = way[-1].producer.operands
    turn = made_by(key, "transpose")
    key = (
        turn.operands[0]
        if turn and turn.attrs["perm"][-2:] == (key.rank - 1, key.rank - 2)
        else key
    )
    _name_attention([query, key, last.operands[1], mask], roles)


def _way_to_product(scores: Value, depth: int = 6) -> list[Value]:
    """The forms of `scores`, back to the matrix product that they began as."""
    node = made_by(scores, "matmul", "add", "mul", "div", "where", "reshape", "if")
    if not node or not depth or node.op == "matmul":
        return [scores] if node and depth else []
    earlier = _branch_results(scores) if node.op == "if" else node.operands
    ways = [way for value in earlier if (way := _way_to_product(value, depth - 1))]
    if not ways:
        return []
    return [scores, *(max(ways, key=len) if node.op == "if" else ways[0])]


def _branch_results(value: Value) -> list[Value]:
    assert value.producer
    return [block.outputs[value.producer.outputs.index(value)] for block in value.producer.blocks]


def _name_earlier_forms(value: Value, name: str, roles: Roles, depth: int = 10) -> None:
    """A query is one before it is reshaped or rotated, too, and a key before it joins the cache."""
    node = value.producer
    is_detection = name in ("boxes", "scores")
    if not node or not depth or (node.op == "index" and not is_detection):
        return
    if node.op == "if":
        earlier = _branch_results(value)
    elif node.op in (*_LAYOUT, "concat", "cut_to"):
        earlier = node.operands[-1:] if node.op == "concat" else node.operands[:1]
    elif node.op == "update_cache":
        earlier = node.operands[1:2]
    elif name in ("query", "key") and node.op in ("add", "mul", "div"):
        is_scaled = node.op != "add" and node.operands[1].scalar is not None
        earlier = node.operands[:1] if is_scaled or _is_rotation(node) else []
    elif is_detection and node.op in ("take", "take_along", "add", "clip"):
        earlier = node.operands[:1]
    else:
        earlier = []
    for form in earlier:
        _name_form(form, name, roles, depth - 1)
    for term in node.operands if name == "mask" and node.op in ("add", "where") else ():
        if made_by(_before_layout(term), "embedding"):
            _name_form(term, "position_bias", roles, depth - 1)


def _name_form(value: Value, name: str, roles: Roles, depth: int) -> None:
    # A cache keeps its own name, and what went into it has this one.
    if not value.is_free and (value not in roles or made_by(value, "concat")):
        roles.setdefault(value, Role(name))
        _name_earlier_forms(value, name, roles, depth)


def _name_picked(node: Node, roles: Roles) -> None:
    """Some of the boxes are boxes still, and a cast changes nothing about what a value is."""
    if node.op not in ("take", "cast") or (x := node.operands[0]) not in roles:
        return
    if roles[x].name in ("boxes", "scores") or (node.op == "cast" and isinstance(x.name, RoleName)):
        roles.setdefault(node.output, Role(roles[x].name))


def _name_fixed_operands(node: Node, roles: Roles) -> None:
    """For stored tensors that the file doesn't name."""
    fixed = [value for value in node.operands if value.is_stored and value.size != 1]
    if not fixed:
        return
    centred = made_by(node.operands[0], "sub")
    if node.op == "div" and centred and centred.operands[1].is_stored:
        roles[centred.operands[1]], roles[fixed[0]] = Role("mean"), Role("std")
    elif node.op == "take" and fixed[0] is node.operands[0] and node.output.name == "anchors":
        roles.setdefault(fixed[0], Role("anchors"))
    elif node.op in ("embedding", "slice") and _counts_up(fixed[0]):
        roles.setdefault(fixed[0], Role("position_ids"))
    elif node.op in _FIXED_OPERANDS and fixed[0].dtype in FLOATS:
        roles.setdefault(fixed[0], Role(_FIXED_OPERANDS[node.op]))


def _counts_up(table: Value) -> bool:
    if table.dtype not in SIGNED or not table.constant:
        return False
    numbers = table.constant.load().ravel()
    return np.array_equal(numbers, np.arange(numbers.size))


def _before_layout(value: Value) -> Value:
    while node := made_by(value, *_LAYOUT):
        value = node.operands[0]
    return value


def _is_mask(value: Value) -> bool:
    while value.dtype != BOOL and value.producer and value.producer.op in _LAYOUT:
        value = value.producer.operands[0]
    return value.dtype == BOOL


def _is_rotation(node: Node) -> bool:
    """x * cos, or a sum that starts with it."""
    product = node.operands[0].producer if node.op == "add" else node
    return bool(product and product.op == "mul" and hint_for(product.operands[1]) == "cos")


def names_by_use(block: Block) -> dict[Value, list[str]]:
    """Names that values get from what reads them: a layer of the block, or a skip connection."""
    names: dict[Value, list[str]] = {}
    made_at = {value: at for at, node in enumerate(block.nodes) for value in node.outputs}
    from_layers = {v for n in block.nodes if n.op in ("call", "repeat", "relu") for v in n.outputs}
    for at, node in enumerate(block.nodes):
        name = node.origin.scope.name
        is_named_layer = node.op in ("linear", "conv") and name.replace("_", "").isalpha()
        for value in node.operands:
            if value.dtype not in FLOATS or value.is_list or value.is_free:
                continue
            if is_named_layer and value in block.inputs:
                names.setdefault(value, []).append(f"{name.removesuffix('_proj')}_input")
            elif (
                node.op == "concat" and value in from_layers and at - made_at.get(value, at) > _FAR
            ):
                names.setdefault(value, []).append("skip")
    return names


def hint_for(value: Value) -> str:
    """A name for when the usual one is taken."""
    if value.constant and isinstance(value.name, RoleName):
        return value.name
    node: Node | None = value.producer
    for _ in range(8):
        if node is None or node.op not in _LAYOUT:
            break
        node = node.operands[0].producer
    if value.is_list:
        return "state" if made_by(value, "lstm") else "items"
    if node and node.op == "list_item" and made_by(node.operands[0], "lstm"):
        return _STATES[node.attrs["position"]]
    if node and node.op == "if" and node is value.producer:
        hints = (hint_for(result) for result in _branch_results(value))
        if hint := next((hint for hint in hints if hint in (*_HINTS.values(), *_STATES)), ""):
            return hint
    is_order = node and node.op in ("less", "less_equal", "greater", "greater_equal")
    if node and is_order and all(made_by(_before_layout(x), "arange") for x in node.operands):
        return "causal"
    if node and node.op == "dequantize" and node.operands[0].is_stored:
        return "bias" if value.rank == 1 else "weight"
    if node and node.op in _HINTS:
        return _HINTS[node.op]
    return "mask" if value.dtype == BOOL else "hidden" if value.dtype in FLOATS else "indices"
