"""Emitters of core operators, one family per module."""

from unonnx.codegen.burn.operators import (
    classical,
    control,
    custom,
    decoding,
    elementwise,
    indexing,
    layers,
    layout,
    quantized,
    recurrent,
    reductions,
    vision,
)
from unonnx.codegen.emit.emitters import Emitters

EMITTERS = Emitters(
    classical.EMITTERS,
    control.EMITTERS,
    custom.EMITTERS,
    decoding.EMITTERS,
    elementwise.EMITTERS,
    indexing.EMITTERS,
    layers.EMITTERS,
    layout.EMITTERS,
    quantized.EMITTERS,
    recurrent.EMITTERS,
    reductions.EMITTERS,
    vision.EMITTERS,
)
