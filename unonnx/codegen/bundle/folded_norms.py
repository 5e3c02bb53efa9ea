"""Tell the convolutions into which the exporter seems to have folded a batch norm."""

from unonnx.codegen.emit.program import Program
from unonnx.codegen.ir.derivation import READ, Derived
from unonnx.codegen.ir.graph import Node, Value


def keys_with_folded_norm(program: Program) -> list[str]:
    """Their values are not those of the original's checkpoint."""
    layers = (node for node in program.tree.root.nodes() if _seems_folded(node))
    folded = {weight for layer in layers for weight in layer.operands[1:]}
    return [key for key, stored in program.tensors.items() if stored.value in folded]


def _seems_folded(node: Node) -> bool:
    """PyTorch's older exporter renames both tensors then, and its newer one names the bias."""
    if node.op not in ("conv", "conv_transpose") or len(node.operands) < 3:
        return False
    weight, bias = map(_name_in_file, node.operands[1:3])
    is_renamed = weight.startswith("onnx::Conv") and bias.startswith("onnx::Conv")
    return is_renamed or bias.endswith("weight_bias") or bias.startswith("ConvBnFusion")


def _name_in_file(value: Value) -> str:
    load = value.constant.load if value.constant else None
    return str(load.attrs["name"]) if isinstance(load, Derived) and load.op == READ else ""
