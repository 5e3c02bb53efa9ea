"""Time and memory of `convert --no-validate`, beside peers and a script that only copies."""

import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np

from benchmarks import graphs
from benchmarks.environments import copy_of_model, corpus_model, pnnx_command, python_with
from benchmarks.measure import (
    UNONNX,
    Table,
    Usage,
    Workspace,
    interleaved,
    median_ratio,
    run_process,
)
from unonnx.updating.checkpoints import read_checkpoint

_ONNX2PYTORCH = """
import sys, onnx, onnx2pytorch, torch
torch.save(onnx2pytorch.ConvertModel(onnx.load(sys.argv[1])).state_dict(), sys.argv[2])
"""
_CONVERTERS = ("pytorch", "burn", "pnnx", "onnx2pytorch")


def run(workspace: Workspace) -> list[Table]:
    times = Table("Conversion time over a plain copy", ("Model", "Plain copy", *_CONVERTERS))
    memory = Table("Peak memory of a conversion, in MB", ("Model", "Weights", *_CONVERTERS))
    for name in workspace.chosen("minilm", "resnet50", "vit"):
        with tempfile.TemporaryDirectory(dir=workspace.folder) as scratch:
            folder = corpus_model(workspace, name)
            samples = interleaved(_contenders(workspace, folder, Path(scratch)), workspace.rounds)
        seconds = {who: [usage.seconds for usage in usages] for who, usages in samples.items()}
        ratios = {who: f"{median_ratio(seconds[who], seconds['copy']):.2f}" for who in samples}
        peaks = {who: _peak(usages) for who, usages in samples.items()}
        copying = f"{median(seconds['copy']):.2f} s"
        weights = sum(file.stat().st_size for file in folder.glob("model.onnx*"))
        times.rows.append([name, copying, *(ratios.get(who, "fails") for who in _CONVERTERS)])
        memory.rows.append(
            [name, f"{weights / 1e6:.0f}", *(peaks.get(who, "fails") for who in _CONVERTERS)]
        )
    if workspace.chosen("heavy"):
        memory.rows += _heavy(workspace)
    return [times, memory]


def convert(model: Path, target: str) -> Usage:
    with tempfile.TemporaryDirectory(dir=model.parent) as out:
        flags = [f"--target={target}", f"--out={out}/bundle", "--no-validate"]
        return run_process([UNONNX, "convert", model, *flags])


def prove(model: Path, *flags: str | Path) -> None:
    """Raises unless the verdict is `match`, so that a wrong conversion is never timed."""
    with tempfile.TemporaryDirectory(dir=model.parent) as out:
        run_process([UNONNX, "convert", model, f"--out={out}/bundle", *flags])


def _contenders(
    workspace: Workspace, folder: Path, scratch: Path
) -> dict[str, Callable[[], Usage]]:
    model = copy_of_model(folder, scratch)
    for target in ("pytorch", "burn"):
        prove(model, f"--target={target}", "--inputs", folder / "inputs.npz")
    script, out = Path(__file__).with_name("plain_copy.py"), scratch / "weights"
    contenders: dict[str, Callable[[], Usage]] = {
        "copy": partial(run_process, [sys.executable, script, model, out]),
        "pytorch": partial(convert, model, "pytorch"),
        "burn": partial(convert, model, "burn"),
    }
    peers: dict[str, list[str | Path]] = {
        "pnnx": pnnx_command(workspace, model, dict(np.load(folder / "inputs.npz"))),
        "onnx2pytorch": [python_with(workspace, "onnx2pytorch"), "-c", _ONNX2PYTORCH, model, out],
    }
    for name, command in peers.items():
        try:
            run_process(command, scratch)
        except subprocess.CalledProcessError as error:
            print(f"{name} fails on {folder.name}: {error.output[-300:]}", file=sys.stderr)
        else:
            contenders[name] = partial(run_process, command, scratch)
    return contenders


def _heavy(workspace: Workspace) -> list[list[str]]:
    with tempfile.TemporaryDirectory(dir=workspace.folder) as scratch:
        model = graphs.heavy(Path(scratch))
        prove(model)
        weights = model.with_name("weights.bin").stat().st_size
        peaks = [_peak([convert(model, target)]) for target in ("pytorch", "burn")]
        updating = _peak([update(model)])
    size, absent = f"{weights / 1e6:.0f}", "not run"
    return [
        ["heavy", size, *peaks, absent, absent],
        ["heavy, `update`", size, updating, *[absent] * 3],
    ]


def update(model: Path) -> Usage:
    """With every weight changed."""
    with tempfile.TemporaryDirectory(dir=model.parent) as out:
        run_process([UNONNX, "convert", model, f"--out={out}/bundle", "--no-validate"])
        for entry in read_checkpoint(Path(out, "bundle", "weights.safetensors")).values():
            np.memmap(entry.file, entry.dtype, "r+", entry.offset, entry.shape)[...] *= 2
        flags = [f"--bundle={out}/bundle", f"--out={out}/tuned.onnx", "--no-validate"]
        return run_process([UNONNX, "update", model, *flags])


def _peak(usages: list[Usage]) -> str:
    return f"{max(usage.peak_bytes for usage in usages) / 1e6:.0f}"
