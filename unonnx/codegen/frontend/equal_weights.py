"""Parameters that an exporter stored once for being equal, and that train apart."""

from dataclasses import replace

from unonnx.codegen.frontend.registry import Item
from unonnx.codegen.ir.derivation import READ, Derived
from unonnx.codegen.ir.graph import Value
from unonnx.codegen.ir.paths import is_parameter_name, original_name

# A node's first output, and the position of one of its inputs.
Reader = tuple[str, int]


def is_copied_weight(item: Item, name: str) -> bool:
    """PyTorch stores parameters that happen to be equal once, and names the rest by Identity."""
    is_weight = isinstance(item, Value) and item.is_weight
    return is_weight and (is_parameter_name(original_name(name)) or name.startswith("onnx::"))


def is_merged_weight(item: Item) -> bool:
    """Untrained norms and biases are all ones or zeros, so exporters store them once, untied."""
    if not isinstance(item, Value) or not item.constant or item.rank != 1:
        return False
    stored = item.constant
    return stored.is_from_module and stored.is_shared and len(set(stored.load().tolist())) == 1


def copy_of_weight(item: Item, name: str, reader: Reader | None) -> Value:
    assert isinstance(item, Value) and item.constant
    own = replace(item.constant, name=original_name(name), is_shared=False, has_path=False)
    if reader and isinstance(own.load, Derived) and own.load.op == READ:
        own.load = replace(own.load, attrs={**own.load.attrs, "reader": reader})
    return replace(item, constant=own, name="")
