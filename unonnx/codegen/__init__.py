"""ONNX in, source and weights out. Nothing here imports torch or runs the model."""

from unonnx.codegen.compiler import Generated, blockers, generate, trace

__all__ = ["Generated", "blockers", "generate", "trace"]
