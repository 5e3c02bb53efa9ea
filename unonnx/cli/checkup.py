"""What this machine can do. Libraries are imported late, since a missing one is a finding."""

import os
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator
from ctypes.util import find_library
from pathlib import Path
from typing import Literal

from pydantic import BaseModel
from rich.filesize import decimal

from unonnx import api
from unonnx.errors import ConversionError
from unonnx.options import Target
from unonnx.processes.failures import Crashed

_TRIAL = """
<ir_version: 9, opset_import: ["": 17]>
trial (float[n, 2] x) => (float[n, 2] y) <float[2, 2] w = {1, -2, 3, 4}> {
    h = MatMul(x, w)
    y = Relu(h)
}"""
_REINSTALL = "Install unonnx again with its dependencies. `pip check` lists what is missing."
_OTHER_TORCH = "Install a build of torch for this GPU, and for no newer CUDA than nvidia-smi shows."
_LOW_ON_ROOM = 5 * 10**9


class Finding(BaseModel):
    topic: str
    state: Literal["ok", "limited", "missing"]
    detail: str
    remedy: str | None = None


class Checkup(BaseModel):
    targets: list[Target]
    """Those that this machine can convert for and prove."""
    findings: list[Finding]


def check_up() -> Checkup:
    checks: dict[str, Callable[[], Iterator[Finding]]] = {
        "converting": _trial_conversion,
        "burn": _burn,
        "cuda": _cuda,
        "burn on a GPU": _burn_on_gpus,
        "sandbox": _sandbox,
        "cache": _cache,
        "disk": _disks,
    }
    findings: list[Finding] = []
    for topic, check in checks.items():
        try:
            findings += check()
        except (ImportError, ConversionError, Crashed) as error:
            findings.append(_missing(topic, str(error), _REINSTALL))
        except OSError as error:
            findings.append(_missing(topic, str(error)))
    usable = {finding.topic for finding in findings if finding.state != "missing"}
    needs: dict[Target, set[str]] = {"pytorch": {"pytorch"}, "burn": {"burn", "cache"}}
    targets = [target for target in needs if {"converting", *needs[target]} <= usable]
    return Checkup(targets=targets, findings=findings)


def _ok(topic: str, detail: str) -> Finding:
    return Finding(topic=topic, state="ok", detail=detail)


def _limited(topic: str, detail: str, remedy: str) -> Finding:
    return Finding(topic=topic, state="limited", detail=detail, remedy=remedy)


def _missing(topic: str, detail: str, remedy: str | None = None) -> Finding:
    return Finding(topic=topic, state="missing", detail=detail, remedy=remedy)


def _trial_conversion() -> Iterator[Finding]:
    import onnx

    with tempfile.TemporaryDirectory() as folder:
        onnx.save(onnx.parser.parse_model(_TRIAL), model := Path(folder, "trial.onnx"))
        report = api.convert(model, Path(folder, "bundle"), device="cpu")
    first, *details = report.reason.splitlines()
    cause = " ".join([first, *details[-1:]])
    if report.reference is None:
        yield _missing("converting", cause, _REINSTALL)
        return
    yield _ok(
        "converting",
        f"onnx {onnx.__version__} reads opsets up to {onnx.defs.onnx_opset_version()}. "
        f"The reference is onnxruntime {report.versions['onnxruntime']}.",
    )
    if report.verdict == "match":
        yield _ok("pytorch", f"A small model matched on torch {report.versions['torch']}.")
    else:
        yield _missing("pytorch", cause, "Install PyTorch: pip install torch safetensors")


def _burn() -> Iterator[Finding]:
    from unonnx.processes import cargo

    try:
        rust = f"Rust {cargo.rust_version()}"
    except cargo.ToolchainError as error:
        yield _missing("burn", f"Crates are written, but can't be proved. {error}")
        return
    if not shutil.which("cc"):
        remedy = "Install a C compiler, such as with: apt install gcc libc6-dev"
        yield _missing("burn", f"{rust} has no linker.", remedy)
    elif not shutil.which("rustfmt"):
        yield _limited("burn", f"{rust} has no rustfmt.", "rustup component add rustfmt")
    else:
        yield _ok("burn", f"{rust} is installed.")


