"""What both targets need to know to write a decoder's `step`."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from unonnx.codegen.emit.gathering import cache_spans
from unonnx.codegen.emit.program import Program
from unonnx.codegen.ir.dtypes import DType
from unonnx.codegen.ir.graph import Value
from unonnx.codegen.ir.ops.decoding import DECODING
from unonnx.decoder import CacheTensor, Padding, Role

T = TypeVar("T")

PADDING_RULES: dict[Padding, str] = {
    "masked": "a prompt must be padded on the left",
    "counted": "only the first prompt may be padded, and on the left",
    "none": "this model can't take padding: give it prompts of one length",
}


class StepPlan:
    def __init__(self, program: Program) -> None:
        model = program.tree.model
        assert model.decoder
        self.decoder = decoder = model.decoder
        self.inputs: dict[Role, Value] = {
            decoder.inputs[port.name]: value for port, value in model.input_values()
        }
        """In the order of the model's arguments, where the cache is one."""
        self.input_span, self.output_span = cache_spans(model)
        self.outputs = [port.name for port in model.outputs]
        self.takes_flag = DECODING in program.top.extras
        self.has_encoder = "encoder_hidden_states" in self.inputs
        self.has_encoder_mask = "encoder_attention_mask" in self.inputs

    @property
    def cache_dtype(self) -> DType:
        return self.inputs["past"].dtype

    def result_names(self, logits: str, present: str) -> list[str]:
        """What to bind the model's results to, where the cache is one."""
        names = [logits if name == self.decoder.logits else "_" for name in self.outputs]
        names[self.output_span] = [present]
        return names

    def sources(self) -> list[int] | None:
        """For each tensor of the cache, which of the results it is. None if they are in order."""
        presents = self.outputs[self.output_span]
        order = [presents.index(tensor.present) for tensor in self.decoder.cache]
        return None if order == sorted(order) else order

    def pattern(self, describe: Callable[[CacheTensor], T]) -> tuple[Sequence[T], int]:
        """A description for each tensor of one layer's cache, and how often those repeat."""
        items = [describe(tensor) for tensor in self.decoder.cache]
        periods = (n for n in range(1, len(items) + 1) if items[:n] * (len(items) // n) == items)
        period = next(periods)
        return items[:period], len(items) // period

    def first_sizes(self, tensor: CacheTensor, encoder_length: str) -> list[str]:
        """The shape that a tensor has before the first step, in code that knows `batch`."""
        sizes = [str(size) for size in tensor.shape]
        if (axis := tensor.batch_axis) is not None:
            sizes[axis] = "batch" if sizes[axis] == "1" else f"{sizes[axis]} * batch"
        if not tensor.grows and tensor.length_axis is not None:
            sizes[tensor.length_axis] = encoder_length
        return sizes
