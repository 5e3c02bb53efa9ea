"""What can be shown about devices without a GPU. torch's meta device stands in for one."""

import runpy
import sys

import numpy as np
import onnx
import pytest
import torch

from tests.pipeline.models import DOUBLE, generate_beside, save_model, save_torch_bundle
from tests.pipeline.network import build_network
from unonnx import UsageError
from unonnx.options import Options
from unonnx.pipeline.gpu_check import check_gpus
from unonnx.pipeline.run import with_default_device
from unonnx.validation.deadlines import Deadlines
from unonnx.validation.running.pytorch import TorchRunner

FOUR = {"x": np.float32([4])}
# Each of these nodes makes a tensor from nothing.
CREATING = """g (float[n, 3] x) => (float[n, 3] y, int64[n] positions, float[n, 3] eye)
<float[3] row = {1, 2, 3}, int64 zero = {0}, int64 one = {1}>
{
    shape = Shape(x)  ones = ConstantOfShape<value = float[1] {1}>(shape)
    noise = RandomNormalLike(x)  y = Sum(x, ones, noise, row)
    count = Gather(shape, zero)  positions = Range(zero, count, one)  eye = EyeLike(x)
}"""


class DeviceWatch(torch.overrides.TorchFunctionMode):
    def __init__(self):
        super().__init__()
        self.devices = set()

    def __torch_function__(self, function, types, args=(), kwargs=None):
        result = function(*args, **kwargs or {})
        if isinstance(result, torch.Tensor):
            self.devices.add(result.device.type)
        return result


@pytest.mark.parametrize("shape", [(2, 3), (2, 3, 8, 8)], ids=["creating", "network"])
def test_generated_code_makes_no_tensor_on_a_fixed_device(tmp_path, shape):
    model = save_model(tmp_path, CREATING)
    if len(shape) == 4:
        onnx.save(build_network(0), model)
    loaded = runpy.run_path(generate_beside(model) / "model.py")["load"](device="meta")
    x = torch.empty(shape, device="meta")
    with DeviceWatch() as watch:
        loaded(x)
    assert watch.devices == {"meta"}


@pytest.fixture
def failing(helpers, tmp_path):
    """A loaded runner, whose bundle doubles its input unless `condition` has it raise `error`."""

    def make(error, condition="device != 'cpu'", step="forward"):
        (tmp_path / "model.py").write_text(f"""
import torch
def attempt(step, device):
    if step == {step!r} and {condition}:
        raise {error}
def load(device="cpu"):
    attempt("load", device)
    return lambda x: attempt("forward", x.device.type) or 2 * x
""")
        file = tmp_path / "model.py"
        runner = TorchRunner(helpers.torch, file, "meta", ["y"], tmp_path, Deadlines())
        runner.load()
        return runner

    return make


@pytest.mark.parametrize(
    ("step", "error", "note"),
    [
        ("load", "torch.OutOfMemoryError('It is full.')", "out of memory"),
        ("forward", "torch.OutOfMemoryError('It is full.')", "out of memory"),
        ("forward", """RuntimeError('"addmm_cuda" not implemented for Long')""", "addmm_cuda"),
        ("forward", "NotImplementedError('Could not run aten::odd')", "lacks an operator"),
        ("forward", "RuntimeError('CUDA error: misaligned address')", "misaligned address"),
    ],
)
def test_a_fault_of_the_device_falls_back_to_the_cpu(failing, step, error, note):
    runner = failing(error, step=step)
    run = runner.run(FOUR, deadline=60)
    assert (run.device, run.outputs["y"].tolist()) == ("cpu", [8])
    assert note in runner.notes[0]


def test_a_tensor_on_the_wrong_device_is_the_bundle_s_fault(failing):
    runner = failing("RuntimeError('Expected all tensors to be on the same device')")
    assert "same device" in runner.run(FOUR, deadline=60).error
    assert runner.notes == []


def test_an_assert_on_the_device_is_explained_by_the_cpu(failing, helpers):
    asserted = "RuntimeError('CUDA error: device-side assert triggered')"
    runner = failing(f"IndexError('out of range') if device == 'cpu' else {asserted}", "True")
    starts = helpers.torch.starts
    run = runner.run(FOUR, deadline=60)
    assert (run.error.splitlines()[-1], run.line) == ("IndexError: out of range", 5)
    assert (runner.notes, helpers.torch.starts) == ([], starts + 1)


def test_the_report_names_the_device_that_ran_with_tf32_off(check, tmp_path):
    forward = """
        def forward(x):
            assert not torch.backends.cudnn.allow_tf32
            return 2 * x
    """
    report = check(
        save_model(tmp_path, DOUBLE), save_torch_bundle(tmp_path, forward), device="cuda"
    )
    assert report.verdict == "match", report.reason
    if torch.cuda.is_available():
        assert (report.device, report.notes) == (f"cuda ({torch.cuda.get_device_name()})", [])
    else:
        with pytest.raises((AssertionError, RuntimeError)) as cause:
            torch.cuda.init()
        assert report.device == "cpu"
        assert str(cause.value)[:30] in report.notes[0]


# Of three GPUs, the second fails. Like the real driver, it starts only if it can name a thread.
MOCK_CUDA = """
import os, sys, types

def mock(event, arguments):
    torch = sys.modules.get("torch")
    if event != "import" or arguments[0] != "safetensors" or torch is None:
        return
    def start():
        with open(f"/proc/self/task/{os.getpid()}/comm", "w") as name:
            name.write("cuda")
    def properties(index):
        if index == 1:
            raise RuntimeError("CUDA error: uncorrectable ECC error encountered\\nA hint.")
        return types.SimpleNamespace(name=f"Mock {index}", total_memory=2**30)
    ones = torch.ones
    torch.ones = lambda *sizes, device: ones(*sizes)
    torch.cuda.init, torch.cuda.device_count = start, lambda: 3
    torch.cuda.get_device_properties = properties

sys.addaudithook(mock)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="threads are named through /proc")
def test_each_gpu_is_tried_inside_the_sandbox(tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text(MOCK_CUDA)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,5,GPU-abc")
    found = check_gpus(sandbox_memory=2**33)
    assert [(gpu.id, gpu.name) for gpu in found.working] == [("4", "Mock 0"), ("GPU-abc", "Mock 2")]
    assert found.faults == ["GPU 5: CUDA error: uncorrectable ECC error encountered."]


def test_the_environment_settles_auto_alone(monkeypatch):
    monkeypatch.setenv("UNONNX_DEVICE", "cpu")
    assert with_default_device(Options(), "pytorch").device == "cpu"
    assert with_default_device(Options(device="cuda"), "pytorch").device == "cuda"
    monkeypatch.setenv("UNONNX_DEVICE", "gpu")
    with pytest.raises(UsageError, match="UNONNX_DEVICE"):
        with_default_device(Options(), "pytorch")
