"""What Burn emitters have to work with."""

from collections.abc import Sequence
from typing import Any

from unonnx.codegen.burn.syntax import (
    dtype_name,
    literal,
    rank_of,
    type_arguments,
)
from unonnx.codegen.emit.program import Member
from unonnx.codegen.emit.tensors import Stored
from unonnx.codegen.emit.writer import Writer
from unonnx.codegen.ir import dims
from unonnx.codegen.ir.dims import Dim, Formula
from unonnx.codegen.ir.dtypes import BOOL, FLOAT32, FLOATS, UINT64, DType
from unonnx.codegen.ir.emptiness import may_be_empty
from unonnx.codegen.ir.graph import Node, Value
from unonnx.codegen.source.code import Argument, Code, borrow, bracketed, code
from unonnx.codegen.structure.places import Place


class BurnWriter(Writer):
    def annotation(self, of: Value | Dim | str) -> str:
        if isinstance(of, Value):
            tensor = f"Tensor{type_arguments(of)}"
            held = "Vec<" * of.list_depth + tensor + ">" * of.list_depth
            return f"Option<{held}>" if of.optional else held
        if isinstance(of, str):
            return "&Device"
        return "bool" if dims.is_flag(of) else "usize" if dims.is_nonnegative(of) else "i64"

    def has_kernel(self, node: Node) -> bool:
        """Whether to call `kernels::` for an operator that has a function there."""
        return self.shared.options.has_kernels and node.output.dtype == FLOAT32

    def pass_extra(self, extra: str) -> Code:
        device = self.local(extra)
        return code("{}" if extra in self.extras else "&{}", borrow(device))

    def context_of(self, what: str) -> Code | None:
        for value in self.block.inputs:
            if not value.is_list:
                return code("{}.device()", self.look(value))
        if not self.is_root:
            return None
        # With no input, an empty tensor tells where the model is. It moves with the model.
        anchor = self.add(Member(Place("anchor"), "Tensor<1>", code("Tensor::empty([0], device)")))
        return code("self{}.device()", anchor.access)

    def tensor_member(self, value: Value, place: Place) -> Member:
        shape = bracketed(self.stored_sizes(value) or [1])
        if value.dtype not in FLOATS:
            build = code("Param::initialized(ParamId::new(), Tensor::zeros({}, device))", shape)
        else:
            build = code("Initializer::Zeros.init({}, device)", shape)
            if value not in self.tree.trainable:
                build = code("{}.set_require_grad(false)", build)
        return Member(place, f"Param<{self.annotation(value)}>", build, {"": Stored(value)})

    def literal_tensor(self, value: Value) -> Code:
        if value.size == 0:
            return self.create(value, "empty", self.shape(value.shape))
        array = value.constant.load() if value.constant else value.sizes
        assert array is not None
        is_wide = value.sizes is not None or any(
            "_" in literal(number, value.dtype) for number in array.ravel().tolist()
        )

        def nested(items: Any) -> Argument:
            if isinstance(items, list):
                return bracketed(map(nested, items))
            if value.dtype == BOOL and isinstance(items, Formula):
                return self.ints.condition(items)
            if isinstance(items, Formula):
                return self.ints.signed(items)
            if is_wide and value.dtype not in (*FLOATS, BOOL):  # An array has one element type.
                return f"{items}_{'u64' if value.dtype == UINT64 else 'i64'}"
            return literal(items, value.dtype)

        if value.rank <= 4:
            return self.create(value, "from_data", nested(array.reshape(array.shape or 1).tolist()))
        data = code(
            "TensorData::new(vec!{}, {})", nested(array.ravel().tolist()), self.shape(value.shape)
        )
        return self.create(value, "from_data", data)

    def options(self, dtype: DType) -> Code:
        """Without the dtype, Burn would convert to the device's default."""
        device = self.pass_extra("device")
        return device if dtype == BOOL else code("({}, {})", device, dtype_name(dtype))

    def create(self, value: Value, function: str, *arguments: Argument) -> Code:
        """A call that makes a tensor like `value` on the model's device."""
        holes = "{}, " * len(arguments)
        template = f"Tensor::{type_arguments(value)}::{function}({holes}{{}})"
        return code(template, *arguments, self.options(value.dtype))

    def shape(self, sizes: Sequence[Dim]) -> Code:
        return bracketed([self.size(size) for size in sizes or [1]])

    def scalar(self, value: Value, beside: Value) -> Code | None:
        """`value` as a Rust number, if that gives the same beside the tensor `beside`."""
        if value.rank > beside.rank or value.size != 1 or not value.is_free or value.dtype == BOOL:
            return None
        if value.sizes is not None:
            return self.ints.signed(value.sizes.item())
        return None if value.scalar is None else code("{}", literal(value.scalar, value.dtype))

    def aligned(self, value: Value, like: Value) -> Code:
        """An operand with the rank of `like`, since Burn broadcasts only at equal rank."""
        if rank_of(value) == rank_of(like):
            return self.use(value)
        if may_be_empty(*value.shape):
            sizes = (1,) * (like.rank - value.rank) + value.shape
            return code("reshape_exactly({}, {})", self.use(value), self.shape(sizes))
        return code(f"{{}}.unsqueeze::<{like.rank}>()", self.use(value))
