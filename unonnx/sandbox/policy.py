"""What one job may use, as its worker describes it."""

import json
import os
import site
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path

from unonnx.sandbox import landlock, paths, seccomp

# A list of what may pass, because a secret can have any name.
_INHERITED = (
    "PATH",
    "LANG",
    "LC_ALL",
    "LC_CTYPE",
    "TZ",
    "LD_LIBRARY_PATH",
    "PYTHONHOME",
    "PYTHONPATH",
    "OMP_NUM_THREADS",
    "MKL_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "RAYON_NUM_THREADS",
    "CUDA_VISIBLE_DEVICES",
    "CUDA_DEVICE_ORDER",
    "PYTORCH_ALLOC_CONF",
    "PYTORCH_CUDA_ALLOC_CONF",
    *paths.DRIVER_VARIABLES,
    "RUSTUP_TOOLCHAIN",
    # Without these, Cargo would find the shared build stale.
    "CARGO_PROFILE_RELEASE_OPT_LEVEL",
    "AR",
    "CC",
    "CFLAGS",
    "CXX",
    "CXXFLAGS",
    "CUDARC_CUDA_VERSION",
    "CUDNN_LIB",
    *paths.TOOLKIT_VARIABLES,
)

_current: ContextVar["Sandbox | None"] = ContextVar("sandbox", default=None)


@dataclass(frozen=True)
class Sandbox:
    folder: Path
    """The only place where the job can write."""
    memory_bytes: int
    readable: Sequence[Path] = ()
    gpu: bool = False

    @property
    def cache_dir(self) -> Path:
        """What the job knows as UNONNX_CACHE_DIR."""
        return self.folder / "cache"

    @contextmanager
    def applied(self) -> Iterator[None]:
        """Confine each child that this thread starts through the pipeline."""
        token = _current.set(self)
        try:
            yield
        finally:
            _current.reset(token)

    def rules(self) -> dict[str, object]:
        """The arguments of `launch.confine`."""
        return {
            "folder": str(self.folder),
            "readable": list(map(str, self.readable)),
            "memory_bytes": self.memory_bytes,
            "gpu": self.gpu,
        }

    def wrap(self, command: Sequence[str]) -> list[str]:
        rules = json.dumps(self.rules())
        return [sys.executable, "-P", "-m", "unonnx.sandbox.launch", rules, *command]


def harmless_variables() -> dict[str, str]:
    return {
        **{name: os.environ[name] for name in _INHERITED if name in os.environ},
        **paths.rust_homes(),
        # Where `pip install --user` put the packages, which Python would look for in HOME.
        "PYTHONUSERBASE": site.getuserbase(),
        "CARGO_NET_OFFLINE": "true",
    }


def current_sandbox() -> Sandbox | None:
    return _current.get()


def missing_protections(data_dir: Path | None = None) -> list[str]:
    """What a job can do on this system, although it shouldn't."""
    version = landlock.version()
    needs = {
        "Jobs can read and write all of the service's files: Landlock (Linux 5.19) is missing.": (
            version >= landlock.FILES_SINCE
        ),
        "Jobs can send signals to the service: Landlock's scopes (Linux 6.12) are missing.": (
            version >= landlock.SIGNALS_SINCE
        ),
        "Jobs can use the network: seccomp (Linux on x86-64 or ARM64) is missing.": (
            seccomp.available()
        ),
        "Jobs have no memory limit: that needs Linux.": sys.platform == "linux",
        "Jobs can read the data folder: it lies among installed software or on PYTHONPATH.": (
            data_dir is None or not data_dir.exists() or not paths.is_readable(data_dir)
        ),
    }
    return [gap for gap, met in needs.items() if not met]
