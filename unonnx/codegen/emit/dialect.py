"""What differs between the targets' languages only in spelling."""

from collections.abc import Callable, Set
from dataclasses import dataclass

from unonnx.codegen.emit.program import Field, Member, Parameter
from unonnx.codegen.ir.scopes import Scope
from unonnx.codegen.source.code import Code, Size
from unonnx.codegen.source.integers import IntegerSyntax
from unonnx.codegen.source.statements import Statement
from unonnx.codegen.source.tokens import Language


@dataclass(frozen=True, kw_only=True)
class Templates:
    """Each is filled by `code`, with the arguments that its comment lists."""

    append: str  # list, item
    call: str  # module, arguments
    construct: str  # class, sizes
    empty_list: str
    enumerate: str  # list
    flags: tuple[str, str]  # false and true
    forever: str
    half: str  # size
    identity: str = ""  # A module that does nothing, for a target with a `sequence`.
    is_false: str  # tensor
    is_true: str  # tensor
    item: str  # list, index
    iterate: str  # list
    range: str  # count
    read: str  # the field of a stored tensor
    # Modules that are run in turn, and several alike among them. Empty if the target has none.
    sequence: str = ""  # modules
    several: str = ""  # module, count
    # A module that is itself such a sequence, as it calls itself.
    own_sequence: str = ""
    shortcut: str  # flag, input, result, result
    size_span: str  # the first of the last axes
    size_test: str  # tensor, axis, size; as `Dialect.asserts` has it
    size_tests: str  # what stands between two tests
    sizes_test: str  # tensor, `size_span` or nothing, sizes
    span: str  # list, start, stop
    steps: str  # a fixed count, where the counter is read


@dataclass(frozen=True, kw_only=True)
class Dialect:
    language: Language
    templates: Templates
    integers: IntegerSyntax
    # What no variable, class or function may be called, and what no field may.
    reserved: frozenset[str]
    reserved_fields: frozenset[str]
    # Groups a module's members into fields, leaving room for the paths that others fill.
    lay_out: Callable[[list[Member], Set[Scope]], list[Field]]
    # Whether one list may hold modules of different types.
    mixes_types: bool
    # Whether declaring a name again makes a new variable.
    shadows: bool
    # Whether a requirement states what must hold, as against when to raise.
    asserts: bool
    # The test whether an optional part is there, from its flag, its members and its statements.
    presence: Callable[[Size, list[Member], list[Statement]], Code]
    # What builds the module for the text of an activation of `x`. Empty if there is none.
    as_module: Callable[[str], str] = lambda _: ""
    # The arguments of a constructor's call.
    arguments: Callable[[list[tuple[Parameter, Size]]], Code]
