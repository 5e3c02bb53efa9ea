"""What a decoder does from one token to the next."""

from unonnx.codegen.ir import dims
from unonnx.codegen.ir.builder import emit
from unonnx.codegen.ir.dims import Dim
from unonnx.codegen.ir.graph import Value
from unonnx.codegen.ir.ops.layout import with_size

# Set by a bundle's `step`, which needs only the last logits and owns its cache. The model's own
# function takes it as one more argument, and a node that heeds it has it as its attr `decoding`.
DECODING = dims.unknown_flag("decoding")


def update_cache(past: Value, new: Value, starts: Value, capacity: Dim) -> Value:
    """Each sample's first `starts` rows of `past`, then `new`, then zeros up to `capacity` rows.

    `starts` is int64, [batch, 1, 1, 1].
    """
    shape = with_size(new.shape, 2, capacity)
    return emit("update_cache", [past, new, starts], new.dtype, shape, capacity=capacity)
