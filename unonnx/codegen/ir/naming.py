"""Names that a translation gives to its own values and layers, for the reader of the source."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from unonnx.codegen.ir.builder import cursor
from unonnx.codegen.ir.graph import Value


class RoleName(str):
    """A value's name that is meant for its variable, as the names in a file are not."""


def named(value: Value, name: str) -> Value:
    value.name = RoleName(name)
    return value


@contextmanager
def layer_named(name: str) -> Iterator[None]:
    at = cursor()
    outer = at.origin
    at.origin = replace(outer, scope=(*outer.scope, name))
    try:
        yield
    finally:
        at.origin = outer
