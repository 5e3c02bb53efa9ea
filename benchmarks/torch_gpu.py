"""Forward time on a GPU of generated PyTorch, and of the model that was exported."""

import sys
import tempfile
from pathlib import Path
from statistics import geometric_mean, median

import unonnx
from benchmarks import contest
from benchmarks.environments import corpus_model, python_with
from benchmarks.measure import Table, Workspace, median_ratio
from benchmarks.torch_forward import MODELS, contender
from unonnx.pipeline.gpu_check import check_gpus

# Each way's suffix for a contender, and its tolerance as a share of the largest output.
_WAYS = {"Eager": ("", 1e-3), "bfloat16": ("+bfloat16", 0.1), "Compiled": ("+compile", 1e-3)}


def run(workspace: Workspace) -> list[Table]:
    found = check_gpus(sandbox_memory=None)
    if not found.working:
        print("torch_gpu is left out.", *found.faults, file=sys.stderr)
        return []
    return [_table(workspace, "cuda", found.working[0].name)]


def _table(workspace: Workspace, device: str, device_name: str) -> Table:
    columns = (f"{way}: {column}" for way in _WAYS for column in ("original", "unonnx", "ratio"))
    table = Table(f"PyTorch forward time on {device_name}", ("Model", *columns))
    ratios: dict[str, list[float]] = {way: [] for way in _WAYS}
    for name in workspace.chosen(*MODELS):
        folder, row = corpus_model(workspace, name), [name]
        with tempfile.TemporaryDirectory(dir=workspace.folder) as scratch:
            unonnx.generate(folder / "model.onnx", bundle := Path(scratch, "bundle"))
            for way, (suffix, tolerance) in _WAYS.items():
                python = python_with(workspace, "corpus")
                commands = {
                    "original": contender(f"original{suffix}", name, folder, device, python),
                    "unonnx": contender(f"unonnx{suffix}", bundle, folder, device),
                }
                seconds, faults = contest.hold(folder, commands, workspace.rounds, tolerance)
                row += [faults.get(k) or f"{median(seconds[k]) * 1e3:.2f} ms" for k in commands]
                if not faults:
                    ratios[way].append(median_ratio(seconds["unonnx"], seconds["original"]))
                row.append("" if faults else f"{ratios[way][-1]:.2f}")
        table.rows.append(row)
    means = (f"{geometric_mean(each):.2f}" if each else "" for each in ratios.values())
    table.rows.append(["Geometric mean", *(cell for mean in means for cell in ("", "", mean))])
    return table
