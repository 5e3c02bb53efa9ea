"""The path that a weight had in the original model, as its name in the file gives it."""

import re
from functools import lru_cache

from unonnx.codegen.ir.graph import Value
from unonnx.codegen.ir.scopes import ROOT, Scope

# Paddle numbers a layer's tensors `w_0` and `b_0`, and the layers by their type. That is no path.
_PATH = re.compile(r"([\w-]+\.)+(?!(w|b|tmp)_\d+$)[A-Za-z_]\w*", re.ASCII)
# An item of a list of parameters. Exporters number values so too, as `input.1` or `reshape.53.0`.
_LIST_ITEM = re.compile(r"([\w-]+\.)+[A-Za-z_]\w*\.\d+", re.ASCII)
_MOST_PARTS = 32
_ADDED_BY_TOOLS = (
    # optimum, when it merges two decoders.
    (re.compile(r"_merged_\d+$"), ""),
    # onnxruntime-genai names a weight after its node, and the last norm as one more layer.
    (re.compile(r"\.(MatMul|Add)(?=\.(weight|bias|qweight|scales|qzeros)\w*$)"), ""),
    (re.compile(r"\.layers\.\d+(?=\.final_norm_layernorm\.)"), ""),
    # onnxscript, when it gives a convolution the bias of a batch norm.
    (re.compile(r"\.weight_bias$"), ".bias"),
)
# What TensorFlow calls a layer's variables, or the nodes that read them.
_VARIABLES = {
    **dict.fromkeys(["kernel", "depthwise_kernel", "embeddings", "gamma", "weights"], "weight"),
    **{f"{op}/ReadVariableOp": "weight" for op in ("MatMul", "Conv2D", "depthwise")},
    **dict.fromkeys(["bias", "biases", "beta", "BiasAdd/ReadVariableOp"], "bias"),
    "moving_mean": "running_mean",
    "moving_variance": "running_var",
}
_VARIABLE = re.compile(rf"((?:[\w-]+/)+?)({'|'.join(_VARIABLES)})(?:/read)?(?::0)?", re.ASCII)
_GRAPH_CALLS = re.compile(r"^(StatefulPartitionedCall(_\d+)?/)+")


def without_graph_calls(name: str) -> str:
    """A saved TensorFlow model has these before the names of all its nodes and variables."""
    return _GRAPH_CALLS.sub("", name)


def original_name(name: str) -> str:
    """A tensor's name without what tools have added to it, and with a path as PyTorch has them."""
    if variable := _VARIABLE.fullmatch(without_graph_calls(name)):
        return variable[1].replace("/", ".") + _VARIABLES[variable[2]]
    for pattern, replacement in _ADDED_BY_TOOLS:
        name = pattern.sub(replacement, name)
    return name


def is_parameter_name(name: str) -> bool:
    """Whether exporters name a module's parameter so, as against a number that its code holds."""
    return _PATH.fullmatch(name) is not None and name.count(".") < _MOST_PARTS


def is_module_parameter(name: str) -> bool:
    """The same in a file that PyTorch wrote, where lists of parameters can be told too."""
    is_item = _LIST_ITEM.fullmatch(name) is not None and name.count(".") < _MOST_PARTS
    return is_item or is_parameter_name(name)


def path_of(value: Value) -> Scope:
    """Empty unless `value` is a weight whose name is a path."""
    if not value.is_weight or not value.constant:
        return ROOT
    return _parsed(value.constant.name, value.constant.has_path)


@lru_cache(maxsize=4096)
def _parsed(name: str, is_known: bool) -> Scope:
    return Scope.of_path(name) if is_known or is_parameter_name(name) else ROOT
