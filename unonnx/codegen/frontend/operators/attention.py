"""The standard's attention and rotary embedding, and onnxruntime's rotary embedding."""

from collections.abc import Sequence

from unonnx.codegen.frontend.registry import Item, Translations, choice
from unonnx.codegen.frontend.tensors import dtype_of
from unonnx.codegen.ir import dims, ops
from unonnx.codegen.ir.dims import Dim
from unonnx.codegen.ir.dtypes import BOOL, FLOATS, INT64, lowest
from unonnx.codegen.ir.graph import Invalid, Value
from unonnx.codegen.ir.ops import heads, quantized

operator = Translations()


def _given_mask(mask: Value, query: Value, key_count: Dim, opset: int) -> Value:
    """From opset 24 a mask may be short, and then hides the keys beyond its end."""
    mask = mask if mask.dtype == BOOL else ops.cast(mask, query.dtype)
    if mask.rank == 0 or opset < 24:
        return mask
    missing = dims.maximum(key_count - mask.shape[-1], 0)
    return ops.pad(mask, [(0, missing)], value=lowest(mask.dtype))


@operator("Attention")
def attention(
    query: Value,
    key: Value,
    value: Value,
    mask: Value | None = None,
    past_key: Value | None = None,
    past_value: Value | None = None,
    lengths: Value | None = None,
    *,
    opset: int,
    outputs: list[bool],
    is_causal: int = 0,
    kv_num_heads: int = 0,
    left_window_size: int = -1,
    q_num_heads: int = 0,
    qk_matmul_output_mode: int = 0,
    right_window_size: int = -1,
    scale: float | None = None,
    softcap: float = 0.0,
    softmax_precision: int | None = None,
) -> tuple[Item, ...]:
    choice("qk_matmul_output_mode", qk_matmul_output_mode, 0, 1, 2, 3)
    if (past_key is None) != (past_value is None) or query.dtype not in FLOATS:
        raise Invalid("it needs float queries, and both past keys and past values or neither")
    is_flat = query.rank == 3
    if is_flat:
        query = heads.split_heads(query, q_num_heads)
        key, value = (heads.split_heads(x, kv_num_heads) for x in (key, value))
    length = query.shape[2]
    start: Dim | Value = lengths - length if lengths else 0
    if past_key and past_value:
        start = past_key.shape[2]
        key, value = ops.concat([past_key, key], 2), ops.concat([past_value, value], 2)
    count, reach = key.shape[2], 0 if is_causal else right_window_size
    mask = heads.joined_masks(
        mask and _given_mask(mask, query, count, opset),
        heads.band(heads.positions_from(start, length), count, left_window_size, reach),
        lengths and heads.leading(lengths, count),
    )
    precision = dtype_of(softmax_precision) if softmax_precision else None
    show = qk_matmul_output_mode if any(outputs[3:]) else None
    scoring = heads.Scoring(scale, softcap, precision)
    result, scores = heads.attend(query, key, value, mask, scoring, show)
    return heads.merge_heads(result) if is_flat else result, key, value, scores


def _rotated(x: Value, cos: Value, sin: Value, count: Dim, turned: int, interleaved: int) -> Value:
    split = heads.split_heads(x, count) if x.rank == 3 else x
    if split.rank != 4 or cos.rank != 3 or sin.rank != 3:
        raise Invalid("the ranks of its input, tables and positions don't fit each other")
    pairs = (turned or split.shape[3]) // 2
    if isinstance(pairs, int):
        if dims.less(cos.shape[2], pairs) == 1:
            raise Invalid(f"its tables have fewer than {pairs} columns")
        cos, sin = (ops.slice(angles, 2, 0, pairs) for angles in (cos, sin))
    result = heads.rotate(split, *heads.for_all_heads(cos, sin, x.dtype), bool(interleaved))
    return heads.merge_heads(result) if x.rank == 3 else result


@operator("RotaryEmbedding")
def rotary_embedding(
    x: Value,
    cos: Value,
    sin: Value,
    positions: Value | None = None,
    *,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
) -> Value:
    if positions:
        cos, sin = (heads.angles_at(table, positions) for table in (cos, sin))
    return _rotated(x, cos, sin, num_heads, rotary_embedding_dim, interleaved)


@operator("RotaryEmbedding", domain="com.microsoft")
def onnxruntime_rotary_embedding(
    x: Value,
    positions: Value,
    cos: Value,
    sin: Value,
    *,
    interleaved: int = 0,
    is_packed_batching: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    scale: float = 1.0,
) -> Value:
    """onnxruntime ignores `scale`. With `is_packed_batching` it only checks less."""
    positions = ops.cast(positions, INT64)
    if positions.rank < 2:  # Only the first position is given.
        positions = ops.reshape(positions, [1, 1]) + ops.arange(0, x.shape[-2])
    count = num_heads or x.shape[-1] // (2 * cos.shape[1])
    cos, sin = (heads.angles_at(table, positions) for table in (cos, sin))
    turned = 2 * cos.shape[2]
    turned = rotary_embedding_dim or (turned if isinstance(turned, int) else 0)
    return _rotated(x, cos, sin, count, turned, interleaved)


@operator("MRotaryEmbedding", domain="com.microsoft")
def multimodal_rotary_embedding(
    x: Value,
    positions: Value,
    cos: Value,
    sin: Value,
    *,
    mrope_section: Sequence[int],
    interleaved: int = 0,
    is_packed_batching: int = 0,
    mrope_layout: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    scale: float = 1.0,
) -> Value:
    """A token has a position in time, height and width. Each pair of features turns by one."""
    choice("mrope_layout", mrope_layout, 0, 1)
    if len(mrope_section) != 3 or positions.rank != 3:
        raise Invalid("it needs three sections, and three positions for each token")
    axes = [axis for axis, size in enumerate(mrope_section) for _ in range(size)]
    if mrope_layout:
        axes = [at % 3 if at < 3 * mrope_section[at % 3] else 0 for at in range(len(axes))]
    rows = ops.take(ops.move_axis(ops.cast(positions, INT64), 0, 2), ops.constant(axes, INT64), 2)
    columns = ops.arange(0, len(axes))
    cos, sin = (ops.gather_nd(quantized.table(table), [rows, columns]) for table in (cos, sin))
    cos, sin = (angles if scale == 1 else angles * scale for angles in (cos, sin))
    count = num_heads or x.shape[-1] // (2 * len(axes))
    return _rotated(x, cos, sin, count, 2 * len(axes), interleaved)
