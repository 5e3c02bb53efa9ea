import os
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support import require_program
from unonnx.processes import cargo, progress

# Without Burn, so that these build in a moment in a cache of their own.
MANIFEST = '[package]\nname = "model"\nversion = "0.1.0"\nedition = "2021"\n'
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
    cargo.cargo("build", write_crate(tmp_path / "killed", 1), "--example=run").check_returncode()
    assert build_and_run(write_crate(tmp_path / "next", 2)) == 2


def test_a_compile_error_gives_its_place(tmp_path):
    with pytest.raises(cargo.BuildError, match=r"(?s)\Aerror.*src/lib\.rs:1") as caught:
        build_and_run(write_crate(tmp_path / "crate", "true"))
    assert "Building" not in str(caught.value)


def test_an_old_toolchain_says_how_to_get_a_new_one(tmp_path, monkeypatch):
    (tmp_path / "rustc").write_text("#!/bin/sh\necho 'rustc 1.9.0 (e4e8b6668 2016-05-18)'\n")
    (tmp_path / "rustc").chmod(0o755)
    shutil.copy(tmp_path / "rustc", tmp_path / "cargo")
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(cargo.ToolchainError, match=r"1\.9\.0 is too old.*rustup"):
        cargo.rust_version()


def test_a_crate_builds_inside_a_workspace_that_does_not_list_it(tmp_path):
    (tmp_path / "Cargo.toml").write_text("[workspace]\n")
    assert build_and_run(write_crate(tmp_path / "crate", 4)) == 4


@pytest.mark.parametrize("source", ["config.toml", "variables"])
def test_the_users_build_settings_do_not_move_or_break_a_build(tmp_path, monkeypatch, source):
    settings = {
        "build-dir": str(tmp_path / "elsewhere"),
        "rustc-wrapper": "no-such-program",
        "rustflags": "--no-such-flag",
        "target": "riscv32i-unknown-none-elf",
    }
    (home := tmp_path / "home").mkdir()
    monkeypatch.setenv("CARGO_HOME", str(home))
    if source == "variables":
        for key, value in settings.items():
            monkeypatch.setenv(f"CARGO_BUILD_{key.upper().replace('-', '_')}", value)
    else:
        lines = "".join(f"{key} = '{value}'\n" for key, value in settings.items())
        (home / source).write_text(f"[build]\n{lines}[term]\nverbose = true\n")
    assert build_and_run(write_crate(tmp_path / "crate", 5)) == 5
    assert not (tmp_path / "elsewhere").exists()


def test_a_build_tells_its_progress(tmp_path):
    # Cargo keeps quiet for the first half second.
    script = "fn main() { std::thread::sleep(std::time::Duration::from_secs(1)) }"
    (write_crate(tmp_path / "crate", 6) / "build.rs").write_text(script)
    steps = []
    with progress.watched(lambda done, total: steps.append((done, total))):
        assert build_and_run(tmp_path / "crate") == 6
    assert any(0 < done < total == 4 for done, total in steps)
