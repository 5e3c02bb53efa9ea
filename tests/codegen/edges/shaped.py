"""Cases whose inputs are given by their shapes."""

import zlib

import numpy as np

from tests.codegen.harness import case


def shaped(name, text, *feeds, **more):
    """In a feed, a tuple is the shape of a random input, and anything else is the input."""
    random = np.random.default_rng(zlib.crc32(name.encode()))
    inputs = [
        {key: random.normal(0, 1, x) if isinstance(x, tuple) else x for key, x in feed.items()}
        for feed in feeds
    ]
    return case(name, text, inputs=inputs, **more)


def of_x(name, text, *shapes, **more):
    """For a graph whose one input is `x`."""
    return shaped(name, text, *({"x": shape} for shape in shapes), **more)
