"""Forward passes, timed in turns. Each contender is a process that stays loaded.

It is given an inputs file and an outputs file, both safetensors, with the outputs named by their
position. It writes the outputs and prints `ready`. For each line on its stdin it then runs passes
for a moment, and prints the seconds that the median pass took.
"""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import load_file, save_file

from benchmarks.measure import interleaved

Feed = dict[str, NDArray[Any]]
Command = Sequence[str | Path]

# Of the output's largest value. It tells a wrong result from rounding, and favours nobody.
_TOLERANCE = 1e-3
# Idle threads spin for a while after a pass, which would slow the next contender.
_SETTLING_SECONDS = 0.1
_TURNS_PER_ROUND = 3
# glibc returns freed memory by thresholds that follow a process's history. The page faults that
# come of it would make the same code slower in one process than in the next.
_KEEP_FREED_MEMORY = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(2**34)}


def write_inputs(model_folder: Path, scratch: Path) -> Path:
    save_file(dict(np.load(model_folder / "inputs.npz")), scratch / "inputs")
    return scratch / "inputs"


def hold(
    folder: Path, commands: Mapping[str, Command], rounds: int, tolerance: float = _TOLERANCE
) -> tuple[dict[str, list[float]], dict[str, str]]:
    """The seconds of each contender that is right, and what is the matter with each other one."""
    import onnxruntime

    session = onnxruntime.InferenceSession(folder / "model.onnx")
    expected = session.run(None, dict(np.load(folder / "inputs.npz")))
    del session
    is_right = partial(_agrees, expected=expected, tolerance=tolerance)
    feed = dict(np.load(folder / "inputs.npz"))
    return compete(feed, commands, rounds * _TURNS_PER_ROUND, is_right)


def compete(
    feed: Feed, commands: Mapping[str, Command], turn_count: int, is_right: Callable[[Feed], bool]
) -> tuple[dict[str, list[float]], dict[str, str]]:
    """As `hold`, for any inputs and any measure of what is right."""
    with ExitStack() as resources:
        scratch = Path(resources.enter_context(tempfile.TemporaryDirectory()))
        save_file(feed, inputs := scratch / "inputs")
        turns, faults = {}, {}
        for name, command in commands.items():
            log, outputs = scratch / f"{name}.log", scratch / name
            process = subprocess.Popen(
                [*command, inputs, outputs],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=resources.enter_context(log.open("wb")),
                text=True,
                env=os.environ | _KEEP_FREED_MEMORY,
            )
            resources.enter_context(process)
            if "ready\n" not in (process.stdout or ()):
                faults[name] = "fails"
                print(f"{name} fails: {log.read_text()[-300:]}", file=sys.stderr)
            elif not is_right(load_file(outputs)):
                faults[name] = "wrong"
            else:
                turns[name] = partial(_turn, process)
        return interleaved(turns, turn_count), faults


def _turn(process: subprocess.Popen[str]) -> float:
    assert process.stdin and process.stdout
    time.sleep(_SETTLING_SECONDS)
    print(file=process.stdin, flush=True)
    return float(process.stdout.readline())


def _agrees(outputs: Feed, expected: Sequence[NDArray[Any]], tolerance: float) -> bool:
    return len(outputs) == len(expected) and all(
        outputs[str(at)].shape == value.shape
        and np.allclose(outputs[str(at)], value, rtol=0, atol=tolerance * np.abs(value).max())
        for at, value in enumerate(expected)
    )
