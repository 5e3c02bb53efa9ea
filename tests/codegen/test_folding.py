"""Folded constants are the nearest value of their type, so they don't depend on the processor."""

import math

import ml_dtypes
import numpy as np
import pytest

from unonnx.codegen.ir.ops.elementwise import BINARY, UNARY

NARROW = pytest.mark.parametrize("dtype", [np.float32, np.float16, ml_dtypes.bfloat16])
FUNCTIONS = "exp expm1 log log1p sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh"


def _samples(dtype, low, high):
    return np.random.default_rng(0).uniform(low, high, 500).astype(dtype)


@NARROW
@pytest.mark.parametrize("op", FUNCTIONS.split())
def test_a_function_is_correctly_rounded(op, dtype):
    x = _samples(dtype, *((1, 9) if op == "acosh" else (0.01, 0.99)))
    nearest = np.array([getattr(math, op)(float(each)) for each in x]).astype(dtype)
    assert UNARY[op](x).tobytes() == nearest.tobytes()


@NARROW
def test_a_power_is_correctly_rounded(dtype):
    exponents = _samples(dtype, -1, 1)
    base = np.array(10_000, dtype)
    nearest = np.array([float(base) ** float(each) for each in exponents]).astype(dtype)
    assert BINARY["pow"][0](base, exponents).tobytes() == nearest.tobytes()


def test_a_power_of_integers_stays_exact():
    assert BINARY["pow"][0](np.array([3]), np.array(39)).tolist() == [3**39]
