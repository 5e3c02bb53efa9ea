"""A Burn job on a GPU back end that fails. Scripts stand in for the programs that Cargo builds."""

import numpy as np
import pytest

from unonnx.options import Options
from unonnx.processes import cargo
from unonnx.validation.running.burn import BurnRunner

FOUR = {"x": np.float32([4])}
PANIC = "printf \"thread 'main' panicked at src/lib.rs:7:1:\\n%s\\n\" '{}' >&2; exit 101"
WORKS = "echo Mock GPU"


@pytest.fixture
def runner_with(monkeypatch, tmp_path):
    """The bundle gives back its inputs, unless `failing` is among the back ends that it runs on."""

    def write(executable, script):
        executable.write_text(f"#!/bin/sh\n{script}\n")
        executable.chmod(0o755)

    def make(device_test, failing=()):
        def build_dependencies(feature=None, example=None, executable=None):
            if feature and device_test is None:
                raise cargo.ToolchainError("g++ was not found")
            if feature:
                write(executable, device_test)

        faults = (f'[ "$BURN_DEVICE" = {x} ] && {{ {PANIC.format(x)}; }}' for x in failing)
        bundle = "\n".join([*faults, 'cp "$1" "$2"'])
        monkeypatch.setattr(cargo, "rust_version", lambda: "1.95.0")
        monkeypatch.setattr(cargo, "burn_version", lambda crate: {})
        monkeypatch.setattr(cargo, "build_dependencies", build_dependencies)
        monkeypatch.setattr(cargo, "build_example", lambda _, path, feature: write(path, bundle))
        runner = BurnRunner(tmp_path, Options(device="wgpu"), tmp_path, lambda stage: None)
        runner.load()
        return runner

    return make


def test_a_gpu_that_works_is_named(runner_with):
    runner = runner_with(WORKS, failing=["flex"])
    run = runner.run(FOUR, deadline=60)
    assert (run.device, run.error, runner.notes) == ("wgpu (Mock GPU)", None, [])


@pytest.mark.parametrize(
    ("device_test", "failing", "cause"),
    [
        (None, ["wgpu"], "It doesn't build: g++ was not found"),
        (PANIC.format("No adapter"), ["wgpu"], "No adapter"),
        (WORKS, ["wgpu"], "can't run this model"),
    ],
    ids=["unbuilt", "absent", "lacking"],
)
def test_a_gpu_that_fails_leaves_its_cause_and_the_cpu(runner_with, device_test, failing, cause):
    runner = runner_with(device_test, failing)
    for _ in range(2):
        run = runner.run(FOUR, deadline=60)
        assert (run.device, run.outputs["x"].tolist()) == ("cpu", [4])
    (note,) = runner.notes
    assert cause in note


def test_what_fails_on_both_is_the_bundle_s_fault(runner_with):
    runner = runner_with(WORKS, failing=["wgpu", "flex"])
    run = runner.run(FOUR, deadline=60)
    assert (run.error.splitlines()[-1], run.line, runner.notes) == ("flex", 7, [])
