"""What a job may read besides its own folder: programs and libraries, but nobody's data."""

import os
import shutil
import sys
from pathlib import Path

from unonnx.sandbox import landlock

_PACKAGE = Path(__file__).parents[1]
# Not a whole prefix, since /usr/src or /usr/local/var may well hold the service's data.
_IN_A_PREFIX = ("bin", "sbin", "lib", "lib64", "libexec", "pyvenv.cfg")
_SYSTEM = (
    "/etc/ld.so.cache",
    "/etc/localtime",
    "/etc/nsswitch.conf",
    "/etc/passwd",
    "/etc/ssl/openssl.cnf",
    "/usr/share/zoneinfo",
    "/nix/store",
    "/dev/random",
    "/dev/urandom",
    # Landlock keeps the environment, memory and open files of other processes shut.
    "/proc",
    "/sys",
)
_GPU_DEVICES = ("nvidia*", "dxg", "kfd", "dri/renderD*", "zero")
# The lists of Vulkan's drivers, and of the EGL ones that NVIDIA's loads.
_DRIVER_LISTS = ("vulkan", "glvnd", "egl", "nvidia")
# Where Burn looks for the toolkit that it compiles its kernels with.
_TOOLKITS = ("/usr/local/cuda", "/opt/cuda")
_IN_A_TOOLKIT = ("bin", "include", "lib", "lib64", "nvvm", "targets")
TOOLKIT_VARIABLES = ("CUDA_HOME", "CUDA_PATH", "CUDA_ROOT", "CUDA_TOOLKIT_ROOT_DIR")
DRIVER_VARIABLES = ("VK_DRIVER_FILES", "VK_ICD_FILENAMES")
# Cargo's credentials lie beside these.
_IN_CARGO_HOME = ("bin", "registry", "git", "config", "config.toml", ".package-cache")
_HOMES = {"CARGO_HOME": "~/.cargo", "RUSTUP_HOME": "~/.rustup", "XDG_DATA_HOME": "~/.local/share"}


def rust_homes() -> dict[str, str]:
    """Spelled out, since a job has a HOME of its own."""
    return {
        variable: os.path.abspath(os.environ.get(variable) or os.path.expanduser(default))
        for variable, default in _HOMES.items()
    }


def installed_software() -> list[tuple[str, int]]:
    """Landlock's rules for Python, Rust and the system, as this process finds them."""
    prefixes = [Path(name) for name in ("/", "/usr", "/usr/local", sys.prefix, sys.base_prefix)]
    prefixes += [Path(found).parents[1] for found in map(shutil.which, ("rustc", "cc")) if found]
    homes = rust_homes()
    readable = [
        *_SYSTEM,
        _PACKAGE,
        homes["RUSTUP_HOME"],
        *(prefix / name for prefix in prefixes for name in _IN_A_PREFIX),
        *(Path(homes["CARGO_HOME"], name) for name in _IN_CARGO_HOME),
        *_paths_in("LD_LIBRARY_PATH"),
    ]
    rules = [(str(path), landlock.READ) for path in readable]
    # A job's Python runs with -P, which leaves out the script's or the working folder.
    for entry in sys.path if sys.flags.safe_path else sys.path[1:]:
        # An editable install puts the checkout here, and the data folder is often inside that.
        is_checkout = Path(entry, "pyproject.toml").exists()
        rules.append((entry, landlock.LIST if is_checkout else landlock.READ))
    return [*rules, ("/dev/null", landlock.OVERWRITE)]


def is_readable(folder: Path) -> bool:
    readable = (Path(path) for path, access in installed_software() if access == landlock.READ)
    return any(folder.resolve().is_relative_to(path.resolve()) for path in readable)


def for_gpus() -> list[tuple[str, int]]:
    """Landlock's rules for the devices, their drivers, and what Burn's back ends are built with."""
    toolkits = [*_TOOLKITS, *_paths_in(*TOOLKIT_VARIABLES)]
    readable = [
        *(Path(top, name) for top in ("/etc", "/usr/share") for name in _DRIVER_LISTS),
        *_paths_in(*DRIVER_VARIABLES),
        *(Path(toolkit, name) for toolkit in toolkits for name in _IN_A_TOOLKIT),
        # The LLVM that Burn's `cuda` feature downloads, and links into each program.
        Path(rust_homes()["XDG_DATA_HOME"], "tracel"),
    ]
    devices = (path for pattern in _GPU_DEVICES for path in Path("/dev").glob(pattern))
    return [
        *((str(path), landlock.READ) for path in readable),
        *((str(path), landlock.OVERWRITE) for path in devices),
    ]


def _paths_in(*variables: str) -> list[str]:
    listed = (path for name in variables for path in os.environ.get(name, "").split(os.pathsep))
    return list(filter(os.path.isabs, listed))
