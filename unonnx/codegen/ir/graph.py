"""Values, nodes and blocks. Every value has a known dtype and rank."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal, TypeAlias

from unonnx.codegen.ir import dims
from unonnx.codegen.ir.derivation import Loader
from unonnx.codegen.ir.dims import Atom, Dim, Formula, Shape
from unonnx.codegen.ir.dtypes import Array, DType
from unonnx.codegen.ir.scopes import ROOT, Scope
from unonnx.decoder import Decoder


class Unsupported(Exception):
    """A node that is valid ONNX, but has no translation."""


class Invalid(Unsupported):
    """A node that can't run on the shapes and types that it is given."""


@dataclass(frozen=True, slots=True)
class Origin:
    """The ONNX node that a core node comes from, and the module that it ran in."""

    name: str = ""
    operator: str = ""
    scope: Scope = ROOT
    # The names of the fusion rules that made it.
    fusions: tuple[str, ...] = ()


@dataclass(eq=False, slots=True)
class Constant:
    """Data that is fixed in the file. It is read on demand, so that weights stay on disk."""

    load: Loader
    name: str = ""
    is_weight: bool = False
    # Folding a weight that several nodes read would store it twice and untie it.
    is_shared: bool = False
    # It was a named parameter of a PyTorch module.
    is_from_module: bool = False
    # Its name is a path, even if it doesn't look like one.
    has_path: bool = False
    # Other tensors of the file that were equal to this one, and that it now stands for.
    copies: list[Loader] = field(default_factory=list)


@dataclass(eq=False, slots=True)
class Value:
    """A tensor, or with `is_list` a list of tensors of this dtype and rank.

    One with no producer is an input of its block, a `constant`, or made of host `sizes`.
    """

    dtype: DType
    shape: Shape
    producer: Node | None = field(default=None, repr=False)
    constant: Constant | None = None
    sizes: Array | None = None
    name: str = ""
    is_list: bool = False
    # What an optional input or output holds. To passes it is a list, of at most one item.
    optional: Literal["", "tensor", "list"] = ""

    # Keeps NumPy from treating a value as an array when it is on the right of an operator.
    __array_ufunc__ = None
    # What Python's operators build. `ops.elementwise` supplies both, as it rests on this module.
    unary: ClassVar[Callable[[str, Value], Value]]
    binary: ClassVar[Callable[[str, Operand, Operand], Value]]

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> Dim:
        return dims.product(self.shape)

    @property
    def list_depth(self) -> int:
        """A loop over layers that each take a list runs through a list of lists."""
        if self.optional:
            return int(self.optional == "list")
        node = self.producer if self.is_list else None
        items = node.operands if node and node.op == "make_list" else []
        return self.is_list + any(item.is_list for item in items)

    @property
    def is_free(self) -> bool:
        """Whether any function can make this value for itself."""
        return self.producer is None and (self.constant is not None or self.sizes is not None)

    @property
    def is_stored(self) -> bool:
        return self.producer is None and self.constant is not None

    @property
    def is_weight(self) -> bool:
        return self.producer is None and self.constant is not None and self.constant.is_weight

    @property
    def scalar(self) -> Any:
        """The Python number that this value is, if it is a single fixed one and no weight."""
        if self.constant is None or self.constant.is_weight or self.size != 1:
            return None
        return self.constant.load().item()

    def __add__(self, other: Operand) -> Value:
        return Value.binary("add", self, other)

    def __radd__(self, other: Operand) -> Value:
        return Value.binary("add", other, self)

    def __sub__(self, other: Operand) -> Value:
        return Value.binary("sub", self, other)

    def __rsub__(self, other: Operand) -> Value:
        return Value.binary("sub", other, self)

    def __mul__(self, other: Operand) -> Value:
        return Value.binary("mul", self, other)

    def __rmul__(self, other: Operand) -> Value:
        return Value.binary("mul", other, self)

    def __truediv__(self, other: Operand) -> Value:
        return Value.binary("div", self, other)

    def __rtruediv__(self, other: Operand) -> Value:
        return Value.binary("div", other, self)

    def __and__(self, other: Operand) -> Value:
        return Value.binary("and", self, other)

    def __or__(self, other: Operand) -> Value:
        return Value.binary("or", self, other)

    def __lt__(self, other: Operand) -> Value:
        return Value.binary("less", self, other)

    def __le__(self, other: Operand) -> Value:
        return Value.binary("less_equal", self, other)

    def __gt__(self, other: Operand) -> Value:
        return Value.binary("greater", self, other)

    def __ge__(self, other: Operand) -> Value:
        return Value.binary("greater_equal", self, other)

    def __neg__(self) -> Value:
        return Value.unary("neg", self)

    def __invert__(self) -> Value:
        return Value.unary("not", self)


Operand: TypeAlias = Value | float | Formula


@dataclass(eq=False, slots=True)
class Node:
    op: str
    inputs: list[Value | None]
    outputs: list[Value]
    attrs: dict[str, Any]
    origin: Origin
    blocks: list[Block] = field(default_factory=list)

    @property
    def output(self) -> Value:
        return self.outputs[0]

    @property
    def operands(self) -> list[Value]:
        return [value for value in self.inputs if value is not None]

    def walk(self) -> Iterator[Node]:
        """This node, then those inside it."""
        yield self
        for block in self.blocks:
            yield from block.walk()

    def reads(self) -> list[Value]:
        """The operands, and what nested blocks capture from outside."""
        values = self.operands
        for block in self.blocks:
            values += block.captures()
        return values


