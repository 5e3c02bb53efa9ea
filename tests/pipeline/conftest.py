import pytest

from unonnx.options import Options
from unonnx.pipeline.bundle import blank_report
from unonnx.validation.running.pytorch import TorchProcess
from unonnx.validation.validate import validate


@pytest.fixture(scope="session")
def torch_process():
    with TorchProcess() as process:
        yield process


@pytest.fixture
def check(torch_process):
    """Validates a bundle in this process, since starting interpreters is what takes the time."""

    def check(model, bundle, target="pytorch", inputs=(), **options):
        report = blank_report(model, target, Options(**options))
        return validate(model, bundle, report, inputs, torch=torch_process)

    return check
