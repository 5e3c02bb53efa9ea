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
# Vulkan's lists of drivers, and the toolkit that Burn compiles its kernels with.
_FOR_GPUS = ("/etc/vulkan", "/usr/share/vulkan", "/usr/local/cuda")
# Cargo's credentials lie beside these.
_IN_CARGO_HOME = ("bin", "registry", "git", "config", "config.toml", ".package-cache")


def rust_homes() -> dict[str, str]:
    return {
        variable: os.path.abspath(os.environ.get(variable) or os.path.expanduser(default))
        for variable, default in (("CARGO_HOME", "~/.cargo"), ("RUSTUP_HOME", "~/.rustup"))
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
        *filter(os.path.isabs, os.environ.get("LD_LIBRARY_PATH", "").split(os.pathsep)),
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


def gpu_devices() -> list[tuple[str, int]]:
    paths = [*Path("/dev").glob("nvidia*"), *Path("/dev").glob("dxg")]
    paths += Path("/dev/dri").glob("renderD*")
    # CUDA names its threads through /proc. For root, that would open the kernel's settings too.
    if paths:
        paths.append(Path("/proc" if os.geteuid() else "/proc/self"))
    rules = [(str(path), landlock.OVERWRITE) for path in paths]
    return rules + [(path, landlock.READ) for path in _FOR_GPUS]
