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
_ON_CPU = ("unonnx", "onnx2pytorch", "pnnx", "onnxruntime")
_ON_GPU = ("unonnx", "unonnx+compile", "original+compile")


def run(workspace: Workspace) -> list[Table]:
    tables = [_table(workspace, "cpu", _ON_CPU)]
    # In another process, so that this one holds no GPU memory.
    asked = subprocess.run([sys.executable, "-c", "import torch; exit(torch.cuda.is_available())"])
    return [*tables, _table(workspace, "cuda", _ON_GPU)] if asked.returncode else tables


def _table(workspace: Workspace, device: str, kinds: tuple[str, ...]) -> Table:
    title = f"PyTorch forward time over the original model's, on {device}"
    yardstick = ["unonnx over onnxruntime"] if "onnxruntime" in kinds else []
    table = Table(title, ("Model", "Original", *kinds, *yardstick))
    ours = []
    for name in workspace.chosen(*MODELS):
        folder = corpus_model(workspace, name)
        with tempfile.TemporaryDirectory(dir=workspace.folder) as scratch:
            commands = _commands(workspace, folder, Path(scratch), device, ("original", *kinds))
            seconds, faults = contest.hold(folder, commands, workspace.rounds)
        if faults.keys() & {"original", "unonnx"}:
            raise RuntimeError(f"{name} can't be timed: {faults}")
        ratios = {kind: median_ratio(times, seconds["original"]) for kind, times in seconds.items()}
        row = [name, f"{median(seconds['original']) * 1e3:.0f} ms"]
        row += [faults.get(kind) or f"{ratios[kind]:.2f}" for kind in kinds]
        row += [f"{median_ratio(seconds['unonnx'], seconds['onnxruntime']):.2f}" for _ in yardstick]
        table.rows.append(row)
        ours.append(ratios["unonnx"])
    if ours:
        mean = ["Geometric mean", "", f"{geometric_mean(ours):.2f}"]
        table.rows.append(mean + [""] * (len(table.header) - len(mean)))
    return table


def _commands(
    workspace: Workspace, folder: Path, scratch: Path, device: str, kinds: tuple[str, ...]
) -> Mapping[str, contest.Command]:
    model, inputs = folder / "model.onnx", dict(np.load(folder / "inputs.npz"))
    unonnx.generate(model, scratch / "bundle")
    if "pnnx" in kinds:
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
    commands = {}
    for kind in kinds:
        python, subject = subjects[kind.partition("+")[0]]
        commands[kind] = contender(kind, subject, folder, device, python)
    return commands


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
