"""A decoder's cache and its attention."""

from unonnx.codegen.emit.emitters import Emitters
from unonnx.codegen.ir.graph import Node
from unonnx.codegen.ir.ops.decoding import DECODING
from unonnx.codegen.pytorch.syntax import call, literal
from unonnx.codegen.pytorch.writer import TorchWriter
from unonnx.codegen.source.code import Code, code, joined

EMITTERS = Emitters[TorchWriter]()


def _heeds_decoding(node: Node) -> bool:
    return "decoding" in node.attrs


@EMITTERS.emits("concat", when=_heeds_decoding)
def extend(w: TorchWriter, node: Node) -> Code:
    axis = node.attrs["axis"]
    operands = map(w.use, node.operands)
    return call("extend", *operands, w.ints.natural(DECODING), dim=None if axis == 2 else axis)


@EMITTERS.emits("update_cache", when=_heeds_decoding)
def update_cache(w: TorchWriter, node: Node) -> Code:
    capacity = w.ints.size(node.attrs["capacity"])
    return call("write_cache", *map(w.use, node.operands), capacity, w.ints.natural(DECODING))


@EMITTERS.emits("attention", when=_heeds_decoding)
def attend(w: TorchWriter, node: Node) -> Code:
    operands, scale = [w.use(x) if x else "None" for x in node.inputs], node.attrs["scale"]
    flag, factor = w.ints.natural(DECODING), None if scale is None else literal(scale)
    return w.compute(node, "attend", *operands, flag, scale=factor)


@EMITTERS.emits("list_slice")
def list_slice(w: TorchWriter, node: Node) -> Code:
    start, stop, step = (node.attrs[key] for key in ("start", "stop", "step"))
    span = f"{start}:{stop or ''}" + f":{step}" * (step > 1)
    return code("list({})" if span == "0:" else f"list({{}}[{span}])", w.use(node.operands[0]))


@EMITTERS.emits("list_chunks")
def list_chunks(w: TorchWriter, node: Node) -> Code:
    return call("in_groups", w.use(node.operands[0]), node.attrs["size"])


@EMITTERS.emits("list_interleave")
def list_interleave(w: TorchWriter, node: Node) -> Code:
    return call("interleave", *map(w.use, node.operands))


@EMITTERS.emits("list_chain")
def list_chain(w: TorchWriter, node: Node) -> Code:
    return code("({})", joined(map(w.use, node.operands), " + "))
