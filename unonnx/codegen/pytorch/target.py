"""PyTorch as a target."""

import subprocess

from ruff import find_ruff_bin

from unonnx.codegen.bundle.weights import safetensors
from unonnx.codegen.emit.program import Program
from unonnx.codegen.emit.target import Formatted, Target
from unonnx.codegen.pytorch.dialect import DIALECT
from unonnx.codegen.pytorch.operators import EMITTERS
from unonnx.codegen.pytorch.precision import pin_float32
from unonnx.codegen.pytorch.printer import draft
from unonnx.codegen.pytorch.readme import torch_readme
from unonnx.codegen.pytorch.writer import TorchWriter


def _ruff_format(text: str) -> Formatted:
    command = [find_ruff_bin(), "format", "--isolated", "--no-cache", "--line-length=100", "-"]
    done = subprocess.run(command, input=text, capture_output=True, encoding="utf-8", check=True)
    return Formatted(done.stdout)


def _files(program: Program) -> dict[str, str]:
    return {"README.md": torch_readme(program)}


PYTORCH = Target(
    name="pytorch",
    dialect=DIALECT,
    emitters=EMITTERS,
    writer=TorchWriter,
    has_views=True,
    settle_dtypes=pin_float32,
    draft=draft,
    format=_ruff_format,
    files=_files,
    weights_file="weights.safetensors",
    encode_weights=safetensors,
)
