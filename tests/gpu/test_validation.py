"""Verdicts on a GPU."""

import onnx
import pytest

import unonnx
from tests.codegen.test_quantized_linear import LAYERS
from tests.gpu.test_bundles import DECODERS, LSTM
from tests.pipeline.models import DOUBLE, save_model, save_torch_bundle
from tests.pipeline.network import build_network
from unonnx.pipeline.gpu_check import check_gpus

pytestmark = pytest.mark.gpu

MODELS = {
    "network": lambda: build_network(0),
    "quantised": lambda: LAYERS[-1].model,
    "recurrent": lambda: LSTM.model,
    "decoder": DECODERS[0],
}


@pytest.mark.parametrize("name", MODELS)
def test_the_report_names_the_gpu_and_its_time(name, tmp_path, cuda_device):
    onnx.save(MODELS[name](), tmp_path / "model.onnx")
    report = unonnx.convert(tmp_path / "model.onnx", tmp_path / "bundle")
    assert (report.verdict, report.device) == ("match", cuda_device), report.reason
    assert report.input_sets[0].latency.bundle > 0


@pytest.mark.parametrize(
    ("on_the_gpu", "note"),
    [
        ("torch.empty(2**44, device=x.device)", "ran out of memory"),
        ("torch.ones(2, 2).long().cuda() @ torch.ones(2, 2).long().cuda()", "lacks an operator"),
        ("x.flatten()[torch.tensor([10**6]).cuda()].item()", "The GPU failed"),
    ],
)
def test_what_only_the_gpu_fails_at_is_no_mismatch(on_the_gpu, note, tmp_path):
    forward = f"""
        def forward(x):
            if x.is_cuda:
                {on_the_gpu}
            return 2 * x
    """
    report = unonnx.validate(save_model(tmp_path, DOUBLE), save_torch_bundle(tmp_path, forward))
    assert (report.verdict, report.device) == ("match", "cpu"), report.reason
    assert note in " ".join(report.notes)


def test_every_gpu_starts_inside_the_sandbox():
    found = check_gpus(sandbox_memory=2**34)
    assert found.working and not found.faults
