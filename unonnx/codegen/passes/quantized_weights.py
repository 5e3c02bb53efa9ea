"""Give each quantised linear layer tensors of its own, so that it can lay them out for a kernel.

They are frozen, so a copy unties nothing. Calls that read one matrix still share it.
"""

import re
from dataclasses import replace

from unonnx.codegen.ir import ops
from unonnx.codegen.ir.builder import building
from unonnx.codegen.ir.graph import Block, Value
from unonnx.codegen.ir.ops.quantized import LINEAR, SLOTS
from unonnx.codegen.passes.liveness import drop_dead
from unonnx.codegen.passes.rewriting import made_by

# What quantisers make of the name of a module's weight.
_QUANTIZED_NAME = re.compile(r"(?<=\.)q?weight(_transposed)?(_quantized|_Q\d+)?$")


def hold_quantized_weights(body: Block) -> None:
    layers = [node for node in body.walk() if node.op in LINEAR]
    copies: dict[tuple[object, ...], Value] = {}
    for layer in layers:
        matrix = _source(layer.operands[1])
        for position, slot in enumerate(SLOTS, 1):
            value = layer.inputs[position]
            if value and (source := _source(value)).constant and source.is_stored:
                key = matrix, source, slot, value.shape
                if key not in copies:
                    name = _name(source.constant.name, slot, layer.op)
                    copies[key] = _copy(source, name, value)
                layer.inputs[position] = copies[key]
    if layers:
        drop_dead(body)


def _source(value: Value) -> Value:
    """A reshape isn't folded into a weight that has several readers."""
    node = made_by(value, "reshape")
    return node.operands[0] if node else value


def _name(name: str, slot: str, op: str) -> str:
    """A path decides the layer's place. One that doesn't fit leaves a function of its tensors."""
    if slot == "weight":
        path, count = _QUANTIZED_NAME.subn("weight", name)
        return path if count else slot
    # A function of blocks has no kernel, which would be too high a price for the bias's key.
    return name if (slot, op) == ("bias", "int8_linear") and name.endswith(".bias") else slot


def _copy(source: Value, name: str, like: Value) -> Value:
    assert source.constant
    with building(Block()):
        own = replace(source, constant=replace(source.constant, is_weight=True, is_shared=False))
        shaped = ops.reshape(own, like.shape)
    assert shaped.constant
    has_path = source.constant.has_path and "." in name
    constant = replace(shaped.constant, name=name, is_weight=True, has_path=has_path)
    return replace(shaped, constant=constant)
