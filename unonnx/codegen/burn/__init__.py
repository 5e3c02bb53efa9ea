"""The Burn back end."""

from unonnx.codegen.burn import operators  # noqa: F401  (fills EMITTERS)
from unonnx.codegen.burn.crate import draft, finish, write_bundle
from unonnx.codegen.burn.writer import EMITTERS
from unonnx.codegen.burn.writer import BurnWriter as WRITER

__all__ = ["EMITTERS", "WRITER", "draft", "finish", "write_bundle"]
