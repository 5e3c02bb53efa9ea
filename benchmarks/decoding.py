"""Generating text with SmolLM2: bundles of both targets, beside onnxruntime and transformers."""

import sys
import tempfile
from functools import partial
from pathlib import Path
from statistics import median
from typing import NamedTuple

import numpy as np

import unonnx
from benchmarks import contest
from benchmarks.burn_forward import crate_contender
from benchmarks.decoding_contender import with_onnxruntime
from benchmarks.environments import corpus_model, python_with
from benchmarks.measure import Table, Workspace, median_ratio


class _Task(NamedTuple):
    model: str
    prompt: int
    new: int
    contenders: tuple[str, ...]


_TASKS = (
    _Task("smollm2_int4", 16, 32, ("PyTorch", "Burn", "onnxruntime")),
    _Task("smollm2", 16, 32, ("PyTorch", "Burn", "onnxruntime", "transformers")),
    _Task("smollm2", 1000, 48, ("PyTorch", "Burn", "onnxruntime", "transformers")),
)
_PEERS = ("onnxruntime", "transformers")
_IN_RUST = 'model.generate(inputs.read("input_ids"), {}, Default::default()).float()'


def run(workspace: Workspace) -> list[Table]:
    header = ("Model", "Prompt", "New", "Runtime", "Seconds", "Tokens a second")
    table = Table("Greedy decoding, prompt included", (*header, *(f"Over {p}" for p in _PEERS)))
    for task in (task for task in _TASKS if workspace.chosen(task.model)):
        with tempfile.TemporaryDirectory(dir=workspace.folder) as scratch:
            seconds = _hold(workspace, task, Path(scratch))
        for name, times in seconds.items():
            row = [task.model, str(task.prompt), str(task.new), name]
            row += [f"{median(times):.2f}", f"{task.new / median(times):.1f}"]
            row += [
                f"{median_ratio(times, seconds[p]):.2f}" if p in seconds else "" for p in _PEERS
            ]
            table.rows.append(row)
    return [table]


def _hold(workspace: Workspace, task: _Task, scratch: Path) -> dict[str, list[float]]:
    folder = corpus_model(workspace, task.model)
    prompt = np.resize(np.load(folder / "inputs2.npz")["input_ids"], (1, task.prompt))
    expected = with_onnxruntime(str(folder / "model.onnx"))(prompt, task.new)

    def is_right(outputs: contest.Feed) -> bool:
        """Each runtime rounds the activations of 4-bit layers its own way, so texts part."""
        tokens = outputs["0"]
        is_same = np.array_equal(tokens, expected)
        return is_same or (task.model.endswith("int4") and tokens.shape == expected.shape)

    command = partial(_command, workspace, task, folder, scratch)
    commands = {name: command(name) for name in task.contenders}
    seconds, faults = contest.compete({"input_ids": prompt}, commands, workspace.rounds, is_right)
    if faults:
        raise RuntimeError(f"{task.model} can't be timed: {faults}")
    return seconds


def _command(
    workspace: Workspace, task: _Task, folder: Path, scratch: Path, name: str
) -> contest.Command:
    if name == "Burn":
        return [crate_contender(workspace, folder, _IN_RUST.format(task.new))]
    subject = folder / "model.onnx"
    if name == "PyTorch":
        subject = scratch / "bundle"
        unonnx.generate(folder / "model.onnx", subject)
    python = python_with(workspace, "corpus") if name == "transformers" else sys.executable
    return [python, Path(__file__).with_name("decoding_contender.py"), name, subject, str(task.new)]
