"""The PyTorch back end."""

from unonnx.codegen.pytorch import operators  # noqa: F401  (fills EMITTERS)
from unonnx.codegen.pytorch.printer import draft, finish, write_bundle
from unonnx.codegen.pytorch.writer import EMITTERS
from unonnx.codegen.pytorch.writer import TorchWriter as WRITER

__all__ = ["EMITTERS", "WRITER", "draft", "finish", "write_bundle"]
