"""Make a module of each layer that stands between DequantizeLinear and QuantizeLinear nodes.

All have the same fields whatever the quantiser called their tensors, and so share a class.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from unonnx.codegen.ir.graph import Block, Node, Value
from unonnx.codegen.ir.paths import path_of
from unonnx.codegen.ir.scopes import Scope
from unonnx.codegen.passes.rewriting import made_by
from unonnx.codegen.structure.modules import Call, Dependencies, Module
from unonnx.codegen.structure.scoping import move, readers
from unonnx.codegen.structure.weights import has_path, holds_state

_FIELDS = {"conv": "conv", "conv_transpose": "deconv", "linear": "linear", "matmul": "linear"}


def gather_quantized_layers(body: Block) -> None:
    """Before scopes follow the paths. Only the codes keep theirs, which says where the layer is."""
    for block in body.with_nested():
        for layer, steps in _layers(block):
            codes = steps[0].operands[0]
            owner = path_of(codes).parent
            paths = {path_of(x).parent for step in steps for x in step.operands if path_of(x)}
            if not paths <= {owner} or (owner and not path_of(codes).name.startswith("weight")):
                continue
            decodings = (step for step in steps if step.op == "dequantize")
            for step, role in zip(decodings, ("weight", "bias"), strict=False):
                _rename(step.inputs, role, f"{role}_scale", f"{role}_zero_point")
            if owner:
                _rename([codes], ".".join((*owner, "weight")))
            for node in steps:
                move(node, owner or layer.origin.scope)


def wrap_quantized(root: Module) -> None:
    """After discovery, for the layers and quantisers that aren't all of a module by then."""
    for module in list(root.walk()):
        block = module.body
        units = {steps[-1]: (_FIELDS[layer.op], steps) for layer, steps in _layers(block)}
        for node in filter(_is_quantizer, block.nodes):
            _rename(node.inputs[1:], "scale", "zero_point")
            units.setdefault(node, ("quantizer", [node]))
        if not units or (module is not root and _is_all_of(module, units)):
            continue
        links, names = Dependencies(block, module.size_outputs), Counter[str]()
        taken = {node.origin.scope.below(module.scope)[:1] for node in block.nodes}
        calls: dict[Node, Call | None] = {}
        for last, (name, steps) in units.items():
            if not any(map(has_path, steps)):
                path = next(_free_paths(module.scope, name, names, taken))
                for node in steps:
                    move(node, path)
                calls |= dict.fromkeys(steps) | {last: links.call(steps, path)}
        block.nodes = [new for node in block.nodes if (new := calls.get(node, node))]


def _is_all_of(module: Module, units: Mapping[Node, tuple[str, list[Node]]]) -> bool:
    """Whether the module holds one of the units and no more."""
    (_, steps), *others = units.values()
    rest = (node for node in module.body.nodes if node not in steps)
    return not others and not any(isinstance(node, Call) or holds_state(node) for node in rest)


def _free_paths(
    scope: Scope, name: str, counts: Counter[str], taken: set[tuple[str, ...]]
) -> Iterator[Scope]:
    while True:
        counts[name] += 1
        own = f"{name}_{counts[name]}" if counts[name] > 1 else name
        if (own,) not in taken:
            yield scope.child(own)


def _layers(block: Block) -> Iterator[tuple[Node, list[Node]]]:
    """Each with its steps in order, from decoding its weights to rounding its result."""
    users = readers(block)

    def is_private(value: Value) -> bool:
        return len(users[value]) == 1 and value not in block.outputs

    def decoding(value: Value) -> list[Node]:
        node = made_by(value, "dequantize", "reshape", "transpose")
        if not node or not is_private(value) or node not in inner:
            return []
        if node.op == "dequantize":
            return [node] if all(x.is_stored and x.is_weight for x in node.operands) else []
        return (earlier := decoding(node.operands[0])) and [*earlier, node]

    inner = set(block.nodes)
    for node in block.nodes:
        chains = [decoding(value) for value in node.operands[1:]] if node.op in _FIELDS else []
        if not chains or not all(chains):
            continue
        steps = [*(step for chain in chains for step in chain), node]
        after = users[node.output] if is_private(node.output) else []
        is_sum = len(chains) == 1 and after and after[0].op == "add"
        if is_sum and (bias := decoding(after[0].operands[1])):
            steps += [*bias, after[0]]
            after = users[after[0].output] if is_private(after[0].output) else []
        yield node, [*steps, *filter(_is_quantizer, after)]


def _is_quantizer(node: Node) -> bool:
    is_fixed = node.op == "fake_quantize" and all(x.is_weight for x in node.operands[1:])
    return is_fixed and not node.operands[0].is_free and not has_path(node)


def _rename(values: Sequence[Value | None], *names: str) -> None:
    for value, name in zip(values, names, strict=False):
        if value and value.constant:
            value.constant = replace(value.constant, name=name, has_path=False)
