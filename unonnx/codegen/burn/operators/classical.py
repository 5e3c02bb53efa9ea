"""Forests, support vector machines and encoders."""

from unonnx.codegen.burn.writer import BurnWriter
from unonnx.codegen.emit.emitters import Emitters
from unonnx.codegen.ir.graph import Node
from unonnx.codegen.source.code import Code, Size, code

EMITTERS = Emitters[BurnWriter]()

EMITTERS.rows(
    {
        "squared_distances": "squared_distances({}, {})",
        "couple_pairs": "couple_pairs({})",
        "known_categories": "known_categories({})",
    }
)


@EMITTERS.emits("run_forest")
def run_forest(w: BurnWriter, node: Node) -> Code:
    depth, is_strict, reduction = node.attrs.values()
    is_below = "Tensor::lower" if is_strict else "Tensor::lower_equal"
    template = f"run_forest({{}}, {{}}, ({{}}, {{}}, {{}}), ({{}}, {{}}), {{}}, {is_below}, "
    combine = f"|leaves| leaves.{reduction}_dim(1))"
    return code(template + combine, *map(w.use, node.operands), Size(depth, "depth"))
