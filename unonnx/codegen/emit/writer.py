"""Turn the nodes of one module into statements and members. Operators' emitters talk to this."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, ClassVar

from unonnx.codegen.emit import calls, control
from unonnx.codegen.emit.fields import Field, Member, Stored, lay_out
from unonnx.codegen.emit.instances import Extra, Instance
from unonnx.codegen.emit.roles import hint_for
from unonnx.codegen.ir import dims, ops
from unonnx.codegen.ir.dims import Dim
from unonnx.codegen.ir.dtypes import FLOATS
from unonnx.codegen.ir.graph import Block, Node, Value
from unonnx.codegen.ir.naming import is_parameter_name
from unonnx.codegen.source.code import Code, Size, Var, borrow, code
from unonnx.codegen.source.inlining import tidy
from unonnx.codegen.source.integers import Integers, IntegerSyntax
from unonnx.codegen.source.names import identifier, without_number
from unonnx.codegen.source.statements import Statement
from unonnx.codegen.structure.modules import Module
from unonnx.codegen.structure.weights import layer_key

if TYPE_CHECKING:
    from unonnx.codegen.emit.program import Program

# A fixed tensor up to this many elements is written in the source, unless it is a weight.
LITERAL_LIMIT = 8


def _label(size: Dim) -> str:
    """What the model calls a size, unless an exporter made that name up."""
    atom = dims.as_atom(size)
    label = atom.label if atom and atom.label.replace("_", "").isalpha() else ""
    return label.removesuffix("_size").removesuffix("_length")


def _weight_hint(weight: Value) -> str:
    name = weight.constant.name if weight.constant else ""
    return "_".join(name.split(".")[-2:]) if is_parameter_name(name) else "weight"


class Writer(ABC):
    syntax: ClassVar[IntegerSyntax]
    # Templates for what differs between the targets only in spelling. See `control`.
    templates: ClassVar[Mapping[str, str]]
    reserved_fields: ClassVar[frozenset[str]]
    # Whether one list may hold modules of different types.
    mixes_types: ClassVar[bool]

    def __init__(self, program: Program, module: Module) -> None:
        self.program, self.module = program, module
        self.is_root = module is program.root
        self.statements: list[Statement] = []
        self.prelude: list[Statement] = []
        self.vars: dict[Value, Var] = {}
        self.extras: dict[Extra, Var] = {}
        self.context: dict[str, Var] = {}
        self.members: list[Member] = []
        self.layers: dict[tuple[object, ...], Member] = {}
        self.holdings: dict[Value, Code] = {}
        self.after_layout: list[Callable[[list[Field]], None]] = []
        self.ints = Integers(self.syntax, self.declare, self._size_parameter)

    # What each target supplies.

    @abstractmethod
    def expression(self, node: Node) -> Code:
        """What computes the node's results."""

    @abstractmethod
    def annotation(self, of: Value | Dim | str) -> str:
        """The type of a value, of a host integer, or of "device" or "dtype"."""

    @abstractmethod
    def literal_tensor(self, value: Value) -> Code:
        """A small constant, or a tensor of host integers."""

    @abstractmethod
    def tensor_member(self, value: Value, name: str) -> Member: ...

    @abstractmethod
    def context_of(self, what: str) -> Code | None:
        """Where this function can read its "device" or "dtype", if not from its caller."""

    @abstractmethod
    def field_name(self, text: str) -> str: ...

    @abstractmethod
    def pass_extra(self, extra: str) -> Code: ...

    # What emitters use.

    def use(self, value: Value) -> Code:
        """A tensor operand."""
        if value in self.vars:
            return code("{}", self.vars[value])
        assert value.is_free, f"{value.name!r} is not in scope"
        is_small = value.sizes is not None or dims.less(LITERAL_LIMIT, value.size) == 0
        if is_small and not value.is_weight:
            return code("{}", self.declare(self.literal_tensor(value), hint_for(value)))
        if self.program.must_be_passed(value, self.module):
            return code("{}", self._extra(value, _weight_hint(value)))
        if value not in self.holdings:
            self.hold(value, self.add(self.tensor_member(value, self._tensor_name(value))).access)
        return code(self.templates["read"], self.holdings[value])

    def look(self, value: Value) -> Code:
        """A tensor operand that is only borrowed."""
        return borrow(self.use(value))

    def size(self, dim: Dim, hint: str = "size") -> Code:
        """A size that may become an argument of the constructor if it is fixed."""
        return (
            code("{}", Size(dim, hint)) if isinstance(dim, int) and dim > 1 else self.ints.size(dim)
        )

    def declare(self, expression: Code, hint: str) -> Var:
        var = Var(hint)
        self.statements.append(Statement("let", [var], [expression]))
        return var

    def owns(self, node: Node) -> bool:
        """Whether the node is to be a layer of this module."""
        return node in self.program.layers

    def layer(
        self, node: Node, annotation: str, build: Code, tensors: Mapping[str, Stored]
    ) -> Code:
        """Add the layer for a node, and return the expression for it."""
        key = layer_key(node) if tensors else (node,)
        if key not in self.layers:
            name, index = self.place(node, ops.LAYERS[node.op], is_layer=True)
            suffixed = {f".{part}": stored for part, stored in tensors.items()}
            self.layers[key] = self.add(Member(name, index, annotation, build, suffixed, node=node))
            for part, stored in tensors.items():
                self.hold(stored.value, code(f"{{}}.{part}", self.layers[key].access))
        return code("self.{}", self.layers[key].access)

    def local(self, what: str) -> Var:
        """The variable that holds the "device" or the working float "dtype"."""
        if what not in self.context:
            source = self.context_of(what)
            self.context[what] = Var(what) if source else self._extra(what, what)
            if source:
                self.prelude.append(Statement("let", [self.context[what]], [source]))
        return self.context[what]

    # What `control` uses.

    def add(self, member: Member) -> Member:
        self.members.append(member)
        return member

    def hold(self, value: Value, access: Code) -> None:
        self.holdings.setdefault(value, access)

    def place(self, node: Node, fallback: str, is_layer: bool = False) -> tuple[str, int | None]:
        """The name of the field for a layer or call, and its index if that field is a list."""
        parts = node.origin.scope.below(self.module.scope).without_passes().labels()
        if parts and parts[-1].isascii() and parts[-1].isdecimal() and len(parts[-1]) < 6:
            if len(parts) > 1 or not is_layer:
                return self.field_name("_".join(parts[:-1]) or "layers"), int(parts[-1])
            parts = []
        return self.field_name("_".join(parts) or fallback), None

    def new_var(self, value: Value, hint: str = "") -> Var:
        role, stays = self.program.roles.get(value, ("", False))
        if not self.is_root:
            role = without_number(role)
        if value.is_list and value.name in self.program.boundary_names:
            role = f"{identifier(without_number(value.name), 'item')}s"
        return Var(hint or hint_for(value), role, value, self.annotation(value), stays=stays)

    def bind(self, value: Value, var: Var) -> None:
        """From here on `var` holds `value`, whose sizes can then be read."""
        self.vars[value] = var
        if not value.is_list:
            self._offer_sizes(value, borrow(var))
        elif value.producer and value.producer.op == "make_list":
            for position, item in enumerate(value.producer.operands):
                self._offer_sizes(item, code("{}[{}]", borrow(var), position))

    def _offer_sizes(self, value: Value, tensor: Code) -> None:
        # A sum of two sizes that are at hand says more than the axis that happens to have it.
        new = [n for n in value.shape if not self.ints.is_at_hand(n) or len(dims.terms(n)) > 2]
        if any(size not in self.ints.known for size in new):
            axes = [Var(self._size_hint(value, axis)) for axis in range(value.rank)]
            self.statements.append(Statement("sizes", axes, [tensor]))
            for size, axis in zip(value.shape, axes, strict=True):
                if size in new:
                    self.ints.offer(size, axis)

    def define(
        self, node: Node, expression: Code, hint: str = "", sizes: Sequence[Dim] = ()
    ) -> None:
        """`expression` gives the node's outputs, and then the host integers `sizes`."""
        is_main = len(node.outputs) == 1 and node.output.dtype in FLOATS
        tensors = [self.new_var(value, hint if is_main else "") for value in node.outputs]
        numbers = [Var(self.integer_hint(size)) for size in sizes]
        names = [node.origin.name] if node.origin.name else []
        for var in tensors if names else ():
            var.origin = node.origin
        kind = "let" if tensors or numbers else "do"
        self.statements.append(Statement(kind, tensors + numbers, [expression], nodes=names))
        for size, var in zip(sizes, numbers, strict=True):
            self.ints.offer(size, var, not dims.is_nonnegative(size))
        for value, var in zip(node.outputs, tensors, strict=True):
            self.bind(value, var)

    @contextmanager
    def nested(self) -> Iterator[list[Statement]]:
        outer, known = self.statements, self.ints.known
        self.statements, self.ints.known = [], known.new_child()
        try:
            yield self.statements
        finally:
            self.statements, self.ints.known = outer, known

    def write_nodes(self, block: Block) -> None:
        for node in block.nodes:
            if write := control.WRITERS.get(node.op) or calls.WRITERS.get(node.op):
                write(self, node)
                continue
            expression = self.expression(node)
            is_named = self.owns(node) and node.origin.scope != self.module.scope
            hint = self.place(node, "")[0] if is_named else ""
            self.define(node, expression, hint, node.attrs.get("defines", ()))

    def write(self) -> Instance:
        body = self.module.body
        parameters = [self.new_var(value, self._parameter_hint(value)) for value in body.inputs]
        for value, var in zip(body.inputs, parameters, strict=True):
            self.bind(value, var)
        self.write_nodes(body)
        results = [*map(self.use, body.outputs), *map(self.ints.natural, self.module.size_outputs)]
        statements = [*self.prelude, *self.statements, Statement("return", codes=results)]
        parameters += self.extras.values()
        fields = lay_out(self.members, self.reserved_fields, self.mixes_types)
        for entry in fields:
            for position, member in enumerate(entry.members):
                key = position if entry.form == "list" else member.index
                member.path = entry.name if entry.form == "one" else f"{entry.name}.{key}"
                template = {"one": "{}", "list": "{}[{}]", "dict": '{}["{}"]'}[entry.form]
                member.access.become(code(template, entry.name, key or 0))
        for finish in self.after_layout:
            finish(fields)
        tidy(parameters, statements)
        types = [self.annotation(item) for item in (*body.outputs, *self.module.size_outputs)]
        extras = list(self.extras)
        return Instance(self.module, parameters, extras, statements, types, fields, self.holdings)

    def integer_hint(self, dim: Dim) -> str:
        atom = dims.as_atom(dim)
        return _label(dim) or ("number" if atom and atom.kind == "int" else "size")

    def _size_hint(self, value: Value, axis: int) -> str:
        usual = {
            1: ["length"],
            3: ["batch", "length", "length"],
            4: ["batch", "size", "height", "width"],
        }
        names = usual.get(value.rank, ["batch", *["size"] * value.rank])
        return _label(value.shape[axis]) or names[axis]

    def _parameter_hint(self, value: Value) -> str:
        is_added = any(n.op == "add" and value in n.inputs for n in self.module.body.nodes)
        return "residual" if is_added and hint_for(value) == "hidden" else ""

    def _size_parameter(self, dim: Dim) -> Var:
        return self._extra(dim, self.integer_hint(dim))

    def _extra(self, extra: Extra, hint: str) -> Var:
        assert not self.is_root, f"nothing gives {extra}"
        if extra not in self.extras:
            value = extra if isinstance(extra, Value) else None
            self.extras[extra] = Var(hint, hint, value, self.annotation(extra))
        return self.extras[extra]

    def _tensor_name(self, value: Value) -> str:
        assert value.constant
        name, own = value.constant.name, ".".join(self.module.scope.without_passes())
        fallback = "weight" if value in self.program.trainable else "table"
        if own and name.startswith(f"{own}."):
            return self.field_name(name.removeprefix(f"{own}."))
        last = name.rpartition(".")[2]
        is_telling = last.replace("_", "").isalpha() or (self.is_root and last.isidentifier())
        return self.field_name((name if self.is_root else last) if is_telling else fallback)
