"""Names that tell the reader of the source something: a file's, and a translation's own."""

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
    at.origin = replace(outer, scope=outer.scope.child(name))
    try:
        yield
    finally:
        at.origin = outer
