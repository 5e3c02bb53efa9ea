"""ONNX in, source and weights out. Nothing here imports torch or runs the model."""

from unonnx.codegen.bundle.summary import Generated
from unonnx.codegen.compiler import blockers, generate, source_map_of
from unonnx.codegen.ir.ops.control import UNSUPPORTED_INPUT

__all__ = ["UNSUPPORTED_INPUT", "Generated", "blockers", "generate", "source_map_of"]
