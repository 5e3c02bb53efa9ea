"""ONNX in, source and weights out. Nothing here imports torch or runs the model."""

from unonnx.codegen.compiler import Generated, blockers, generate, trace
from unonnx.codegen.emit.listing import SourceLine

__all__ = ["Generated", "SourceLine", "blockers", "generate", "trace"]
