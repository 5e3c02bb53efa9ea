"""A sequence keeps its length when positions from a table are added to it.

The table's part may be shorter than the sequence. It then broadcasts or fails, unless it is empty
and the sequence is one step. So wherever the sum can't be empty, it is as long as the sequence.
"""

from unonnx.codegen.ir import dims
from unonnx.codegen.ir.dims import Atom, Dim
from unonnx.codegen.ir.emptiness import zero_factors
from unonnx.codegen.ir.graph import Block, value_formulas
from unonnx.codegen.passes.substitution import Substitution


def settle_lengths(body: Block) -> None:
    for block in body.with_nested():
        sizes = {size for node in block.nodes for value in node.outputs for size in value.shape}
        settled = {
            atom: length
            for atom in map(dims.as_atom, sizes)
            if atom
            and (length := _longer(atom)) is not None
            and zero_factors(atom.dim) <= block.filled
        }
        substitute = Substitution(settled)
        # What holds in a branch says nothing about the values around it.
        outer = (n for x in block.captures() for n in (*x.shape, *value_formulas(x)))
        if settled and (block is body or all(substitute(size) == size for size in outer)):
            substitute.apply_to_block(block)


def _longer(atom: Atom) -> Dim | None:
    if atom.kind != "broadcast" or len(atom.args) != 2:
        return None
    return next((a for a, b in (atom.args, atom.args[::-1]) if _is_part_within(b, a)), None)


def _is_part_within(part: Dim, length: Dim) -> bool:
    """Whether `part` is the length of a slice, `stop - min(start, stop)`, and at most `length`."""
    for clamped in dims.atoms(part):
        stop = part + clamped.dim
        if clamped.kind == "min" and stop in clamped.args:
            start = sum(clamped.args) - stop
            return dims.minimum(stop, start + length) == stop
    return False
