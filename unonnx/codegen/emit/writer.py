"""The statements and members of the module being written. Operators' emitters talk to this."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from unonnx.codegen.emit.dialect import Dialect
from unonnx.codegen.emit.gathering import ListName
from unonnx.codegen.emit.program import Extra, Field, Instance, Member, Stub
from unonnx.codegen.emit.sequences import Sequences
from unonnx.codegen.emit.tensors import Stored
from unonnx.codegen.ir import dims
from unonnx.codegen.ir.builder import is_literal
from unonnx.codegen.ir.dims import Dim
from unonnx.codegen.ir.dtypes import FLOATS
from unonnx.codegen.ir.graph import Block, Node, Value
from unonnx.codegen.ir.ops.decoding import DECODING
from unonnx.codegen.ir.paths import path_of
from unonnx.codegen.passes.rewriting import made_by
from unonnx.codegen.source.code import Code, Size, Var, borrow, code, joined
from unonnx.codegen.source.inlining import drop_unused, return_last_call, tidy
from unonnx.codegen.source.integers import Integers
from unonnx.codegen.source.names import identifier, without_number
from unonnx.codegen.source.statements import Statement
from unonnx.codegen.structure.modules import Module
from unonnx.codegen.structure.places import Place
from unonnx.codegen.structure.roles import Role, hint_for, names_by_use
from unonnx.codegen.structure.tree import Tree
from unonnx.codegen.structure.weights import layer_key
from unonnx.options import Options


def _label(size: Dim) -> str:
    """What the model calls a size, unless an exporter made that name up."""
    atom = dims.as_atom(size)
    label = atom.label if atom and atom.label.replace("_", "").isalpha() else ""
    return label.removesuffix("_size").removesuffix("_length")


def _bounds(end: Dim) -> tuple[Dim, ...]:
    """The end of a slice, also as it was before it was cut to the axis."""
    atom = dims.as_atom(end)
    return (end, *atom.args) if atom and atom.kind == "min" else (end,)


def _weight_hint(weight: Value) -> str:
    name = weight.constant.name if weight.constant else ""
    if path := path_of(weight):
        return "_".join(path[-2:]) if path.name in ("weight", "bias") or path.is_item else path.name
    return name if name.replace("_", "").isalpha() and "_" in name else "weight"


@dataclass(frozen=True)
class Shared:
    """What the writers of all modules work with, and what those before have left."""

    tree: Tree
    dialect: Dialect
    options: Options
    instances: dict[Module, Instance] = field(default_factory=dict)
    stubs: list[Stub] = field(default_factory=list)


class Writer(ABC):
    def __init__(self, shared: Shared, module: Module, block: Block) -> None:
        """`block` is the module's body, with its loops rolled."""
        self.shared, self.module, self.block = shared, module, block
        self.tree, self.templates = shared.tree, shared.dialect.templates
        self.is_root = module is shared.tree.root
        self.statements: list[Statement] = []
        self.prelude: list[Statement] = []
        self.vars: dict[Value, Var] = {}
        self.extras: dict[Extra, Var] = {}
        self.context: dict[str, Var] = {}
        self.members: list[Member] = []
        self.layers: dict[tuple[object, ...], Member] = {}
        self.holdings: dict[Value, Code] = {}
        self.after_layout: list[Callable[[list[Field]], None]] = []
        self.optional_parts: list[Statement] = []
        self.ints = Integers(shared.dialect.integers, self.declare, self._size_parameter)
        self._uses_of = names_by_use(block)
        self.parameters = [self.new_var(v, self._parameter_hint(v)) for v in block.inputs]
        for value, var in zip(block.inputs, self.parameters, strict=True):
            self.bind(value, var)

    # What each target supplies.

    @abstractmethod
    def annotation(self, of: Value | Dim | str) -> str:
        """The type of a value, of a host integer, or of "device" or "dtype"."""

    @abstractmethod
    def literal_tensor(self, value: Value) -> Code:
        """A small constant, or a tensor of host integers."""

    @abstractmethod
    def tensor_member(self, value: Value, place: Place) -> Member: ...

    @abstractmethod
    def context_of(self, what: str) -> Code | None:
        """Where this function can read its "device" or "dtype", if not from its caller."""

    @abstractmethod
    def pass_extra(self, extra: str) -> Code: ...

    # What emitters use.

    def use(self, value: Value) -> Code:
        """A tensor operand."""
        if value in self.vars:
            return code("{}", self.vars[value])
        assert value.is_free, f"{value.name!r} is not in scope"
        if is_literal(value):
            hint = self.tree.roles.get(value, Role(hint_for(value))).name
            return code("{}", self.declare(self.literal_tensor(value), hint))
        if self.tree.ownership.must_be_passed(value, self.module):
            return code("{}", self._extra(value, _weight_hint(value)))
        if value not in self.holdings:
            place = self.tree.place_of(value, self.module)
            self.hold(value, self.add(self.tensor_member(value, place)).access)
        return code(self.templates.read, self.holdings[value])

    def look(self, value: Value) -> Code:
        """A tensor operand that is only borrowed."""
        return borrow(self.use(value))

    def list_of(self, items: Sequence[Value], template: str) -> Code:
        """Lists within it are written out too, where their items are at hand."""

        def entry(item: Value) -> Code:
            inner = made_by(item, "make_list")
            is_at_hand = inner and all(value in self.vars for value in inner.operands)
            return (
                self.list_of(inner.operands, template) if inner and is_at_hand else self.use(item)
            )

        return code(template, joined(map(entry, items)))

    def size(self, dim: Dim, hint: str = "size") -> Code:
        """A size that may become an argument of the constructor if it is fixed."""
        return (
            code("{}", Size(dim, hint)) if isinstance(dim, int) and dim > 1 else self.ints.size(dim)
        )

    def stored_sizes(self, tensor: Value) -> list[Size]:
        """The shape of a tensor that no layer holds. A convolution's filters say what each is."""
        decoded = (
            n.output for n in self.block.nodes if n.op == "dequantize" and n.inputs[0] is tensor
        )
        forms = {tensor, *decoded}
        is_filters = any(n.op == "conv" and n.inputs[1] in forms for n in self.block.nodes)
        hints = (
            ["out_channels", "in_channels", *["kernel_size"] * tensor.rank] if is_filters else []
        )
        sizes = [size for size in tensor.shape if isinstance(size, int)]
        return [Size(size, hints[axis] if hints else "size") for axis, size in enumerate(sizes)]

    def pad_widths(self, pair: Sequence[Dim]) -> list[Code]:
        """What is added before and after an axis. Fixed widths may become arguments too."""
        return [
            code("{}", Size(width, hint))
            if isinstance(width, int) and width >= 0 and any(other != 0 for other in pair)
            else self.ints.size(width)
            for width, hint in zip(pair, ("pad_before", "pad_after"), strict=True)
        ]

    def declare(self, expression: Code, hint: str) -> Var:
        var = Var(hint)
        self.statements.append(Statement("let", [var], [expression]))
        return var

    def owns(self, node: Node) -> bool:
        """Whether the node is to be a layer of this module."""
        return node in self.tree.ownership.layers

    def layer(
        self, node: Node, annotation: str, build: Code, tensors: Mapping[str, Stored]
    ) -> Code:
        """Add the layer for a node, and return the expression for it."""
        place = self.tree.ownership.layers[node]
        key = layer_key(node) if tensors else (place, *layer_key(node))
        if key not in self.layers:
            suffixed = {f".{part}": stored for part, stored in tensors.items()}
            member = Member(place, annotation, build, suffixed)
            member.node = node
            self.layers[key] = self.add(member)
            for part, stored in tensors.items():
                self.hold(stored.value, code(f"{{}}.{part}", member.access))
        return code("self{}", self.layers[key].access)

    def local(self, what: str) -> Var:
        """The variable that holds the "device" or the working float "dtype"."""
        if what not in self.context:
            source = self.context_of(what)
            self.context[what] = Var(what) if source else self._extra(what, what)
            if source:
                self.prelude.append(Statement("let", [self.context[what]], [source]))
        return self.context[what]

    # What `blocks` and `calls` use.

    def add(self, member: Member) -> Member:
        self.members.append(member)
        return member

    def hold(self, value: Value, access: Code) -> None:
        self.holdings.setdefault(value, access)

    def new_var(self, value: Value, hint: str = "") -> Var:
        role, stays = self.tree.roles.get(value, ("", False))
        if not self.is_root:
            role = without_number(role).replace("past_key_values", "past")
        is_own = value.optional or value in self.tree.model.body.inputs
        if value.list_depth > 1 or isinstance(value.name, ListName):
            role = value.name
        elif value.is_list and value.name in self.tree.port_names and not is_own:
            name = without_number(value.name).replace("past_key_values", "past")
            role = f"{identifier(name, 'item').removesuffix('s')}s"
        var = Var(hint or hint_for(value), role, value, self.annotation(value), stays=stays)
        var.other_hints = self._uses_of.get(value, ())
        return var

    def bind(self, value: Value, var: Var) -> None:
        """From here on `var` holds `value`, whose sizes can then be read."""
        self.vars[value] = var
        self._offer_sizes(value, borrow(var))

    def _offer_sizes(self, value: Value, tensor: Code) -> None:
        if value.is_list:
            packing = made_by(value, "make_list")
            for position, item in enumerate(packing.operands if packing else ()):
                self._offer_sizes(item, code("{}[{}]", tensor, position))
            return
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
        for var in tensors if node.origin.name else ():
            var.origin = node.origin
        if node.op == "list_item" and self.is_root:  # It is only on its way out.
            tensors[0].stays = False
        kind = "let" if tensors or numbers else "do"
        self.statements.append(Statement(kind, tensors + numbers, [expression]))
        for size, var in zip(sizes, numbers, strict=True):
            self.ints.offer(size, var, not dims.is_nonnegative(size))
        for value, var in zip(node.outputs, tensors, strict=True):
            self.bind(value, var)

    def mutable(self, like: Value, first: Code) -> Var:
        var = self.new_var(like)
        var.is_mutable = True
        self.statements.append(Statement("let", [var], [first]))
        return var

    def empty_list(self, items: Value) -> Var:
        return self.mutable(items, code(self.templates.empty_list))

    def append(self, items: Var, item: Code) -> None:
        step = code(self.templates.append, borrow(items), item)
        self.statements.append(Statement("do", codes=[step]))

    @contextmanager
    def nested(self) -> Iterator[list[Statement]]:
        outer, known = self.statements, self.ints.known
        self.statements, self.ints.known = [], known.new_child()
        try:
            yield self.statements
        finally:
            self.statements, self.ints.known = outer, known

    def finish(self) -> Instance:
        """Return the block's outputs, and lay out the fields."""
        dialect, outputs, sizes = self.shared.dialect, self.block.outputs, self.module.size_outputs
        results = [*map(self.use, outputs), *map(self.ints.natural, sizes)]
        body = [*self.prelude, *self.statements, Statement("return", codes=results)]
        parameters = [*self.parameters, *self.extras.values()]
        drop_unused(body)
        if self.templates.sequence:
            sequences = Sequences(self.tree, self.module, dialect, self.members, body)
            for statement in self.optional_parts:
                sequences.bypass(statement)
            sequences.gather(self._sequence)
        fields = dialect.lay_out(self.members, self.tree.ownership.guests_of(self.module))
        for complete in self.after_layout:
            complete(fields)
        tidy(parameters, body)
        if not self.is_root:
            return_last_call(body)
        return Instance(
            module=self.module,
            block=self.block,
            parameters=parameters,
            extras=list(self.extras),
            body=body,
            results=[self.annotation(item) for item in (*outputs, *sizes)],
            fields=fields,
            holdings=self.holdings,
        )

    def _sequence(self, members: list[Member]) -> Code:
        if not members[0].place.name:
            return code(self.templates.own_sequence)
        whole = Code()

        def complete(fields: list[Field]) -> None:
            entry = next(entry for entry in fields if members[0] in entry.members)
            assert entry.form == "list"
            whole.become(code("self{}", entry.access))

        self.after_layout.append(complete)
        return whole

    def integer_hint(self, dim: Dim) -> str:
        atom = dims.as_atom(dim)
        cuts = (node.attrs for node in self.block.nodes if node.op in ("slice", "arange"))
        ends = (end for attrs in cuts for end in ("start", "stop") if dim in _bounds(attrs[end]))
        return _label(dim) or next(ends, "number" if atom and atom.kind == "int" else "size")

    def _size_hint(self, value: Value, axis: int) -> str:
        usual = {
            1: ["length"],
            3: ["batch", "length", "length"],
            4: ["batch", "size", "height", "width"],
        }
        if value.rank == 4 and isinstance(value.shape[3], int):  # Heads, more likely than an image.
            usual[4][2] = "length"
        names = usual.get(value.rank, ["batch", *["size"] * value.rank])
        is_taken = names[axis] in map(_label, value.shape)
        return _label(value.shape[axis]) or ("size" if is_taken else names[axis])

    def _parameter_hint(self, value: Value) -> str:
        is_added = any(n.op == "add" and value in n.inputs for n in self.block.nodes)
        if is_added and hint_for(value) == "hidden":
            return "residual"
        # How the caller made it says little here.
        return next(iter(self._uses_of.get(value, ())), "")

    def _size_parameter(self, dim: Dim) -> Var:
        return self._extra(dim, self.integer_hint(dim))

    def _extra(self, extra: Extra, hint: str) -> Var:
        assert not self.is_root or extra == DECODING, f"nothing gives {extra}"
        if extra not in self.extras:
            value = extra if isinstance(extra, Value) else None
            self.extras[extra] = Var(hint, hint, value, self.annotation(extra))
        return self.extras[extra]
