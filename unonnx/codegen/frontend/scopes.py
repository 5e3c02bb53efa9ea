"""The module that each node ran in, as far as its exporter recorded it."""

import re

import onnx

from unonnx.codegen.ir.paths import without_graph_calls
from unonnx.codegen.ir.scopes import ROOT, SEQUENTIAL, Scope

_QUOTED = re.compile(r"'([^']*)'")
_DEEPEST = 24


def scope_of(node: onnx.NodeProto, class_names: dict[Scope, str]) -> Scope:
    """Also notes in `class_names` the classes that the node's metadata names."""
    metadata = {entry.key: entry.value for entry in node.metadata_props}
    if "pkg.torch.onnx.name_scopes" in metadata:
        # Both lists end with the operator itself.
        scopes = _QUOTED.findall(metadata["pkg.torch.onnx.name_scopes"])[:-1]
        classes = _QUOTED.findall(metadata.get("pkg.torch.onnx.class_hierarchy", ""))
        paths = [Scope.of_path(s) for s in scopes if not s.startswith("_empty_nn_module")]
        for path, name in zip(paths, classes, strict=False):
            if not name.startswith("torch.nn.") or name.endswith(f".{SEQUENTIAL}"):
                class_names.setdefault(path, name.rpartition(".")[2])
        return paths[-1].prefix(_DEEPEST) if paths else ROOT
    return _scope_of_name(without_graph_calls(node.name), class_names).prefix(_DEEPEST)


def _scope_of_name(name: str, class_names: dict[Scope, str]) -> Scope:
    """`/layer1/layer1.0/conv1/Conv` ran in layer1.0.conv1: a list's items repeat its name."""
    scope = previous = ROOT
    for segment in name.split("/")[:-1]:
        parts = Scope.of_path(segment)
        repeats = len(parts) > len(previous) and parts.is_inside(previous)
        if repeats:  # The list itself was called.
            class_names.setdefault(scope, SEQUENTIAL)
        scope = scope.child(*(parts.below(previous) if repeats else parts))
        previous = parts
    return scope
