"""Operators that prepare features: scaling, imputing, encoding, picking and joining."""

import math
from collections.abc import Sequence

import numpy as np

from unonnx.codegen.frontend.classical.operands import DOMAIN, array_of, look_up, table
from unonnx.codegen.frontend.registry import Translations, choice
from unonnx.codegen.ir import dims, ops
from unonnx.codegen.ir.dtypes import FLOAT32, FLOAT64, FLOATS, INT64, Array, DType
from unonnx.codegen.ir.graph import Invalid, Unsupported, Value
from unonnx.codegen.ir.ops import classical

operator = Translations()

# Integer keys index a table directly, if that has at most so many entries, or four for each key.
_SMALL_TABLE = 1024


def _per_feature(x: Value, numbers: Sequence[float], name: str) -> Value:
    """One number for all, or one for each feature."""
    if len(numbers) == 1:
        return ops.constant(numbers[0], x.dtype)
    if x.rank > 2 and x.shape[-1] != len(numbers):
        raise Unsupported(f"its {len(numbers)} values need an input with that many columns")
    return table(numbers, name, x.dtype)


@operator("Scaler", domain=DOMAIN)
def scaler(x: Value, *, offset: Sequence[float] = (0,), scale: Sequence[float] = (1,)) -> Value:
    x = x if x.dtype == FLOAT64 else ops.cast(x, FLOAT32)
    centred = x - _per_feature(x, offset, "offset") if any(offset) else x
    return ops.cast(centred * _per_feature(x, scale, "scale"), FLOAT32)


@operator("Normalizer", domain=DOMAIN)
def normalizer(x: Value, *, norm: str = "MAX") -> Value:
    """MAX is the greatest element, not the greatest magnitude. Rows whose norm is 0 stay."""
    choice("norm", norm, "MAX", "L1", "L2")
    x = ops.cast(x, FLOAT32)
    if norm == "MAX":
        size = ops.reduce("reduce_max", ops.where(ops.unary("is_nan", x), -math.inf, x), [-1])
    elif norm == "L1":
        size = ops.reduce("sum", ops.unary("abs", x), [-1])
    else:
        size = ops.unary("sqrt", ops.reduce("sum", x * x, [-1]))
    return x / ops.where(ops.equal(size, 0), 1, size)


@operator("Imputer", domain=DOMAIN)
def imputer(
    x: Value,
    *,
    imputed_value_floats: Sequence[float] = (),
    imputed_value_int64s: Sequence[int] = (),
    replaced_value_float: float = 0.0,
    replaced_value_int64: int = 0,
) -> Value:
    is_float = x.dtype in FLOATS
    values = imputed_value_floats if is_float else imputed_value_int64s
    replaced = replaced_value_float if is_float else replaced_value_int64
    if not values:
        raise Invalid(f"it has no imputed values for an input of {x.dtype}")
    width = x.shape[min(x.rank - 1, 1)]
    if isinstance(width, int) and width != len(values):
        values = values[:1]
    is_missing = ops.unary("is_nan", x) if math.isnan(replaced) else ops.equal(x, replaced)
    return ops.where(is_missing, _per_feature(x, values, "imputed"), x)


@operator("Binarizer", domain=DOMAIN)
def binarizer(x: Value, *, threshold: float = 0.0) -> Value:
    return ops.cast((x if x.dtype in FLOATS else ops.cast(x, FLOAT64)) > threshold, x.dtype)


@operator("OneHotEncoder", domain=DOMAIN)
def one_hot_encoder(x: Value, *, cats_int64s: Sequence[int], zeros: int = 1) -> Value:
    """Floats are cut to integers. Of equal categories the last one counts."""
    if x.dtype in FLOATS:  # Targets differ in what they cast NaN to.
        x = ops.where(ops.unary("is_nan", x), -(2.0**62), x)
    categories = table(cats_int64s, "categories", INT64)
    hits = ops.equal(ops.unsqueeze(ops.cast(x, INT64), x.rank), categories)
    last = {category: at for at, category in enumerate(cats_int64s)}
    if len(last) < len(cats_int64s):
        hits &= table(np.isin(np.arange(len(cats_int64s)), [*last.values()]), "is_last")
    return ops.cast(hits if zeros else classical.known_categories(hits), FLOAT32)


