"""Inputs whose rank, or whose number of tensors, the file leaves open."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from unonnx.errors import ConversionError
from unonnx.options import Options
from unonnx.validation.errors import NotRun
from unonnx.validation.examples import example_inputs
from unonnx.validation.signature import Input, Signature, read_signature
from unonnx.validation.tensors import Tensors
from unonnx.validation.user_inputs import read_inputs

_USUAL_LENGTH = 3


def with_given_ranks(
    options: Options, model: Path, files: Sequence[Path], examples: Sequence[Path]
) -> Options:
    """The first set of inputs gives each rank that neither the file nor the options do."""
    from unonnx.codegen.frontend.inputs import declared_inputs, declared_rank
    from unonnx.codegen.frontend.loading import read_model

    declared = declared_inputs(read_model(model, leave_weights=True).graph, options.shape)
    if all(declared_rank(kind) is not None for kind in declared.values()):
        return options
    try:
        signature = _with_shapes(read_signature(model), options)
    except NotRun:
        return options
    given = [tensors for _, tensors in read_inputs(files, signature)]
    shapes = {}
    for tensors in reversed(given or _usable(examples, signature)):
        for port in signature.ports:
            own = port.tensors_in(tensors)
            if port.axes is None and own:
                shapes[port.name] = [None] * tensors[own[0].name].ndim
    return options.model_copy(update={"shape": options.shape | shapes})


def _usable(examples: Sequence[Path], signature: Signature) -> list[Tensors]:
    for folder in examples:
        with suppress(OSError, ValueError):
            return [example_inputs(folder, signature)]
    return []


def completed(signature: Signature, model: Path, options: Options, to_generate: bool) -> Signature:
    """With the user's shapes. For generating inputs, the compiler suggests what is still open."""
    unranked = {port.name for port in signature.ports if port.axes is None}
    signature = _with_shapes(signature, options)
    if not to_generate or not (unranked or any(port.is_sequence for port in signature.ports)):
        return signature
    # Imported late, since most validations need no compiler.
    from unonnx.codegen.inspection import suggest_inputs

    try:
        suggestions = suggest_inputs(model, options)
    except ConversionError:
        return signature

    def filled(port: Input) -> Input:
        shape, length = suggestions[port.name]
        if port.name in unranked:
            pairs = zip(port.axes or [None] * len(shape), shape, strict=True)
            port = replace(port, axes=tuple(size if own is None else own for own, size in pairs))
        return replace(port, length=max(length or 0, _USUAL_LENGTH))

    return signature.with_ports(map(filled, signature.ports))


def _with_shapes(signature: Signature, options: Options) -> Signature:
    def shaped(port: Input) -> Input:
        if (shape := options.shape.get(port.name)) is None:
            return port
        pairs = zip(port.axes or [None] * len(shape), shape, strict=False)
        return replace(port, axes=tuple(own if size is None else size for own, size in pairs))

    return signature.with_ports(map(shaped, signature.ports))
