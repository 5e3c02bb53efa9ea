"""ONNX in, source and weights out. Nothing here imports torch or runs the model."""

from unonnx.codegen.compiler import Generated, blockers, generate, trace
from unonnx.codegen.ir.ops.control import UNSUPPORTED_INPUT

__all__ = ["UNSUPPORTED_INPUT", "Generated", "blockers", "generate", "trace"]
