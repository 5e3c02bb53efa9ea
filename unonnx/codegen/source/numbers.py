"""Floats as short as they can be written without changing them."""

import numpy as np

from unonnx.codegen.ir.dtypes import FLOAT32, DType


def float_text(number: float, dtype: DType = FLOAT32) -> str:
    """A finite number that has this dtype. An attribute's is float32."""
    if dtype == FLOAT32 and abs(number) <= float(np.finfo(FLOAT32).max):
        shortest = float(str(np.float32(number)))
        # Rounding the text must not carry the greatest float32 out of range.
        number = shortest if abs(shortest) <= float(np.finfo(FLOAT32).max) else number
    mantissa, _, exponent = repr(float(number)).partition("e")
    return f"{mantissa}e{int(exponent)}" if exponent else mantissa
