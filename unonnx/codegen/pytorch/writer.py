"""What PyTorch emitters have to work with."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from unonnx.codegen.emit.program import Member
from unonnx.codegen.emit.tensors import Stored
from unonnx.codegen.emit.writer import Writer
from unonnx.codegen.ir import ops
from unonnx.codegen.ir.dims import Dim, Formula
from unonnx.codegen.ir.dtypes import BOOL, FLOAT32, INT64, DType
from unonnx.codegen.ir.graph import Value
from unonnx.codegen.pytorch.syntax import (
    call,
    dtype_name,
    literal,
    tuple_of,
)
from unonnx.codegen.source.code import Argument, Code, Size, bracketed, code
from unonnx.codegen.structure.places import Place


class TorchWriter(Writer):
    def annotation(self, of: Value | Dim | str) -> str:
        if isinstance(of, Value):
            return "list[Tensor]" if of.is_list else "Tensor"
        return f"torch.{of}" if isinstance(of, str) else "int"

    def pass_extra(self, extra: str) -> Code:
        return code("{}", self.local(extra))

    def context_of(self, what: str) -> Code | None:
        working = self.tree.working_dtypes
        for value in self.block.inputs:
            if not value.is_list and (what == "device" or value.dtype in working):
                return code(f"{{}}.{what}", self.vars[value])
        if self.module in self.tree.with_parameters:
            return code(f"next(self.parameters()).{what}")
        if not self.is_root:
            return None
        # With no input and no weight, an empty buffer tells where the model is.
        anchor = self.add(self.tensor_member(ops.constant([], FLOAT32), Place("anchor")))
        return code(f"self{{}}.{what}", anchor.access)

    def tensor_member(self, value: Value, place: Place) -> Member:
        sizes: list[Argument] = [Size(size) for size in value.shape if isinstance(size, int)]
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
                else literal(items, value.dtype)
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
        follows = dtype in self.tree.working_dtypes
        return code("{}", self.local("dtype") if follows else dtype_name(dtype))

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
        if dtype == FLOAT32 and abs(number) == float(np.finfo(FLOAT32).max):
            return code(f"torch.finfo({{}}).{'min' if number < 0 else 'max'}", self.dtype(dtype))
        return code("{}", literal(number, dtype))

    def operands(self, a: Value, b: Value) -> tuple[Code, Code]:
        """Two operands, of which one may be a number."""
        if right := self.scalar(b, a):
            return self.use(a), right
        return self.scalar(a, b) or self.use(a), self.use(b)


def stored_dtype(dtype: DType) -> str | None:
    """The `dtype=` of a weight."""
    return None if dtype == FLOAT32 else dtype_name(dtype)
