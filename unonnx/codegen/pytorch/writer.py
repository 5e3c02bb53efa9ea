"""What PyTorch emitters have to work with."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from unonnx.codegen.emit.program import Member
from unonnx.codegen.emit.tensors import Stored
from unonnx.codegen.emit.writer import Writer
from unonnx.codegen.ir import dims, ops
from unonnx.codegen.ir.dims import Dim, Formula
from unonnx.codegen.ir.dtypes import BOOL, FLOAT16, FLOAT32, FLOATS, INT64, DType, is_pinned
from unonnx.codegen.ir.graph import Node, Value
from unonnx.codegen.pytorch.syntax import (
    call,
    dtype_name,
    literal,
    tuple_of,
)
from unonnx.codegen.source.code import Argument, Code, Unless, bracketed, code
from unonnx.codegen.structure.places import Place

_NARROWED_BY_AUTOCAST = {
    "attention",
    "block_linear",
    "conv",
    "conv_transpose",
    "einsum",
    "linear",
    "matmul",
    "prelu",
}
_FLOAT16_MAX, _FLOAT32_MAX = (float(np.finfo(dtype).max) for dtype in (FLOAT16, FLOAT32))


class TorchWriter(Writer):
    def annotation(self, of: Value | Dim | str) -> str:
        if isinstance(of, Value):
            held = "list[" * of.list_depth + "Tensor" + "]" * of.list_depth
            return f"{held} | None" if of.optional else held
        return f"torch.{of}" if isinstance(of, str) else "bool" if dims.is_flag(of) else "int"

    def pass_extra(self, extra: str) -> Code:
        return code("{}", self.local(extra))

    def context_of(self, what: str) -> Code | None:
        for value in self.block.inputs:
            if not value.is_list and (what == "device" or self._follows(value.dtype)):
                return code(f"{{}}.{what}", self.vars[value])
        is_ambiguous = what == "dtype" and self.tree.has_mixed_parameters
        if self.module in self.tree.with_parameters and not is_ambiguous:
            return code(f"next(self.parameters()).{what}")
        if not self.is_root:
            return None
        # Where no input or weight does, an empty buffer tells the model's device and dtype.
        dtype = next(iter(self.tree.working_dtypes), FLOAT32)
        anchor = self.add(self.tensor_member(ops.constant([], dtype), Place("anchor")))
        return code(f"self{{}}.{what}", anchor.access)

    def tensor_member(self, value: Value, place: Place) -> Member:
        sizes: list[Argument] = [*self.stored_sizes(value)]
        zeros = call("torch.zeros", *sizes or ["()"], dtype=stored_dtype(value.dtype))
        kind = "nn.Parameter" if value in self.tree.trainable else "nn.Buffer"
        return Member(place, kind, call(kind, zeros), {"": Stored(value)})

    def literal_tensor(self, value: Value) -> Code:
        def nested(items: Any) -> Argument:
            if isinstance(items, list):
                return bracketed(map(nested, items))
            return (
                self.ints.signed(items)
                if isinstance(items, Formula)
                else self.limit(items, value.dtype)
            )

        if value.size == 0:
            return self.create("torch.zeros", self.shape(value.shape), dtype=value.dtype)
        array = value.constant.load() if value.constant else value.sizes
        assert array is not None
        implied = (INT64, BOOL) if value.constant else (INT64,)
        return self.create(
            "torch.tensor", nested(array.tolist()), dtype=value.dtype, implied=implied
        )

    def dtype(self, dtype: DType) -> Code:
        """The model's float type is read from a tensor, so that `.double()` and `.half()` work."""
        return code("{}", self.local("dtype") if self._follows(dtype) else dtype_name(dtype))

    def _follows(self, dtype: DType) -> bool:
        return dtype in self.tree.working_dtypes and not is_pinned(dtype)

    def compute(
        self, node: Node, function: Argument, *arguments: Argument | Unless, **keywords: Any
    ) -> Code:
        """A call of a layer or function that autocast would run in 16 bits."""
        if node.op in _NARROWED_BY_AUTOCAST and is_pinned(node.output.dtype):
            return call("without_autocast", function, *arguments, **keywords)
        return call(function, *arguments, **keywords)

    def create(
        self, function: str, *arguments: Argument, dtype: DType, implied: Sequence[DType] = ()
    ) -> Code:
        """A call that makes a tensor on the model's device. `implied` dtypes need no saying."""
        named = None if dtype in implied else self.dtype(dtype)
        return call(function, *arguments, dtype=named, device=self.local("device"))

    def shape(self, sizes: Sequence[Dim]) -> Code:
        return tuple_of([self.size(size) for size in sizes])

    def scalar(self, value: Value, beside: Value) -> Code | None:
        """`value` as a Python number, if that gives the same beside the tensor `beside`."""
        if value.rank > beside.rank or value.size != 1 or not value.is_free:
            return None
        if value.sizes is not None:
            return self.ints.signed(value.sizes.item()) if value.dtype != BOOL else None
        number = value.scalar
        return (
            None
            if number is None or (isinstance(number, int) and number >= 2**63)
            else self.number(number, value.dtype)
        )

    def number(self, number: float, dtype: DType) -> Code:
        """The ends of a type's range follow the type, since a narrower one would overflow."""
        is_end = dtype == FLOAT32 and abs(number) == _FLOAT32_MAX
        return self.limit(number, dtype) if is_end else code("{}", literal(number, dtype))

    def limit(self, number: float, dtype: DType, beside: Value | None = None) -> Code:
        """A fill or a bound. One that float16 can't hold becomes the end of the type in use."""
        if not self._follows(dtype) or not _FLOAT16_MAX < abs(number) < math.inf:
            return code("{}", literal(number, dtype))
        # Under autocast, a tensor may be narrower than the model.
        actual = code("{}.dtype", self.look(beside)) if beside else self.dtype(dtype)
        end = code(f"torch.finfo({{}}).{'min' if number < 0 else 'max'}", actual)
        if abs(number) == _FLOAT32_MAX and dtype == FLOAT32:
            return end
        return call("max" if number < 0 else "min", literal(number, dtype), end)

    def bound(self, value: Value, beside: Value, other: Value) -> Code | None:
        """As `scalar`, for a number that takes the place of elements of `other`."""
        if value.scalar is None or value.dtype not in FLOATS or value.rank > beside.rank:
            return self.scalar(value, beside)
        return self.limit(value.scalar, value.dtype, None if other.is_free else other)

    def operands(self, a: Value, b: Value) -> tuple[Code, Code]:
        """Two operands, of which one may be a number."""
        if right := self.scalar(b, a):
            return self.use(a), right
        return self.scalar(a, b) or self.use(a), self.use(b)


def stored_dtype(dtype: DType) -> str | None:
    """The `dtype=` of a weight."""
    return None if dtype == FLOAT32 else dtype_name(dtype)
