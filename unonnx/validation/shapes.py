"""Sizes to try for dynamic axes.

A model doesn't declare which sizes it accepts, nor which axes must agree. So this offers
candidates, likeliest first, and the reference picks one by running it.
"""

import itertools
import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Literal

from unonnx.validation.signature import Input, Signature
from unonnx.validation.tensors import Tensors

Shapes = dict[str, tuple[int, ...]]

# Each row has a size per input set. Odd sizes come first, since they expose rounding in strides
# and padding. The later rows suit models that need a minimum size or a multiple of 32.
_BATCHES = (2, 3)
_LENGTHS = ((7, 12), (45, 67), (64, 96), (224, 256), (512, 576), (8000, 16000))
_MAX_ELEMENTS = 1 << 24

_Agreement = Literal["distinct", "equal", "mask_spans_all", "last_axis_only"]
_AGREEMENTS: tuple[_Agreement, ...] = ("distinct", "mask_spans_all", "equal", "last_axis_only")


@dataclass(frozen=True)
class _Guess:
    batch: int
    length: int
    agreement: _Agreement


def candidate_shapes(signature: Signature, pins: Mapping[str, int], draw: int) -> Iterator[Shapes]:
    """Shapes for all inputs. Different draws get different sizes."""
    lengths = [row[draw] for row in _LENGTHS]
    if any(_is_image(input) for input in signature.inputs):
        # A few strides would shrink the smallest size to one pixel, which tests little.
        lengths.append(lengths.pop(0))
    seen: list[Shapes] = []
    agreements = _AGREEMENTS
    if signature.has_grouped_cache and any(map(is_mask, signature.inputs)):
        # GroupQueryAttention also runs with a mask that leaves the cache out, which tests little.
        agreements = ("mask_spans_all",)
    for sizes, batch, length, agreement in itertools.product(
        (pins, _like_the_others(signature) | dict(pins)), (_BATCHES[draw], 1), lengths, agreements
    ):
        shapes = _shapes(signature, sizes, _Guess(batch, length, agreement))
        too_big = sum(map(math.prod, shapes.values())) > _MAX_ELEMENTS
        if not seen or not (too_big or shapes in seen):
            seen.append(shapes)
            yield shapes


def is_mask(input: Input) -> bool:
    return "mask" in input.name.lower()


def _is_image(input: Input) -> bool:
    axes = input.axes or ()
    return len(axes) == 4 and axes[1] in (1, 3, 4) and not isinstance(axes[3], int)


def axis_keys(signature: Signature) -> dict[str, list[int | str]]:
    """Each input's axes, as a fixed size or a key. One without a name is known by its position."""
    keys = {
        input.name: [
            f"{input.name}[{position}]" if axis is None else axis
            for position, axis in enumerate(input.axes or ())
        ]
        for input in signature.inputs
    }
    for input in signature.inputs:
        # onnxruntime-genai names the last axis of a cache, though only one size fits.
        if input.usage.head_size and len(keys[input.name]) == 4:
            keys[input.name][-1] = input.usage.head_size
        if input.usage.is_square and (sides := keys[input.name][-2:]):
            keys[input.name][-2:] = [min(sides, key=lambda k: isinstance(k, str))] * len(sides)
    return keys


def shapes_of(inputs: Tensors) -> Shapes:
    return {name: array.shape for name, array in inputs.items()}


def sizes_of(signature: Signature, shapes: Shapes) -> dict[str, int]:
    """The size of each dynamic axis in these shapes, by its key."""
    pairs = (zip(keys, shapes[name], strict=False) for name, keys in axis_keys(signature).items())
    return {key: size for axes in pairs for key, size in axes if isinstance(key, str)}


def _like_the_others(signature: Signature) -> dict[str, int]:
    """The sizes that other inputs of the same rank have fixed in the same place."""
    inputs = axis_keys(signature).values()
    places = [((len(keys), at), key) for keys in inputs for at, key in enumerate(keys)]
    fixed = {place: key for place, key in places if isinstance(key, int)}
    return {key: fixed[place] for place, key in places if isinstance(key, str) and place in fixed}


def _shapes(signature: Signature, pins: Mapping[str, int], guess: _Guess) -> Shapes:
    keys = axis_keys(signature)
    sizes = dict(pins)
    lengths: list[str] = []
    # Higher ranks first: only there does the first axis give itself away as the batch.
    for axes in sorted(keys.values(), key=len, reverse=True):
        for position, key in enumerate(axes):
            if isinstance(key, int) or key in lengths:
                continue
            is_last = position == len(axes) - 1
            is_batch = "batch" in key.lower() or (position == 0 and not is_last)
            if is_batch or (guess.agreement == "last_axis_only" and not is_last):
                sizes.setdefault(key, guess.batch)
            elif key in pins or key not in sizes:
                # Distinct sizes catch swapped axes. The step keeps multiples of 32 so.
                step = 32 if guess.length % 32 == 0 else 2
                distinct = guess.agreement in ("distinct", "mask_spans_all")
                sizes.setdefault(key, guess.length + distinct * step * len(lengths))
                lengths.append(key)

    if guess.agreement == "mask_spans_all":
        # With a key/value cache, the mask covers the past tokens and the new ones.
        others = {
            key for input in signature.inputs if not is_mask(input) for key in keys[input.name]
        }
        total = sum(sizes[key] for key in lengths if key in others)
        sizes |= {key: total for key in lengths if key not in others and key not in pins and total}
    for key in lengths:
        # Some exporters name an axis by its sum: "past_sequence_length + 1".
        terms = re.split(r"\s*\+\s*", key)
        is_sum = len(terms) > 1 and all(term in sizes or term.isdecimal() for term in terms)
        if is_sum and key not in pins and guess.agreement == "distinct":
            sizes[key] = sum(sizes[term] if term in sizes else int(term) for term in terms)
    return {
        name: tuple(key if isinstance(key, int) else sizes[key] for key in axes)
        for name, axes in keys.items()
    }
