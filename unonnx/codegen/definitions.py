"""ONNX functions that a user supplies to define a model's custom operators."""

import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError

from unonnx.codegen.frontend.loading import (
    domain_of,
    model_nodes,
    opsets_of,
    read_model,
    save_copy,
)
from unonnx.errors import UsageError

_TEXT_SUFFIXES = (".onnxtxt", ".onnxtext", ".txt")
# The parser reads several functions only after a graph. One line, so that line numbers hold.
_EMPTY_GRAPH = '<ir_version: 10, opset_import: ["" : 18]> empty () => () {} '


def with_functions(model: Path, files: Sequence[Path], folder: Path) -> tuple[Path, list[Path]]:
    """A copy of the model in `folder` with the functions in it, so that the reference has them.

    With it come the files of which nothing is called.
    """
    proto = read_model(model)
    read = [(file, function) for file in files for function in _read(file)]
    supplied = {(f.domain, f.name, f.overload): f for _, f in read}
    origins = {(f.domain, f.name, f.overload): file for file, f in read}
    kept = [f for f in proto.functions if (f.domain, f.name, f.overload) not in supplied]
    functions = [*kept, *supplied.values()]
    del proto.functions[:]
    proto.functions.extend(functions)
    called = {(node.domain, node.op_type, node.overload) for node in model_nodes(proto)}
    if not called & supplied.keys():
        names = ", ".join(f"{domain}.{name}" for domain, name, _ in supplied)
        raise UsageError(f"The model calls none of the functions that were given: {names}.")
    for function in supplied.values():
        for domain, version in {domain_of(function.domain): 1, **opsets_of(function)}.items():
            if domain not in opsets_of(proto):
                proto.opset_import.append(onnx.helper.make_opsetid(domain, version))
    proto.ir_version = max(proto.ir_version, 8)  # The first with functions.
    used = {origins[key] for key in called & origins.keys()}
    return save_copy(proto, model, folder), [file for file in files if file not in used]


def _read(file: Path) -> Sequence[onnx.FunctionProto]:
    if file.suffix.lower() in _TEXT_SUFFIXES:
        try:
            text = file.read_text("utf-8-sig")
            is_model = re.search(r"[<,]\s*ir_version\s*:", text)
            functions = onnx.parser.parse_model(text if is_model else _EMPTY_GRAPH + text).functions
        except UnicodeDecodeError:
            raise UsageError(f"{file.name} is not UTF-8 text.") from None
        except onnx.parser.ParseError as error:
            cause = error.args[0]
            cause = cause.decode(errors="replace") if isinstance(cause, bytes) else cause
            cause = cause.replace(_EMPTY_GRAPH, "")
            raise UsageError(f"{file.name} doesn't hold ONNX functions as text. {cause}") from None
        if functions:
            return functions
    else:
        data = file.read_bytes()
        with suppress(DecodeError):
            if functions := onnx.ModelProto.FromString(data).functions:
                return functions
        with suppress(DecodeError):
            if (function := onnx.FunctionProto.FromString(data)).name and function.node:
                return [function]
    raise UsageError(
        f"{file.name} holds no ONNX function. Give a saved FunctionProto, a model that has "
        "functions, or functions in ONNX's text syntax in a .onnxtxt file."
    )
