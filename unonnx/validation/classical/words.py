"""Strings in the files that people give, as the positions that a bundle has for them."""

from collections.abc import Sequence

import numpy as np

from unonnx.validation.tensors import Array


def as_positions(array: Array, words: Sequence[str]) -> Array:
    """-1 stands for any other string. An array of numbers stays as it is."""
    if not words or array.dtype.kind not in "OSU":
        return array
    positions = {word: at for at, word in enumerate(words)}
    given = (w.decode(errors="replace") if isinstance(w, bytes) else w for w in array.flat)
    return np.array([positions.get(word, -1) for word in given], np.int64).reshape(array.shape)
