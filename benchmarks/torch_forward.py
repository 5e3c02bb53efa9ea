"""Forward time of generated PyTorch, over that of the model that was exported."""

import json
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from statistics import geometric_mean, median

import numpy as np

import unonnx
from benchmarks import contest
from benchmarks.environments import copy_of_model, corpus_model, pnnx_command, python_with
from benchmarks.measure import Table, Workspace, median_ratio, run_process

# Those of the corpus whose original is a PyTorch model.
MODELS = (
    *("minilm", "distilbert_sst2", "distilgpt2", "resnet18", "resnet50", "vit", "detr"),
    "whisper_tiny_encoder",
)
_KINDS = ("unonnx", "onnx2pytorch", "pnnx", "onnxruntime")


def run(workspace: Workspace) -> list[Table]:
    title = "PyTorch forward time over the original model's, on cpu"
    table = Table(title, ("Model", "Original", *_KINDS, "unonnx over onnxruntime"))
    ours = []
    for name in workspace.chosen(*MODELS):
        folder = corpus_model(workspace, name)
        with tempfile.TemporaryDirectory(dir=workspace.folder) as scratch:
            commands = _commands(workspace, folder, Path(scratch))
            seconds, faults = contest.hold(folder, commands, workspace.rounds)
        if faults.keys() & {"original", "unonnx"}:
            raise RuntimeError(f"{name} can't be timed: {faults}")
        ratios = {kind: median_ratio(times, seconds["original"]) for kind, times in seconds.items()}
        row = [name, f"{median(seconds['original']) * 1e3:.0f} ms"]
        row += [faults.get(kind) or f"{ratios[kind]:.2f}" for kind in _KINDS]
        row += [f"{median_ratio(seconds['unonnx'], seconds['onnxruntime']):.2f}"]
        table.rows.append(row)
        ours.append(ratios["unonnx"])
    if ours:
        mean = ["Geometric mean", "", f"{geometric_mean(ours):.2f}"]
        table.rows.append(mean + [""] * (len(table.header) - len(mean)))
    return [table]


def _commands(workspace: Workspace, folder: Path, scratch: Path) -> Mapping[str, contest.Command]:
    model, inputs = folder / "model.onnx", dict(np.load(folder / "inputs.npz"))
    unonnx.generate(model, scratch / "bundle")
    copy = copy_of_model(folder, scratch / "pnnx")
    # Its failure shows when its model is loaded.
    with suppress(subprocess.CalledProcessError):
        run_process(pnnx_command(workspace, copy, inputs), copy.parent)
    subjects: dict[str, tuple[str | Path, str | Path]] = {
        "unonnx": (sys.executable, scratch / "bundle"),
        "original": (python_with(workspace, "corpus"), folder.name),
        "onnx2pytorch": (python_with(workspace, "onnx2pytorch"), model),
        "pnnx": (python_with(workspace, "pnnx"), scratch / "pnnx"),
        "onnxruntime": (sys.executable, model),
    }
    return {
        kind: contender(kind, subject, folder, python=python)
        for kind, (python, subject) in subjects.items()
    }


def contender(
    kind: str,
    subject: str | Path,
    folder: Path,
    device: str = "cpu",
    python: str | Path = sys.executable,
) -> contest.Command:
    """For the corpus model in `folder`."""
    names = json.dumps(list(np.load(folder / "inputs.npz")))
    return [python, Path(__file__).with_name("torch_contender.py"), kind, subject, device, names]