def _cuda() -> Iterator[Finding]:
    from unonnx.config.settings import load_settings
    from unonnx.pipeline.gpu_check import check_gpus
    from unonnx.processes import gpus

    if not gpus.has_gpu_driver():
        remedy = "With an NVIDIA GPU, install its driver, and start a container with --gpus all."
        yield _missing("cuda", f"{gpus.NO_DRIVER} Bundles are proved on the CPU.", remedy)
        return
    settings = load_settings()
    found = check_gpus(None if settings.sandbox == "off" else settings.job_memory_bytes)
    for gpu in found.working:
        yield _ok("cuda", f"GPU {gpu.id} works: {gpu.name}, with {decimal(gpu.memory_bytes)}.")
    for fault in found.faults:
        yield _missing("cuda", fault, _OTHER_TORCH)


def _burn_on_gpus() -> Iterator[Finding]:
    """Only their parts are looked for, since each back end takes minutes to build."""
    toolkits = (os.environ.get("CUDA_PATH"), "/usr/local/cuda", "/opt/cuda", "/usr/lib/cuda")
    back_ends: dict[str, dict[str, object]] = {
        "burn on cuda": {
            "NVIDIA's driver": find_library("cuda"),
            "the CUDA toolkit": any(Path(top, "nvvm").is_dir() for top in toolkits if top),
            "g++": shutil.which("c++"),
        },
        "burn on wgpu": {
            "Vulkan's loader (libvulkan1) with a driver": (
                sys.platform == "darwin" or find_library("vulkan")
            )
        },
    }
    for topic, parts in back_ends.items():
        if lacking := [part for part, found in parts.items() if not found]:
            yield _missing(topic, "It falls back to the CPU.", f"Install {' and '.join(lacking)}.")
        else:
            yield _ok(topic, "Its libraries are installed. It is built and tried at first use.")


def _sandbox() -> Iterator[Finding]:
    from unonnx.config.settings import load_settings
    from unonnx.sandbox import missing_protections

    settings = load_settings()
    if settings.sandbox == "off":
        yield _limited("sandbox", "The service's jobs are not confined.", "Unset UNONNX_SANDBOX.")
    elif gaps := missing_protections(settings.data_dir):
        yield _limited("sandbox", " ".join(gaps), "Until then, serve only people whom you trust.")
    else:
        yield _ok("sandbox", "The service's jobs get every protection.")


def _cache() -> Iterator[Finding]:
    from unonnx.processes import cargo

    folder = cargo.cache_dir()
    if not (_nearest(folder).is_dir() and os.access(_nearest(folder), os.W_OK)):
        yield _missing("cache", f"{folder} can't be written.", "Set UNONNX_CACHE_DIR to another.")
    elif any(cargo.target_dir().glob("*/release/deps/libburn-*.rlib")):
        yield _ok("cache", f"{folder} holds a build of Burn.")
    else:
        remedy = "The first proof of a Burn bundle builds it, which takes minutes and crates.io."
        yield _limited("cache", f"{folder} holds no build of Burn yet.", remedy)


def _disks() -> Iterator[Finding]:
    from unonnx.config.settings import load_settings
    from unonnx.processes import cargo

    folders = {
        "TMPDIR": Path(tempfile.gettempdir()),
        "UNONNX_CACHE_DIR": cargo.cache_dir(),
        "UNONNX_DATA_DIR": load_settings().data_dir.absolute(),
    }
    for variable, folder in folders.items():
        free = shutil.disk_usage(_nearest(folder)).free
        detail = f"{variable}, {folder}, has {decimal(free)} free."
        if free < _LOW_ON_ROOM:
            yield _limited("disk", detail, f"For large models, free some or set {variable}.")
        else:
            yield _ok("disk", detail)


def _nearest(folder: Path) -> Path:
    return next(path for path in (folder, *folder.parents) if os.path.exists(path))
