"""Measure unonnx beside its peers: `python -m benchmarks [PART...]`. See docs/benchmarks.md."""

import argparse
import compileall
import os
from importlib import import_module
from pathlib import Path

import unonnx
from benchmarks.measure import Workspace, machine
from unonnx.processes.cargo import cache_dir

PARTS = (
    "conversion",
    "scaling",
    "torch_forward",
    "torch_compiled",
    "torch_quantized",
    "torch_gpu",
    "burn_forward",
    "decoding",
    "forests",
    "service",
    "load",
)


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks")
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(PARTS)}")
    parser.add_argument("--workspace", type=Path, default=cache_dir() / "benchmarks")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--model", action="append", default=[], help="only this corpus model")
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(PARTS):
        parser.error(f"no part is called {', '.join(unknown)}; choose from {', '.join(PARTS)}")
    if arguments.rounds < 1:
        parser.error("--rounds must be at least 1")
    try:
        arguments.workspace.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        parser.error(f"can't make the workspace {arguments.workspace}: {error.strerror}")
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    # As pip does for the peers. With PYTHONDONTWRITEBYTECODE, each process would compile it anew.
    compileall.compile_dir(Path(unonnx.__file__).parent, quiet=1)
    workspace = Workspace(arguments.workspace.absolute(), arguments.rounds, arguments.model)
    print(machine(), end="\n\n", flush=True)
    for part in arguments.parts or PARTS:
        for table in import_module(f"benchmarks.{part}").run(workspace):
            print(table, flush=True)


if __name__ == "__main__":
    main()
