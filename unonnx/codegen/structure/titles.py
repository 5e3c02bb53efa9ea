"""Names for modules that the model doesn't name, from what they hold."""

from unonnx.codegen.ir.graph import Node
from unonnx.codegen.structure.loops import Repeat
from unonnx.codegen.structure.modules import Call, within

ACTIVATIONS = ("relu", "gelu", "silu", "sigmoid", "tanh", "hard_swish", "leaky_relu", "clip")
_ONE_LAYER = ("conv", "conv_transpose", "linear")
_NORMS = ("batch_norm", "layer_norm", "group_norm")
_NOT_MOBILE = ("layer_norm", "attention", "concat")
_QUANTIZING = ("quantize", "dequantize", "fake_quantize", "dynamic_quantize", "saturate")
_QUANTIZED = dict.fromkeys(["integer_matmul", "matmul", "linear"], "linear")
_QUANTIZED |= dict.fromkeys(["integer_conv", "conv"], "conv")


def title_of(nodes: list[Node]) -> str:
    nodes = [node for node in nodes if any(n.op != "fake_quantize" for n in within(node))]
    own = [node.op for node in nodes]
    everything = {inner.op for node in nodes for inner in within(node)}
    if not own:
        return "block"
    if chain := chain_title(nodes):
        return chain
    if "attention" in own:
        return "attention_block"
    if own[0] == "mean" and own[-1] == "mul" and everything & {"sigmoid", "hard_sigmoid"}:
        return "squeeze_excite"
    if "concat" in own and sum(op.endswith("pool") for op in own) > 1:
        return "pyramid_pooling"
    if own[-2:] == ["concat", "call"] and {"split", "slice"} & {*own} and "conv" in everything:
        return "cross_stage_block"
    convs = [inner for node in nodes for inner in within(node) if inner.op == "conv"]
    if len(convs) > 1 and any(map(_is_depthwise, convs)) and everything.isdisjoint(_NOT_MOBILE):
        if _is_depthwise(convs[0]):
            return "separable_conv"
        return "inverted_residual" if own[-1] == "add" else "inverted_bottleneck"
    if own[-1] == "add":
        return "residual_block"
    if own.count("concat") > 1 and len(convs) > 1 and own[-1] != "call" and "split" in own:
        return "head"
    return "conv_block" if convs and len(convs) == len(own) else "block"


def chain_title(nodes: list[Node]) -> str:
    """For a layer with its norm and activation, once or twice over. Otherwise empty."""
    own = [node.op for node in nodes]
    half = len(own) // 2
    if half > 1 and own[:half] == own[half:] and (once := chain_title(nodes[:half])):
        return f"double_{once}"
    if (
        not own
        or own[0] not in _ONE_LAYER
        or any(op not in (*_NORMS, *ACTIVATIONS) for op in own[1:])
    ):
        return ""
    return "_".join(map(word_for, nodes)) if len(own) > 1 else f"{own[0]}_layer"


def word_for(node: Node) -> str:
    is_relu6 = node.op == "clip" and (node.attrs.get("low"), node.attrs.get("high")) == (0, 6)
    return "relu6" if is_relu6 else "norm" if node.op in _NORMS else node.op


def _is_depthwise(conv: Node) -> bool:
    return bool(conv.attrs["groups"] == conv.operands[0].shape[1] != 1)


def quantized_title(nodes: list[Node]) -> str:
    """One quantised layer is named for what it does, since many differently named ones share it."""
    ops = [node.op for node in nodes if node.op not in _QUANTIZING]
    main = [_QUANTIZED[op] for op in ops if op in _QUANTIZED]
    is_quantized = len(ops) < len(nodes) or any(op.startswith("integer_") for op in ops)
    if not is_quantized or any(isinstance(node, Call | Repeat) for node in nodes):
        return ""
    return f"quantized_{main[0]}" if len(main) == 1 else "" if ops else "fake_quantize"