@operator("LabelEncoder", domain=DOMAIN)
def label_encoder(
    x: Value,
    *,
    keys_int64s: Sequence[int] = (),
    keys_floats: Sequence[float] = (),
    keys_tensor: Value | None = None,
    values_int64s: Sequence[int] = (),
    values_floats: Sequence[float] = (),
    values_tensor: Value | None = None,
    default_int64: int = -1,
    default_float: float = -0.0,
    default_string: str = "",
    default_tensor: Value | None = None,
    opset: int,
) -> Value:
    """Of equal keys the first one counts. NaN matches the key NaN from opset 4 on."""
    keys = _either(keys_int64s, keys_floats, keys_tensor)
    values = _either(values_int64s, values_floats, values_tensor)
    if len(keys) != len(values):
        raise Invalid(f"it has {len(keys)} keys and {len(values)} values")
    default = [default_float if values.dtype in FLOATS else default_int64]
    entries = np.append(_either(default, (), default_tensor, values.dtype)[:1], values)
    keys, first = np.unique(keys.astype(x.dtype), return_index=True)
    entries = entries[np.append(0, first + 1)]
    if x.dtype == INT64 and keys.size and _is_compact(keys):
        start, stop = int(keys[0]) - 1, int(keys[-1]) + 1
        direct = np.full(stop - start + 1, entries[0])
        direct[keys - start] = entries[1:]
        inside = ops.clip(x, start, stop)
        return look_up(direct, inside - start if start > 0 else inside + -start, "codes")
    hits = ops.equal(ops.unsqueeze(x, x.rank), table(keys, "keys"))
    numbers = table(np.arange(1, len(entries)), "positions")
    positions = ops.reduce("sum", ops.cast(hits, INT64) * numbers, [-1], keep=False)
    if opset >= 4 and np.isnan(keys).any():
        positions = ops.where(ops.unary("is_nan", x), len(keys), positions)
    return look_up(entries, positions, "codes")


def _either(
    integers: Sequence[float], floats: Sequence[float], tensor: Value | None, dtype: DType = INT64
) -> Array:
    if tensor is not None:
        return array_of((), tensor)
    return np.array(floats, FLOAT32) if floats else np.array(integers, dtype)


def _is_compact(keys: Array) -> bool:
    least, most = int(keys[0]), int(keys[-1])
    return most - least <= max(_SMALL_TABLE, 4 * len(keys)) and -(2**62) < least <= most < 2**62


@operator("ArrayFeatureExtractor", domain=DOMAIN)
def array_feature_extractor(x: Value, indices: Value) -> Value:
    picked = ops.take(x, ops.flatten(indices), -1)
    return ops.with_rank(picked, max(x.rank, 2))


@operator("FeatureVectorizer", domain=DOMAIN)
def feature_vectorizer(*inputs: Value, inputdimensions: Sequence[int]) -> Value:
    """Each input is cut, or filled with zeros, to its width."""
    if len(inputs) != len(inputdimensions):
        raise Invalid(f"it has {len(inputs)} inputs and {len(inputdimensions)} widths")
    parts = []
    for x, width in zip(inputs, inputdimensions, strict=True):
        rows, *others = ops.with_rank(x, max(x.rank, 2)).shape
        given = dims.product(others)
        kept = dims.minimum(given, width)
        part = ops.slice(ops.reshape(ops.cast(x, FLOAT32), [rows, given]), 1, 0, kept)
        parts.append(ops.pad(part, [(0, width - kept)]))
    return ops.concat(parts, 1)
