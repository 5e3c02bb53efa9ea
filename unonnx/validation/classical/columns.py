"""Follow each column of the inputs through a pipeline, as far as it keeps its order.

What is found only chooses inputs. A wrong guess can make a set test less, and no verdict wrong.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import onnx_ir as ir

from unonnx.validation.tensors import Array

DOMAIN = "ai.onnx.ml"
Step = Callable[[Array], Array]

_KEEPING = frozenset({"Flatten", "Identity", "Imputer", "Reshape", "Squeeze", "Unsqueeze"})
_ARITHMETIC = {"Add": np.add, "Sub": np.subtract, "Mul": np.multiply, "Div": np.divide}
_SAME_WIDTH = frozenset(
    {*_ARITHMETIC, "Abs", "Binarizer", "Clip", "Exp", "LabelEncoder", "Log", "Neg", "Normalizer"}
    | {"Pow", "Sqrt"}
)
_FARTHEST = 1e30


@dataclass(frozen=True)
class Column:
    input: str
    index: int
    steps: tuple[Step, ...] = ()
    is_scaled: bool = False
    """Otherwise its steps are only casts."""

    def then(self, step: Step, *, is_scaled: bool = True) -> "Column":
        return replace(self, steps=(*self.steps, step), is_scaled=self.is_scaled or is_scaled)

    def solve(self, wanted: Array, sides: Array, dtype: np.dtype[Any]) -> Array:
        """The inputs that arrive just below (-1), at or from (0), or just above (1) `wanted`.

        Steps round, so they can't be undone. This searches the numbers of `dtype` by halves.
        """
        low, high = (np.full(len(wanted), end) for end in _ends(dtype))
        ends = self._arrival(_numbers(np.array(_ends(dtype)), dtype))
        direction = -1 if ends[0] > ends[1] else 1
        for _ in range(8 * dtype.itemsize):
            middle = (low >> 1) + (high >> 1) + (low & high & 1)
            found = self._arrival(_numbers(direction * middle, dtype))
            is_far_enough = np.where(sides > 0, found > wanted, found >= wanted)
            low, high = np.where(is_far_enough, (low, middle), (middle, high))
        return _numbers(direction * np.where(sides < 0, low, high), dtype)

    def _arrival(self, values: Array) -> Array:
        with np.errstate(all="ignore"):
            for step in self.steps:
                values = step(values)
        return values.astype(np.float64)


Columns = list[Column | None]


def _ends(dtype: np.dtype[Any]) -> tuple[int, int]:
    """Numbers are counted from 0, in their order."""
    if dtype.kind == "f":
        most = int(np.array(_FARTHEST, dtype).view(f"i{dtype.itemsize}"))
    else:
        most = 2**31 - 1
    return -most, most


def _numbers(counts: Array, dtype: np.dtype[Any]) -> Array:
    if dtype.kind != "f":
        return counts.astype(dtype)
    sizes = np.abs(counts).astype(f"i{dtype.itemsize}").view(dtype)
    return np.where(counts < 0, -sizes, sizes)


def follow_columns(graph: ir.Graph, widths: Mapping[str, int]) -> dict[ir.Value, Columns]:
    """For the values that have a row for each sample. None stands for a column of another make."""
    found: dict[ir.Value, Columns] = {
        value: [Column(name, index) for index in range(widths[name])]
        for value in graph.inputs
        if (name := value.name or "") in widths
    }
    for node in graph:
        operands = [found.get(value) if value else None for value in node.inputs]
        if any(operands) and (columns := _through(node, operands)):
            found[node.outputs[0]] = columns
    return found


def feature_count(value: ir.Value) -> int | None:
    """The number of columns that a node which reads the value needs it to have."""
    for node, _ in value.uses():
        size = len(numbers_of(node, "support_vectors", "coefficients", "scale"))
        counts = numbers_of(node, "vectors_per_class", "n_supports", "targets")
        rows = int(counts.sum()) or len(numbers_of(node, "intercepts")) or 1
        if node.domain == DOMAIN and size > 1 and (counts.size or node.op_type != "SVMClassifier"):
            return size // rows
    return None


def numbers_of(node: ir.Node, *names: str) -> Array:
    """The first of these attributes that the node has, whether it is a list or a tensor."""
    for name in names:
        if (attribute := node.attributes.get(name)) is not None:
            is_tensor = attribute.type == ir.AttributeType.TENSOR
            if not isinstance(attribute.value, ir.ExternalTensor):
                return np.ravel(attribute.value.numpy() if is_tensor else attribute.value)
    return np.zeros(0, np.int64)


def _through(node: ir.Node, operands: Sequence[Columns | None]) -> Columns | None:
    first, operator = operands[0] or [], node.op_type
    fixed = _constant(node.inputs[1]) if len(node.inputs) > 1 else None
    if operator in _KEEPING:
        return first
    if operator in ("Concat", "FeatureVectorizer"):
        known = operands[: operands.index(None)] if None in operands else operands
        return [column for columns in known for column in columns or ()]
    if operator == "Where":
        return operands[2] or operands[1]
    if operator == "Cast":
        dtype = ir.DataType(node.attributes.get_int("to") or 1).numpy()
        return [c and c.then(lambda x: x.astype(dtype), is_scaled=False) for c in first]
    if operator == "Scaler":
        offsets, scales = (_spread(numbers_of(node, n), first) for n in ("offset", "scale"))
        return [
            c and c.then(_scaling(*each)) for c, *each in zip(first, offsets, scales, strict=True)
        ]
    is_by_columns = operator == "Gather" and node.attributes.get_int("axis") in (1, -1)
    if fixed is not None and (is_by_columns or operator == "ArrayFeatureExtractor"):
        return [first[at] if -len(first) <= at < len(first) else None for at in fixed.tolist()]
    if fixed is not None and operator in _ARITHMETIC and fixed.dtype.kind == "f":
        steps = (_with(_ARITHMETIC[operator], number) for number in np.resize(fixed, len(first)))
        return [c and c.then(step) for c, step in zip(first, steps, strict=True)]
    if operator == "OneHotEncoder":
        return [None] * (len(first) * len(numbers_of(node, "cats_int64s")))
    return [None] * max(len(each or ()) for each in operands) if operator in _SAME_WIDTH else None


def _constant(value: ir.Value | None) -> Array | None:
    tensor = None if value is None else ir.convenience.get_const_tensor(value)
    # An external tensor is never read here, since its location hasn't been checked.
    is_readable = tensor is not None and not isinstance(tensor, ir.ExternalTensor)
    return tensor.numpy().ravel() if tensor is not None and is_readable else None


def _spread(numbers: Array, columns: Columns) -> Array:
    return np.resize(numbers.astype(np.float32), len(columns))


def _scaling(offset: np.float32, scale: np.float32) -> Step:
    return lambda x: ((x - offset) * scale).astype(np.float32)


def _with(function: np.ufunc, number: np.generic) -> Step:
    return lambda x: np.asarray(function(x, number))
