"""What ten times the nodes costs."""

import tempfile
from functools import partial
from pathlib import Path
from statistics import median

from benchmarks import graphs
from benchmarks.conversion import convert, prove
from benchmarks.measure import Table, Workspace, interleaved, median_ratio

_SIZES = (600, 6_000, 60_000)


def run(workspace: Workspace) -> list[Table]:
    header = ("Graph", "Target", "6,000 nodes", "60,000 nodes", "Time ratio", "Memory ratio")
    table = Table("Ten times the nodes", header)
    for shape in workspace.chosen(*graphs.SHAPES):
        with tempfile.TemporaryDirectory(dir=workspace.folder) as scratch:
            tiny, small, large = (
                graphs.sized(shape, n, Path(scratch, f"{n}.onnx")) for n in _SIZES
            )
            for target in ("pytorch", "burn"):
                # rustc would take too long over the larger ones.
                prove(tiny, f"--target={target}")
                contenders = {path.stem: partial(convert, path, target) for path in (small, large)}
                few, many = interleaved(contenders, min(workspace.rounds, 3)).values()
                (time, peak), (long_time, high_peak) = (
                    zip(*few, strict=True),
                    zip(*many, strict=True),
                )
                table.rows.append(
                    [
                        shape,
                        target,
                        f"{median(time):.1f} s, {median(peak) / 1e6:.0f} MB",
                        f"{median(long_time):.1f} s, {median(high_peak) / 1e6:.0f} MB",
                        f"{median_ratio(long_time, time):.1f}",
                        f"{median_ratio(high_peak, peak):.1f}",
                    ]
                )
    return [table]
