"""A decoder's cache."""

from unonnx.codegen.burn.writer import BurnWriter
from unonnx.codegen.emit.emitters import Emitters
from unonnx.codegen.ir.graph import Node
from unonnx.codegen.ir.ops.decoding import DECODING
from unonnx.codegen.source.code import Code, bracketed, code, joined

EMITTERS = Emitters[BurnWriter]()


@EMITTERS.emits("update_cache", when=lambda node: "decoding" in node.attrs)
def update_cache(w: BurnWriter, node: Node) -> Code:
    tensors, capacity = joined(map(w.use, node.operands)), w.ints.size(node.attrs["capacity"])
    return code("write_cache({}, {}, {})", tensors, capacity, w.ints.natural(DECODING))


@EMITTERS.emits("list_slice")
def list_slice(w: BurnWriter, node: Node) -> Code:
    start, stop, step = (node.attrs[key] for key in ("start", "stop", "step"))
    items = "{}" + f"[{start or ''}..{stop or ''}]" * bool(start or stop)
    taken = f".iter().step_by({step}).cloned().collect::<Vec<_>>()" if step > 1 else ".to_vec()"
    return code(items + taken, w.look(node.operands[0]))


@EMITTERS.emits("list_chunks")
def list_chunks(w: BurnWriter, node: Node) -> Code:
    template = "{}.chunks({}).map(<[_]>::to_vec).collect::<Vec<_>>()"
    return code(template, w.look(node.operands[0]), node.attrs["size"])


@EMITTERS.emits("list_interleave")
def list_interleave(w: BurnWriter, node: Node) -> Code:
    return code("interleave({})", bracketed(map(w.use, node.operands)))


@EMITTERS.emits("list_chain")
def list_chain(w: BurnWriter, node: Node) -> Code:
    return code("{}.concat()", bracketed(map(w.use, node.operands)))
