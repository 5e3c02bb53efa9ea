"""Forward time of generated PyTorch under `torch.compile(fullgraph=True)`, over onnxruntime's."""

import tempfile
from pathlib import Path
from statistics import geometric_mean, median

import unonnx
from benchmarks import contest
from benchmarks.environments import corpus_model
from benchmarks.measure import Table, Workspace, median_ratio
from benchmarks.torch_forward import MODELS, contender

_KINDS = {"Eager": "unonnx", "Compiled": "unonnx+compile", "Frozen": "unonnx+compile+freeze"}


def run(workspace: Workspace) -> list[Table]:
    table = Table(
        "torch.compile: forward time over onnxruntime's", ("Model", "onnxruntime", *_KINDS)
    )
    measured = []
    for name in workspace.chosen(*MODELS, "ocr_rec"):
        folder = corpus_model(workspace, name)
        with tempfile.TemporaryDirectory(dir=workspace.folder) as scratch:
            unonnx.generate(folder / "model.onnx", bundle := Path(scratch) / "bundle")
            commands = {kind: contender(kind, bundle, folder) for kind in _KINDS.values()}
            commands["onnxruntime"] = contender("onnxruntime", folder / "model.onnx", folder)
            seconds, faults = contest.hold(folder, commands, workspace.rounds)
        if faults:
            raise RuntimeError(f"{name} can't be timed: {faults}")
        ratios = [median_ratio(seconds[kind], seconds["onnxruntime"]) for kind in _KINDS.values()]
        milliseconds = f"{median(seconds['onnxruntime']) * 1e3:.0f} ms"
        table.rows.append([name, milliseconds, *(f"{ratio:.2f}" for ratio in ratios)])
        measured.append(ratios)
    if measured:
        means = (f"{geometric_mean(column):.2f}" for column in zip(*measured, strict=True))
        table.rows.append(["Geometric mean", "", *means])
    return [table]
