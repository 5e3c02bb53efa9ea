"""The corpus, and a Python environment for each peer."""

import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

from benchmarks.contest import Feed
from benchmarks.measure import Workspace

_PACKAGES = {
    "corpus": ["transformers", "scikit-image", "timm", "torchvision", "onnxruntime-genai"],
    "onnx2pytorch": ["onnx2pytorch==0.6.0"],
    "pnnx": ["pnnx==20261020", "torchvision", "torchaudio"],
}


def python_with(workspace: Workspace, name: str) -> Path:
    """Each environment sees this one's packages too, so that all contenders run one torch."""
    folder = workspace.scratch("environments") / name
    python, done = folder / "bin" / "python", folder / "installed"
    if not done.exists():
        venv.create(folder, symlinks=True)
        packages = Path(sysconfig.get_path("purelib", "venv", {"base": str(folder)}))
        (packages / "shared.pth").write_text(sysconfig.get_path("purelib"), encoding="utf-8")
        subprocess.run([python, "-m", "pip", "install", "--quiet", *_PACKAGES[name]], check=True)
        done.touch()
    return python


def corpus_model(workspace: Workspace, name: str) -> Path:
    """The folder with model.onnx, inputs.npz and inputs2.npz."""
    folder = workspace.scratch("corpus") / name
    if not (folder / "inputs2.npz").exists():
        script = Path(__file__).with_name("build_corpus.py")
        command: list[str | Path] = [python_with(workspace, "corpus"), script, folder.parent, name]
        subprocess.run(command, check=True, stdout=sys.stderr)
    return folder


def copy_of_model(folder: Path, destination: Path) -> Path:
    """For peers that write beside their input."""
    shutil.copytree(folder, destination, dirs_exist_ok=True)
    return destination / "model.onnx"


def pnnx_command(workspace: Workspace, model: Path, inputs: Feed) -> list[str | Path]:
    """To run in the model's folder. The program itself, whose wrapper would import torch first."""
    environment = python_with(workspace, "pnnx").parents[1]
    types = {"float32": "f32", "int64": "i64"}
    shapes = ",".join(f"{list(a.shape)}{types[a.dtype.name]}" for a in inputs.values())
    program = next(environment.glob("lib/*/site-packages/pnnx/pnnx"))
    return [program, model.name, f"inputshape={shapes.replace(' ', '')}"]
