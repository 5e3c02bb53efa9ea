"""What can be shown about devices without a GPU. torch's meta device stands in for one."""

import runpy

import numpy as np
import onnx
import pytest
import torch

from tests.pipeline.models import DOUBLE, generate_beside, save_model, save_torch_bundle
from tests.pipeline.network import build_network
from unonnx import UsageError
from unonnx.options import Options
from unonnx.pipeline.run import with_default_device
from unonnx.validation.deadlines import Deadlines
from unonnx.validation.running.pytorch import TorchRunner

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


@pytest.mark.parametrize("step", ["load", "forward"])
def test_a_full_device_falls_back_to_the_cpu(helpers, tmp_path, step):
    (tmp_path / "model.py").write_text(f"""
import torch
def fill(step, device):
    if step == {step!r} and device != "cpu":
        raise torch.OutOfMemoryError("It is full.")
def load(device="cpu"):
    fill("load", device)
    return lambda x: fill("forward", x.device.type) or 2 * x
""")
    runner = TorchRunner(helpers.torch, tmp_path / "model.py", "meta", ["y"], tmp_path, Deadlines())
    runner.load()
    run = runner.run({"x": np.float32([4])}, deadline=60)
    assert (run.device, run.outputs["y"].tolist()) == ("cpu", [8])
    assert "out of memory" in runner.notes[0]


def test_the_report_names_the_device_that_ran_with_tf32_off(check, tmp_path):
    forward = """
        def forward(x):
            assert torch.backends.cudnn.conv.fp32_precision == "ieee"
            return 2 * x
    """
    report = check(
        save_model(tmp_path, DOUBLE), save_torch_bundle(tmp_path, forward), device="cuda"
    )
    assert report.verdict == "match", report.reason
    has_cuda = torch.cuda.is_available()
    assert report.device == ("cuda:0" if has_cuda else "cpu")
    assert any("isn't available" in note for note in report.notes) != has_cuda


def test_the_environment_settles_auto_alone(monkeypatch):
    monkeypatch.setenv("UNONNX_DEVICE", "cpu")
    assert with_default_device(Options(), "pytorch").device == "cpu"
    assert with_default_device(Options(device="cuda"), "pytorch").device == "cuda"
    monkeypatch.setenv("UNONNX_DEVICE", "gpu")
    with pytest.raises(UsageError, match="UNONNX_DEVICE"):
        with_default_device(Options(), "pytorch")
