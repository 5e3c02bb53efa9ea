"""Tables of ONNX operators, and what their translations share.

A translation takes the node's inputs as positional arguments and its attributes as keyword-only
ones, so an attribute that it doesn't name is a blocker, unless it has `**_`. It may also ask for
`opset`, and for `outputs`, which says of each output whether the node has it. `trials` finds out,
at some cost, which sizes a valid run can have. `declared` has the type that the file gives each
output, or None.
"""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, TypeAlias, TypeVar

import onnx

from unonnx.codegen.ir import ops
from unonnx.codegen.ir.dims import Dim
from unonnx.codegen.ir.graph import Unsupported, Value

# A sequence of known length is a Python list. An omitted input or empty optional is None.
Item: TypeAlias = Value | list[Value] | None
Translation = TypeVar("Translation", bound=Callable[..., Any])


class Subgraph(Protocol):
    """A graph attribute. Calling it translates its nodes into the current block."""

    proto: onnx.GraphProto

    def __call__(self, *inputs: Item) -> list[Item]: ...


@dataclass(frozen=True)
class Operator:
    translate: Callable[..., Any]
    signature: inspect.Signature
    keywords: frozenset[str]

    @property
    def takes_any(self) -> bool:
        """Whether it ignores attributes that it doesn't know, as onnxruntime does for some."""
        return any(p.kind == p.VAR_KEYWORD for p in self.signature.parameters.values())


class Translations:
    """The operators of one family, by domain and name. Call it to get a decorator that adds one."""

    def __init__(self) -> None:
        self.table: dict[tuple[str, str], Operator] = {}

    def __call__(self, *names: str, domain: str = "") -> Callable[[Translation], Translation]:
        """A translation returns one item, or a tuple with one per output."""

        def register(translate: Translation) -> Translation:
            signature = inspect.signature(translate)
            parameters = signature.parameters.values()
            keywords = frozenset(p.name for p in parameters if p.kind == p.KEYWORD_ONLY)
            for name in names:
                self._add((domain, name), Operator(translate, signature, keywords))
            return translate

        return register

    @classmethod
    def of(cls, *families: "Translations") -> "Translations":
        joined = cls()
        for family in families:
            for key, operator in family.table.items():
                joined._add(key, operator)
        return joined

    def _add(self, key: tuple[str, str], operator: Operator) -> None:
        assert key not in self.table, f"{key} is registered twice"
        self.table[key] = operator


def choice(name: str, value: Any, *allowed: Any) -> None:
    """Refuse an attribute value that the translation doesn't handle."""
    if value not in allowed:
        raise Unsupported(f"{name}={value!r} is not supported")


def ints(operand: Value | None, attribute: Sequence[int] | None = None) -> list[Dim] | None:
    """Integers that newer opsets give as an input and older ones as an attribute."""
    if operand is not None:
        return ops.read_ints(operand)
    return None if attribute is None else list(attribute)


def sized(operand: Value, length: Dim) -> Value:
    """A list whose length the operator's other operands settle, where the file leaves that open."""
    is_open = operand.rank == 1 and not isinstance(operand.size, int)
    return ops.with_shape(operand, (length,)) if is_open else operand


def fixed(numbers: Sequence[Dim]) -> list[int] | None:
    """`numbers`, if none of them depends on the run."""
    known = [number for number in numbers if isinstance(number, int)]
    return known if len(known) == len(numbers) else None
