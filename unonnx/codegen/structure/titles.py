"""Names for modules that the model doesn't name, from what they hold."""

from unonnx.codegen.ir.graph import Node
from unonnx.codegen.structure.loops import Repeat
from unonnx.codegen.structure.modules import Call, within

ACTIVATIONS = ("relu", "gelu", "silu", "sigmoid", "tanh", "hard_swish", "leaky_relu", "clip")
_ONE_LAYER = ("conv", "conv_transpose", "linear")
_NORMS = ("batch_norm", "layer_norm", "group_norm")
_QUANTIZING = ("quantize", "dequantize", "fake_quantize", "dynamic_quantize", "saturate")
_QUANTIZED = dict.fromkeys(["integer_matmul", "matmul", "linear"], "linear")
_QUANTIZED |= dict.fromkeys(["integer_conv", "conv"], "conv")


def title_of(nodes: list[Node]) -> str:
    own = [node.op for node in nodes]
    everything = {inner.op for node in nodes for inner in within(node)}
    if not own:
        return "block"
    if own[0] in _ONE_LAYER and all(op in (*_NORMS, *ACTIVATIONS) for op in own[1:]):
        words = ["norm" if op in _NORMS else op for op in own]
        return "_".join(words) if len(words) > 1 else f"{own[0]}_layer"
    if "attention" in own:
        return "attention_block"
    if own[0] == "mean" and own[-1] == "mul" and everything & {"sigmoid", "hard_sigmoid"}:
        return "squeeze_excite"
    return "residual_block" if own[-1] == "add" else "block"


def quantized_title(nodes: list[Node]) -> str:
    """One quantised layer is named for what it does, since many differently named ones share it."""
    ops = [node.op for node in nodes if node.op not in _QUANTIZING]
    main = [_QUANTIZED[op] for op in ops if op in _QUANTIZED]
    is_quantized = len(ops) < len(nodes) or any(op.startswith("integer_") for op in ops)
    if not is_quantized or any(isinstance(node, Call | Repeat) for node in nodes):
        return ""
    return f"quantized_{main[0]}" if len(main) == 1 else "" if ops else "fake_quantize"
