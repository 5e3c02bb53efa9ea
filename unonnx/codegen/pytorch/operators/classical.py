"""Forests, support vector machines and encoders."""

from unonnx.codegen.emit.emitters import Emitters
from unonnx.codegen.ir.graph import Node
from unonnx.codegen.pytorch.syntax import call
from unonnx.codegen.pytorch.writer import TorchWriter
from unonnx.codegen.source.code import Code, Size

EMITTERS = Emitters[TorchWriter]()

EMITTERS.rows(
    {
        "squared_distances": "squared_distances({}, {})",
        "couple_pairs": "couple_pairs({})",
        "known_categories": "known_categories({})",
    }
)


@EMITTERS.emits("run_forest")
def run_forest(w: TorchWriter, node: Node) -> Code:
    depth, is_strict, reduction = node.attrs.values()
    return call(
        "run_forest",
        *map(w.use, node.operands),
        depth=Size(depth, "depth"),
        is_below="torch.lt" if is_strict else None,
        mode=None if reduction == "sum" else f'"{reduction}"',
    )
