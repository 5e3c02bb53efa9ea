import os
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support import require_program
from unonnx.processes import cargo

# Without Burn, so that these build in a moment in a cache of their own.
MANIFEST = '[package]\nname = "model"\nversion = "0.1.0"\nedition = "2021"\n[workspace]\n'
LOCK = 'version = 3\n\n[[package]]\nname = "model"\nversion = "0.1.0"\n'


@pytest.fixture(autouse=True)
def private_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("UNONNX_CACHE_DIR", str(tmp_path / "cache"))


def write_crate(folder, answer):
    require_program("cargo")
    for name, text in {
        "Cargo.toml": MANIFEST,
        "Cargo.lock": LOCK,
        "src/lib.rs": f"pub const ANSWER: u8 = {answer};",
        "examples/run.rs": 'fn main() { print!("{}", model::ANSWER) }',
    }.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
        # Older than any build, which Cargo takes to mean unchanged.
        os.utime(folder / name, (1e9, 1e9))
    return folder


def build_and_run(crate):
    executable = crate.with_suffix(".exe")
    cargo.build_example(crate, executable)
    return int(subprocess.check_output([executable]))


def test_concurrent_bundles_each_get_their_own_executable(tmp_path):
    crates = [write_crate(tmp_path / f"crate{answer}", answer) for answer in range(3)]
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(build_and_run, crates)) == [0, 1, 2]
    assert not list(tmp_path.glob("crate*/target"))
    left = [path.name for path in cargo.target_dir().rglob("*")]
    assert not [name for name in left if "model" in name or name.startswith("run")]


def test_what_a_killed_job_left_is_not_reused(tmp_path):
    command = ["cargo", "build", "--release", "--example=run", "--target-dir", cargo.target_dir()]
    subprocess.run(command, cwd=write_crate(tmp_path / "killed", 1), check=True)
    assert build_and_run(write_crate(tmp_path / "next", 2)) == 2


def test_a_compile_error_gives_its_place(tmp_path):
    with pytest.raises(cargo.BuildError, match=r"src/lib\.rs:1"):
        build_and_run(write_crate(tmp_path / "crate", "true"))


def test_an_old_toolchain_says_how_to_get_a_new_one(tmp_path, monkeypatch):
    (tmp_path / "rustc").write_text("#!/bin/sh\necho 'rustc 1.9.0 (e4e8b6668 2016-05-18)'\n")
    (tmp_path / "rustc").chmod(0o755)
    shutil.copy(tmp_path / "rustc", tmp_path / "cargo")
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(cargo.ToolchainError, match=r"1\.9\.0 is too old.*rustup"):
        cargo.rust_version()
