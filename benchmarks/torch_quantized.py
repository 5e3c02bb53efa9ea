"""What quantised PyTorch bundles save: time in 8 bits, and memory in 4."""

import sys
import tempfile
from pathlib import Path
from statistics import median

import unonnx
from benchmarks import contest
from benchmarks.environments import corpus_model
from benchmarks.measure import Table, Workspace, median_ratio, run_process
from benchmarks.torch_forward import contender

# Of the largest value of the float model's output, which rounding to 8 bits moves this far.
_INT8_TOLERANCE = 0.2
_IMPORT = "import torch, safetensors.torch"
_DECODE = f"{_IMPORT}, model; model.load().generate(torch.arange(100, 116)[None], 32)"
# A normal exit reads in more of torch's libraries, which would count towards the bare import.
_EXIT = "import os; os._exit(0)"


def run(workspace: Workspace) -> list[Table]:
    parts = {"minilm_int8": _time, "smollm2_int4": _memory}
    tables = []
    for name in workspace.chosen(*parts):
        with tempfile.TemporaryDirectory(dir=workspace.folder) as scratch:
            tables.append(parts[name](workspace, Path(scratch)))
    return tables


def _time(workspace: Workspace, scratch: Path) -> Table:
    commands = {}
    for name in ("minilm", "minilm_int8"):
        folder = corpus_model(workspace, name)
        unonnx.generate(folder / "model.onnx", scratch / name)
        commands[f"unonnx {name}"] = contender("unonnx", scratch / name, folder)
        commands[f"onnxruntime {name}"] = contender("onnxruntime", folder / "model.onnx", folder)
    floats = corpus_model(workspace, "minilm")
    seconds, faults = contest.hold(floats, commands, workspace.rounds, _INT8_TOLERANCE)
    if faults:
        raise RuntimeError(f"minilm can't be timed: {faults}")
    table = Table("Forward time of minilm in int8", ("Runtime", "Float", "int8", "Ratio"))
    for kind in ("unonnx", "onnxruntime"):
        wide, narrow = seconds[f"{kind} minilm"], seconds[f"{kind} minilm_int8"]
        times = (f"{median(samples) * 1e3:.1f} ms" for samples in (wide, narrow))
        table.rows.append([kind, *times, f"{median_ratio(narrow, wide):.2f}"])
    return table


def _memory(workspace: Workspace, scratch: Path) -> Table:
    bundle = scratch / "bundle"
    unonnx.generate(corpus_model(workspace, "smollm2_int4") / "model.onnx", bundle)
    bare, decoding = (
        run_process([sys.executable, "-c", f"{program}; {_EXIT}"], bundle).peak_bytes
        for program in (_IMPORT, _DECODE)
    )
    weights, added = (bundle / "weights.safetensors").stat().st_size, decoding - bare
    row = ["smollm2_int4", f"{weights / 1e6:.0f}", f"{added / 1e6:.0f}", f"{added / weights:.2f}"]
    header = ("Model", "Weights", "Peak above the import", "Ratio")
    return Table("Memory in MB to load a 4-bit bundle and decode 32 tokens", header, [row])
