"""Turn an ONNX model into readable PyTorch or Burn source, with numeric proof."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from unonnx.api import convert, generate, update, validate
    from unonnx.errors import Blocker, ConversionError, UsageError
    from unonnx.remote.client import Client
    from unonnx.remote.errors import ServerError
    from unonnx.report import Report
    from unonnx.schemas import BundleFile, Conversion, Problem

__all__ = [
    "Blocker",
    "BundleFile",
    "Client",
    "Conversion",
    "ConversionError",
    "Problem",
    "Report",
    "ServerError",
    "UsageError",
    "convert",
    "generate",
    "update",
    "validate",
]

# Each name is imported on first use, so that no process pays for a part it doesn't need.
_MODULES = {
    "Blocker": "errors",
    "BundleFile": "schemas",
    "Client": "remote.client",
    "Conversion": "schemas",
    "ConversionError": "errors",
    "Problem": "schemas",
    "Report": "report",
    "ServerError": "remote.errors",
    "UsageError": "errors",
    "convert": "api",
    "generate": "api",
    "update": "api",
    "validate": "api",
}


def __getattr__(name: str) -> object:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
