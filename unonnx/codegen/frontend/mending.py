"""Put right what another system has left in a model: its code page, and its names for files."""

from collections.abc import Iterable, Iterator
from functools import cache, partial
from pathlib import Path
from typing import Any

import onnx
from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.message import Message

from unonnx.locations import find_location


def mend_locations(tensors: Iterable[onnx.TensorProto], folder: Path) -> bool:
    """True, here and below, if anything was changed."""
    find, changed = cache(partial(find_location, folder)), False
    for tensor in tensors:
        for entry in tensor.external_data:
            if entry.key == "location" and (found := find(entry.value)) != entry.value:
                entry.value, changed = found, True
    return changed


def mend_text(model: onnx.ModelProto) -> bool:
    """Text that isn't UTF-8, which protobuf hands over as bytes, is read as Latin-1."""
    if not any(isinstance(text, bytes) for text in _texts(model)):
        return False
    texts = set(_texts(model))
    mended = {}
    for text in sorted(text for text in texts if isinstance(text, bytes)):
        # Two names that differ must go on differing.
        decoded = text.decode("latin-1")
        while decoded in texts:
            decoded += "_"
        texts.add(decoded)
        mended[text] = decoded
    for message, name, value in list(_text_fields(model)):
        if isinstance(value, bytes):
            setattr(message, name, mended[value])
        elif not isinstance(value, str):
            value[:] = [mended.get(text, text) for text in value]
    return True


def _texts(model: onnx.ModelProto) -> Iterator[str | bytes]:
    for _, _, value in _text_fields(model):
        yield from (value,) if isinstance(value, str | bytes) else value


def _text_fields(model: onnx.ModelProto) -> Iterator[tuple[Message, str, Any]]:
    pending: list[Message] = [model]
    while pending:
        message = pending.pop()
        for field, value in message.ListFields():
            if field.type == FieldDescriptor.TYPE_STRING:
                yield message, field.name, value
            elif field.type == FieldDescriptor.TYPE_MESSAGE:
                pending += (value,) if isinstance(value, Message) else value
