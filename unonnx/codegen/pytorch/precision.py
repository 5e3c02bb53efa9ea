"""Decide which values stay float32 when the model is cast to 16 bits, or runs under autocast."""

from collections.abc import Set
from dataclasses import replace

from unonnx.codegen.ir.builder import is_literal
from unonnx.codegen.ir.dtypes import FLOAT32, HALVES, PINNED, DType, is_pinned
from unonnx.codegen.ir.graph import Block, Node, Origin, Value
from unonnx.codegen.pytorch.positions import LAYOUT, position_arithmetic
from unonnx.codegen.structure.tree import working_dtypes
from unonnx.codegen.structure.weights import trainable_weights

# PyTorch has no 16-bit kernel for these, or 16 bits are too few for their coordinates.
_WIDE_ONLY = (
    *("determinant", "fourier", "grid_sample", "inverse", "response_norm", "suppress_overlaps"),
    *("couple_pairs", "squared_distances"),
)
_ADDING = {*LAYOUT, "add", "clip", "divide_by_count", "max", "mean", "sum"}
_SHRINKING = ("div", "log", "log1p", "reciprocal", "sqrt")


def pin_float32(body: Block) -> None:
    trainable = trainable_weights(body)
    working = working_dtypes(trainable, body.inputs)
    if not working.isdisjoint(HALVES):  # Then the file has asked for each float32 that it has.
        values = (x for node in body.walk() for x in (*node.operands, *node.outputs))
        for value in (*body.inputs, *values):
            value.dtype = PINNED if value.dtype == FLOAT32 else value.dtype
    elif FLOAT32 in working:
        positions = position_arithmetic(body, trainable)
        wide = {node for node in body.walk() if _is_wide_only(node)} | _overflowing(body)
        if positions or wide:
            _Pinning(body, positions, wide, trainable_weights(body)).block(body)


def _is_wide_only(node: Node) -> bool:
    return node.op in _WIDE_ONLY or (node.op == "avg_pool" and node.output.rank == 5)


def _overflowing(body: Block) -> set[Node]:
    """From a square or an exponential to the step that scales it down: 256² is past float16."""
    large: set[Node] = set()
    pending = []
    for node in body.walk():
        if len(node.outputs) != 1 or node.output.dtype != FLOAT32 or is_pinned(node.output.dtype):
            continue
        exponent = node.operands[1].scalar if node.op == "pow" else None
        is_fed = any(x.producer in large for x in node.operands)
        is_square = exponent == 2 or (node.op == "mul" and node.operands[0] is node.operands[1])
        if is_fed and (node.op in _SHRINKING or (exponent or 1) < 1):
            pending.append(node)
        elif is_square or node.op == "exp" or (is_fed and node.op in _ADDING):
            large.add(node)
    chosen: set[Node] = set()
    while pending:
        if (node := pending.pop()) not in chosen:
            chosen.add(node)
            pending += [x.producer for x in node.operands if x.producer and x.producer in large]
    return chosen


def _cast(value: Value, dtype: DType, origin: Origin, **attrs: bool) -> Node:
    result = Value(dtype, value.shape)
    result.producer = Node("cast", [value], [result], attrs, Origin(scope=origin.scope))
    return result.producer


class _Pinning:
    """Pins the results of some nodes, and casts what enters and leaves them."""

    def __init__(
        self, body: Block, positions: Set[Node], wide: Set[Node], trainable: Set[Value]
    ) -> None:
        self._positions, self._chosen, self._trainable = positions, positions | wide, trainable
        others = (node for node in body.walk() if node not in self._chosen)
        self._read_outside = {value for node in others for value in node.operands}
        self._read_outside.update(value for inner in body.with_nested() for value in inner.outputs)
        self._narrowed: dict[Value, Value] = {}

    def block(self, block: Block) -> None:
        nodes, block.nodes = block.nodes, []
        entered: dict[tuple[object, ...], Value] = {}
        for node in nodes:
            for inner in node.blocks:
                self.block(inner)
            if node in self._chosen:
                node.inputs = [x and self._enter(x, node, block, entered) for x in node.inputs]
                block.nodes += [node, *self._pin_results(node)]
            else:
                node.inputs = [x and self._narrowed.get(x, x) for x in node.inputs]
                block.nodes.append(node)
        block.outputs = [self._narrowed.get(value, value) for value in block.outputs]

    def _pin_results(self, node: Node) -> list[Node]:
        """Returns the casts that hand them on."""
        casts = []
        for value in node.outputs:
            if value.dtype == FLOAT32:
                value.dtype = PINNED
                if value in self._read_outside:
                    casts.append(_cast(value, FLOAT32, node.origin))
                    self._narrowed[value] = casts[-1].output
        return casts

    def _enter(
        self, value: Value, reader: Node, block: Block, entered: dict[tuple[object, ...], Value]
    ) -> Value:
        if value.dtype != FLOAT32 or is_pinned(value.dtype):
            return value
        if is_literal(value):
            return replace(value, dtype=PINNED)
        is_position = reader in self._positions
        is_table = value.is_stored and value not in self._trainable
        if is_position and is_table and value not in self._read_outside:
            value.dtype = PINNED
            return value
        key = value, is_position, reader.origin.scope
        if key not in entered:
            # Data keeps float64 in a model that was cast to it. Positions meet float32 tables.
            block.nodes.append(_cast(value, PINNED, reader.origin, keeps_wider=not is_position))
            entered[key] = block.nodes[-1].output
        return entered[key]
