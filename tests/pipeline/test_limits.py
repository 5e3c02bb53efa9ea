"""Faults of the machine, deadlines and sizes that can't fit: none of them is a mismatch."""

import errno
import os
import resource
import signal
import sys
import tracemalloc

import numpy as np
import pytest

import unonnx
from tests.pipeline.models import DOUBLE, ENDLESS, generate_beside, save_model, save_torch_bundle
from tests.support import require_program
from unonnx.options import Options
from unonnx.pipeline import HostFailed, run
from unonnx.processes.failures import fault_in_text, fault_of_exit
from unonnx.validation.errors import OutOfTime
from unonnx.validation.running.burn import BurnRunner


def limited_child(kind, limit):
    """The real child, under a limit of the system."""
    source = f"""
import resource
from unonnx.pipeline import child
resource.setrlimit({kind}, ({limit}, {limit}))
child.main()
"""
    return [sys.executable, "-c", source]


def test_a_disk_that_fills_during_the_run_is_named_and_the_bundle_delivered(tmp_path, monkeypatch):
    # The inputs fit, and the outputs that torch writes don't.
    model = save_model(
        tmp_path,
        "g (float[1] x) => (float[500000] y) <int64[1] n = {500000}> { y = Expand(x, n) }",
    )
    monkeypatch.setattr(run, "_CHILD", limited_child(resource.RLIMIT_FSIZE, 10**6))
    report = unonnx.convert(model, tmp_path / "out")
    assert (report.verdict, report.host_fault.cause) == ("not_run", "disk_full")
    assert report.next_step.action == "free_disk"
    assert "run stage" in report.reason
    assert unonnx.Report.read(tmp_path / "out") == report


def test_a_disk_that_fills_while_generating_is_raised_with_its_cause(tmp_path, monkeypatch):
    monkeypatch.setattr(run, "_CHILD", limited_child(resource.RLIMIT_FSIZE, 100))
    model = save_model(tmp_path, DOUBLE)
    with pytest.raises(HostFailed, match="no room on the disk") as caught:
        run.run_pipeline(model, tmp_path, "pytorch", Options(validate=False))
    assert caught.value.fault.cause == "disk_full"


def test_a_killed_torch_process_is_the_machines_fault(check, tmp_path):
    bundle = save_torch_bundle(tmp_path, "import os\ndef forward(x): os.kill(os.getpid(), 9)")
    with pytest.raises(HostFailed) as caught:
        check(save_model(tmp_path, DOUBLE), bundle)
    assert (caught.value.fault.cause, caught.value.fault.signal) == ("killed", signal.SIGKILL)


def test_memory_that_torch_cannot_get_is_the_machines_fault(check, tmp_path):
    bundle = save_torch_bundle(tmp_path, "def forward(x): return torch.empty(2**60)")
    with pytest.raises(HostFailed, match="Memory ran out"):
        check(save_model(tmp_path, DOUBLE), bundle)


def test_memory_that_the_reference_cannot_get_is_not_blamed_on_the_axes(check, tmp_path):
    model = save_model(
        tmp_path,
        f"""g (float[n] x) => (float y) <int64[2] shape = {{{2**50}, 1}}>
        {{ wide = Expand(x, shape)  y = ReduceMax<keepdims = 0>(wide) }}""",
    )
    with pytest.raises(HostFailed, match="Memory ran out"):
        check(model, save_torch_bundle(tmp_path, ""))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("RuntimeError: unable to mmap 300 bytes from file <weights>", "out_of_memory"),
        ("memory allocation of 262144 bytes failed", "out_of_memory"),
        (f'Error: IoError(Os {{ code: 28, message: "{os.strerror(errno.ENOSPC)}" }})', "disk_full"),
        (f"OSError: [Errno 24] {os.strerror(errno.EMFILE)}", "system"),
        ("RuntimeError: could not create a primitive descriptor for a convolution", None),
    ],
)
def test_a_librarys_words_give_the_cause(text, cause):
    fault = fault_in_text(text)
    assert (fault and fault.cause) == cause


def test_a_signal_that_a_program_brings_on_itself_is_its_own_fault():
    assert fault_of_exit(-signal.SIGSEGV) is None
    assert fault_of_exit(-signal.SIGTERM).signal == signal.SIGTERM


def test_a_reference_that_never_ends_is_not_run(check, tmp_path):
    model = save_model(tmp_path, ENDLESS)
    report = check(model, generate_beside(model), run_timeout=0.5)
    assert (report.verdict, report.host_fault) == ("not_run", None)
    assert (report.next_step.action, report.next_step.seconds) == ("raise_run_timeout", 0.5)
    assert "original model" in report.reason


def test_a_bundle_that_never_ends_is_not_run(check, tmp_path):
    bundle = save_torch_bundle(
        tmp_path, "def forward(x):\n    while len(x) == 1: pass\n    return 2 * x"
    )
    report = check(save_model(tmp_path, DOUBLE), bundle, run_timeout=2)
    assert (report.verdict, report.next_step.action) == ("not_run", "raise_run_timeout")
    assert "the bundle did not finish" in report.reason


@pytest.mark.parametrize(("axis", "dims"), [(900_000_000, {}), ("n", {"n": 900_000_000})])
def test_inputs_beyond_the_limit_are_never_allocated(check, tmp_path, axis, dims):
    model = save_model(tmp_path, f"g (float[{axis}] x) => (float[{axis}] y) {{ y = Relu(x) }}")
    bundle = generate_beside(model)
    tracemalloc.start()
    report = check(model, bundle, dims=dims)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (report.verdict, peak < 10**8) == ("not_run", True)
    assert "3,600,000,000 bytes" in report.reason


def test_a_declared_output_that_cannot_fit_is_never_computed(check, tmp_path):
    model = save_model(
        tmp_path,
        f"g (float[1] x) => (float[{10**12}] y) <int64[1] n = {{{10**12}}}> {{ y = Expand(x, n) }}",
    )
    with pytest.raises(HostFailed, match="declared sizes"):
        check(model, save_torch_bundle(tmp_path, ""))


def test_a_crate_that_is_killed_or_never_ends_is_no_mismatch(tmp_path):
    require_program("cargo")
    bundle = generate_beside(save_model(tmp_path, DOUBLE), "burn")
    example = bundle / "examples" / "run.rs"
    trouble = """
        let command = format!("kill -9 {}", std::process::id());
        if bytes.len() > 4000 { std::process::Command::new("sh").args(["-c", &command]).status()?; }
        while bytes.len() > 400 { std::thread::park(); }
        let device = Device"""
    example.write_text(example.read_text().replace("let device = Device", trouble))
    runner = BurnRunner(bundle, Options(), tmp_path, lambda stage: None)
    runner.load()
    with pytest.raises(HostFailed, match="killed"):
        runner.run({"x": np.ones(1000, np.float32)}, deadline=60)
    with pytest.raises(OutOfTime):
        runner.run({"x": np.ones(100, np.float32)}, deadline=0.2)
    assert runner.run({"x": np.float32([1])}, deadline=60).outputs["y"].tolist() == [2]
