"""What every benchmark shares: interleaved timing, and tables of results."""

import os
import platform
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple, TypeVar

Sample = TypeVar("Sample")
UNONNX = Path(sys.executable).with_name("unonnx")


@dataclass(frozen=True)
class Workspace:
    """A folder that keeps the corpus, the peers and their builds from one run to the next."""

    folder: Path
    rounds: int
    only_models: Sequence[str] = ()

    def chosen(self, *models: str) -> list[str]:
        return [name for name in models if name in (self.only_models or models)]

    def scratch(self, name: str) -> Path:
        (self.folder / name).mkdir(parents=True, exist_ok=True)
        return self.folder / name


@dataclass
class Table:
    title: str
    header: Sequence[str]
    rows: list[Sequence[str]] = field(default_factory=list)

    def __str__(self) -> str:
        lines = (self.header, ["---"] * len(self.header), *self.rows)
        return f"### {self.title}\n\n" + "".join(f"| {' | '.join(line)} |\n" for line in lines)


def machine() -> str:
    found = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    processor = found[1] if found else platform.machine()
    libraries = ", ".join(f"{name} {version(name)}" for name in ("torch", "onnxruntime"))
    cores = len(os.sched_getaffinity(0))
    return f"{processor}, {cores} cores. Python {platform.python_version()}, {libraries}."


def interleaved(
    contenders: Mapping[str, Callable[[], Sample]], rounds: int
) -> dict[str, list[Sample]]:
    """Each round starts with another contender, so that drift and order favour none."""
    names = list(contenders)
    samples: dict[str, list[Sample]] = {name: [] for name in names}
    for at in range(rounds):
        for name in names[at % len(names) :] + names[: at % len(names)]:
            samples[name].append(contenders[name]())
    return samples


def median_ratio(ours: Sequence[float], baseline: Sequence[float]) -> float:
    return statistics.median(a / b for a, b in zip(ours, baseline, strict=True))


def timed(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


class Usage(NamedTuple):
    seconds: float
    # Of the largest process in the tree.
    peak_bytes: int


def run_process(command: Sequence[str | Path], cwd: Path | None = None) -> Usage:
    with tempfile.NamedTemporaryFile("r") as report:
        subprocess.run(
            [sys.executable, "-IS", Path(__file__).with_name("launcher.py"), report.name, *command],
            cwd=cwd,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            errors="replace",
            check=True,
        )
        seconds, peak = report.read().split()
    return Usage(float(seconds), int(peak))
