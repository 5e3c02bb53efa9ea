"""Emitters of core operators, one family per module."""

from unonnx.codegen.emit.emitters import Emitters
from unonnx.codegen.pytorch.operators import (
    classical,
    custom,
    decoding,
    elementwise,
    indexing,
    layers,
    layout,
    quantized,
    recurrent,
    reductions,
    unsigned,
    vision,
)

EMITTERS = Emitters(
    classical.EMITTERS,
    custom.EMITTERS,
    decoding.EMITTERS,
    elementwise.EMITTERS,
    indexing.EMITTERS,
    layers.EMITTERS,
    layout.EMITTERS,
    quantized.EMITTERS,
    recurrent.EMITTERS,
    reductions.EMITTERS,
    unsigned.EMITTERS,
    vision.EMITTERS,
)
