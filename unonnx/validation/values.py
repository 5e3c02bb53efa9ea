"""Random values that are valid for an input."""

import re

import numpy as np

from unonnx.validation.shapes import Shapes, is_mask
from unonnx.validation.signature import Input, Signature
from unonnx.validation.tensors import Array, Tensors, is_float

# Settings such as a speed or a temperature, which make no sense near or below zero.
_FACTOR = re.compile(r"(^|[_\W])(speed|scale|temperature|rate|ratio)s?($|[_\W])")
_MAX_SETTINGS = 4


def draw_values(signature: Signature, shapes: Shapes, seed: int, *, positive: bool) -> Tensors:
    """`positive` keeps floats between 0 and 1, for models that give NaN or fail otherwise."""
    random = np.random.default_rng(seed)
    values = {
        input.name: np.asarray(_draw(input, shapes, random, seed, positive)).astype(input.dtype)
        for input in signature.inputs
    }
    if signature.has_grouped_cache:
        # GroupQueryAttention counts a mask's ones, and takes the padding off the cache.
        values |= {i.name: np.ones_like(values[i.name]) for i in signature.inputs if is_mask(i)}
    if signature.pipeline:
        return signature.pipeline.features(values).with_categories(values, random)
    return values


def is_data(input: Input, shape: tuple[int, ...]) -> bool:
    """As opposed to a mask or a setting, for which few values make sense."""
    return not (is_mask(input) and shape) and not _is_factor(input, shape)


def _is_factor(input: Input, shape: tuple[int, ...]) -> bool:
    return bool(np.prod(shape) <= _MAX_SETTINGS and _FACTOR.search(input.name.lower()))


def _draw(
    input: Input, shapes: Shapes, random: np.random.Generator, seed: int, positive: bool
) -> Array:
    shape, usage = shapes[input.name], input.usage
    if is_mask(input) and shape:
        return _padding_mask(shape, random)
    if input.dtype == np.bool_:
        # A flag takes both of its branches over two seeds.
        return random.random(shape) < 0.5 if np.prod(shape) > 1 else np.full(shape, seed % 2 == 0)
    if is_float(input.dtype):
        if _is_factor(input, shape):
            return random.uniform(0.5, 1, shape)
        return random.uniform(0.1, 0.9, shape) if positive else random.standard_normal(shape)

    limits = np.iinfo(input.dtype)
    if usage.cache_length:
        return np.full(shape, usage.cache_length.value(shapes))
    if usage.table_size is not None:
        return random.integers(min(usage.table_size, limits.max + 1), size=shape)
    if usage.is_length or re.search(r"(^|[_\W])len(gth)?s?($|[_\W])", input.name.lower()):
        return _lengths(shape, shapes, random)
    if usage.compared_with and np.prod(shape) == 1:
        return np.full(shape, usage.compared_with[seed % len(usage.compared_with)])
    if input.dtype.itemsize == 1 and not positive:
        # Pixels or quantised values.
        return random.integers(limits.min, limits.max + 1, shape)
    # Small and never zero, so that they also serve as divisors, counts and sizes.
    return random.integers(1, 2 if positive else 6, shape)


def _padding_mask(shape: tuple[int, ...], random: np.random.Generator) -> Array:
    """Ones, then a tail of zeros in every row but the first. No row is all zeros."""
    width = shape[-1]
    lengths = random.integers((width + 1) // 2, max(width, 2), (*shape[:-1], 1))
    if lengths.size > 1:
        lengths.flat[0] = width
    return np.arange(width) < lengths


def _lengths(shape: tuple[int, ...], shapes: Shapes, random: np.random.Generator) -> Array:
    """Lengths that fit the first input that is a batch of sequences. One is the full length."""
    sequences = next((other for other in shapes.values() if len(other) > 1), (1, 1))
    # Either of its first two axes may be the batch.
    longest = max(1, sequences[1] if not shape or shape[0] == sequences[0] else sequences[0])
    lengths = random.integers((longest + 1) // 2, longest + 1, shape)
    lengths.flat[:1] = longest
    return lengths
