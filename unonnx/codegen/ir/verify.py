"""What must hold of a core graph between passes. A breach is a bug of ours, never of a model."""

from unonnx.codegen.ir import dims
from unonnx.codegen.ir.dims import Atom
from unonnx.codegen.ir.graph import Block, Model, Node, Value, formulas, value_formulas
from unonnx.codegen.ir.ops.decoding import DECODING


class BrokenGraph(AssertionError):
    """A pass has left the graph in a state that no other pass expects."""


def verify(model: Model) -> None:
    body = model.body
    for ports, values in ((model.inputs, body.inputs), (model.outputs, body.outputs)):
        if [(p.dtype, p.rank) for p in ports] != [(v.dtype, v.rank) for v in values]:
            raise BrokenGraph("the ports don't fit the graph's inputs and outputs")
    _verify_block(body, set(), set(dims.symbols(DECODING)))


def _verify_block(block: Block, outer_values: set[Value], outer_symbols: set[Atom]) -> None:
    """Each value is made once and before it is read, and so is each size."""
    values, symbols = set(outer_values), set(outer_symbols)

    def define(value: Value) -> None:
        if value in values:
            raise BrokenGraph(f"{value.name!r} is made twice")
        values.add(value)
        symbols.update(symbol for size in value.shape for symbol in dims.symbols(size))

    def check_sizes(needed: object, reader: str) -> None:
        for formula in formulas(needed):
            if not dims.symbols(formula) <= symbols:
                raise BrokenGraph(f"{reader} needs the size {formula}, which nothing has given")

    def check_read(value: Value, reader: str) -> None:
        if value not in values and not value.is_free:
            raise BrokenGraph(f"{reader} reads {value.name!r} before it is made")
        check_sizes(list(value_formulas(value)), reader)

    for value in block.inputs:
        define(value)
    for node in block.nodes:
        title = f"{node.op} of {node.origin.name!r}"
        for value in node.operands:
            check_read(value, title)
        symbols.update(atom for size in node.attrs.get("defines", ()) for atom in dims.atoms(size))
        check_sizes(list(node.attrs.values()), title)
        _verify_nested(node, title)
        for inner in node.blocks:
            _verify_block(inner, values, symbols)
        for value in node.outputs:
            if value.producer is not node:
                raise BrokenGraph(f"a result of {title} names another node as its producer")
            define(value)
    for value in block.outputs:
        check_read(value, "the end of a block")


def _verify_nested(node: Node, title: str) -> None:
    for block in node.blocks:
        if [value.dtype for value in block.outputs] != [value.dtype for value in node.outputs]:
            raise BrokenGraph(f"the results of {title} aren't those of its block")
        if node.op == "loop" and len(block.inputs) != len(node.inputs):
            raise BrokenGraph(f"{title} starts with other values than it carries")
