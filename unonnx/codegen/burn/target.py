"""Burn as a target."""

from unonnx.codegen.bundle.weights import burnpack
from unonnx.codegen.burn.crate import crate_files, rustfmt
from unonnx.codegen.burn.dialect import DIALECT
from unonnx.codegen.burn.operators import EMITTERS
from unonnx.codegen.burn.printer import draft
from unonnx.codegen.burn.writer import BurnWriter
from unonnx.codegen.emit.target import Target

BURN = Target(
    name="burn",
    dialect=DIALECT,
    emitters=EMITTERS,
    writer=BurnWriter,
    has_views=False,
    draft=draft,
    format=rustfmt,
    files=crate_files,
    weights_file="model.bpk",
    encode_weights=burnpack,
)