@dataclass(eq=False, slots=True)
class Block:
    """Nodes in running order. A nested block may read the values of the blocks around it."""

    inputs: list[Value] = field(default_factory=list)
    nodes: list[Node] = field(default_factory=list)
    outputs: list[Value] = field(default_factory=list)
    # For a branch, the sizes that can't be zero in a run that passes through it.
    filled: frozenset[Dim] = frozenset()

    def walk(self) -> Iterator[Node]:
        for node in self.nodes:
            yield from node.walk()

    def with_nested(self) -> list[Block]:
        return [self, *(block for node in self.walk() for block in node.blocks)]

    def captures(self) -> list[Value]:
        own = {*self.inputs, *(value for node in self.nodes for value in node.outputs)}
        read = [*(value for node in self.nodes for value in node.reads()), *self.outputs]
        return [value for value in read if value not in own]


def formulas(attribute: object) -> Iterator[Formula]:
    """The run-time integers in an attribute, however it nests them."""
    if isinstance(attribute, Formula):
        yield attribute
    elif isinstance(attribute, tuple | list):
        for item in attribute:
            yield from formulas(item)


def value_formulas(value: Value) -> Iterator[Formula]:
    """The run-time integers that it takes to make a free value."""
    if value.is_free and value.sizes is not None:
        yield from formulas(list(value.sizes.flat))


def node_formulas(node: Node) -> Iterator[Formula]:
    """The run-time integers that a node needs, leaving aside its nested nodes."""
    yield from formulas([item for key, item in node.attrs.items() if key != "defines"])
    for value in (*node.operands, *(v for block in node.blocks for v in block.outputs)):
        yield from value_formulas(value)


def new_symbols(node: Node) -> list[Atom]:
    """The symbols that come into being with this node: it reads or computes their values."""
    made = [size for value in node.outputs if not value.is_list for size in value.shape]
    fresh = [a for a in map(dims.as_atom, made) if a and not a.args and a.kind != "input"]
    if fresh:
        sizes = [size for value in node.reads() if not value.is_list for size in value.shape]
        needed = (formula for inner in node.walk() for formula in node_formulas(inner))
        given = {symbol for size in (*sizes, *needed) for symbol in dims.symbols(size)}
        fresh = [atom for atom in fresh if atom not in given]
    return [*fresh, *(a for size in node.attrs.get("defines", ()) for a in dims.atoms(size))]


@dataclass(frozen=True)
class Port:
    """An input or output, as the model's caller sees it. No pass changes it.

    It isn't a value: passes replace those, and one value may be several outputs.
    """

    name: str
    dtype: DType
    # What the file calls each axis, or "".
    axis_names: tuple[str, ...]
    is_sequence: bool = False
    is_optional: bool = False

    @classmethod
    def of(cls, name: str, value: Value, axis_names: Sequence[str] = ()) -> Port:
        """Names that are declared for another rank are stale, and left out."""
        names = axis_names if len(axis_names) == value.rank else [""] * value.rank
        return cls(name, value.dtype, tuple(names), value.list_depth > 0, bool(value.optional))

    @property
    def rank(self) -> int:
        return len(self.axis_names)

    @property
    def is_tensor(self) -> bool:
        return not (self.is_sequence or self.is_optional)


@dataclass(frozen=True)
class Metadata:
    """What a file says about itself. All of it is the model's own text."""

    producer_name: str = ""
    producer_version: str = ""
    domain: str = ""
    model_version: int = 0
    doc_string: str = ""
    graph_name: str = ""
    graph_doc_string: str = ""
    metadata_props: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Vocabulary:
    """The strings that a model's integers stand for. All of it is the model's own text."""

    classes: tuple[str, ...] = ()
    categories: tuple[str, ...] = ()
    # The inputs that are positions in `categories`, and the outputs that are in `classes`.
    inputs: tuple[str, ...] = ()
    outputs: tuple[str, ...] = ()

    def constants(self) -> list[tuple[str, str, tuple[str, ...]]]:
        """What a bundle defines: each constant's name, its description and its strings."""
        classes = "The ONNX file's labels. `forward` gives positions in this list."
        categories = "The strings that the inputs may hold. Pass a position, or -1 for any other."
        found = ("CLASSES", classes, self.classes), ("CATEGORIES", categories, self.categories)
        return [entry for entry in found if entry[2]]


@dataclass(frozen=True)
class BatchAxes:
    """Where each input and output has the batch that was freed. None if the samples share it."""

    inputs: tuple[int | None, ...]
    outputs: tuple[int | None, ...]


@dataclass(frozen=True)
class FixedBatch:
    """Why a batch of 1 stays as it is, and the node that is the cause, if one is."""

    reason: str
    origin: Origin | None


@dataclass(eq=False)
class Model:
    body: Block
    inputs: list[Port]
    outputs: list[Port]
    # The classes of the original modules, where the exporter recorded them.
    class_names: dict[Scope, str]
    metadata: Metadata = field(default_factory=Metadata)
    vocabulary: Vocabulary = field(default_factory=Vocabulary)
    # None unless the file fixes the batch at 1.
    batch: BatchAxes | FixedBatch | None = None
    decoder: Decoder | None = None

    def input_values(self) -> Iterator[tuple[Port, Value]]:
        return zip(self.inputs, self.body.inputs, strict=True)

    def output_values(self) -> Iterator[tuple[Port, Value]]:
        return zip(self.outputs, self.body.outputs, strict=True)
