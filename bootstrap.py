"""Installs unonnx into .venv beside this file, then starts the service or runs the tests.

It needs only Python itself. Arguments that it doesn't know go to `unonnx serve` or to pytest.
"""

import argparse
import hashlib
import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent
ENVIRONMENT = ROOT / ".venv"
PYTHON = ENVIRONMENT / "bin" / "python"
CPU_INDEX = "https://download.pytorch.org/whl/cpu"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("action", choices=["serve", "test", "install"])
    parser.add_argument("--cpu", action="store_true", help="install torch without CUDA")
    arguments, rest = parser.parse_known_args()
    if arguments.action == "install" and rest:
        parser.error(f"unrecognized arguments: {' '.join(rest)}")
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.exit(f"unonnx needs Python 3.11 or newer, but this is {sys.version.split()[0]}.")
    if os.name != "posix":
        sys.exit("On Windows, run unonnx under WSL.")

    install(cpu=arguments.cpu)
    if arguments.action == "serve":
        os.execv(PYTHON, [PYTHON, "-P", "-m", "unonnx", "serve", *rest])
    if arguments.action == "test":
        os.chdir(ROOT)
        # One more than the cores, since the service's tests spend much of their time waiting.
        workers = min((os.cpu_count() or 1) + 1, 4)
        os.execv(PYTHON, [PYTHON, "-m", "pytest", f"--numprocesses={workers}", *rest])


def install(cpu: bool) -> None:
    """Does nothing if pyproject.toml is as it was at the last install."""
    stamp = ENVIRONMENT / "installed.sha256"
    wanted = hashlib.sha256((ROOT / "pyproject.toml").read_bytes()).hexdigest()
    if PYTHON.exists() and stamp.exists() and stamp.read_text() == wanted:
        return
    if not (PYTHON.exists() and PYTHON.with_name("pip").exists()):
        run("create .venv", [sys.executable, "-m", "venv", str(ENVIRONMENT)])
    pip = [str(PYTHON), "-m", "pip", "install"]
    if cpu and sys.platform == "linux":  # Elsewhere PyPI's torch has no CUDA to begin with.
        run("install torch for the CPU", [*pip, "torch", "--index-url", CPU_INDEX])
    run("install unonnx", [*pip, "--editable", ".[dev]"])
    stamp.write_text(wanted)


def run(purpose: str, command: "list[str]") -> None:
    print(f"== {purpose}", flush=True)
    if subprocess.run(command, cwd=ROOT).returncode != 0:
        sys.exit(f"Could not {purpose}. The output above says why.")


if __name__ == "__main__":
    main()
