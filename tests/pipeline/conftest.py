import pytest

from unonnx.options import Options
from unonnx.pipeline.bundle import blank_report
from unonnx.validation.deadlines import Deadlines
from unonnx.validation.helpers import Helpers
from unonnx.validation.reference import load_reference
from unonnx.validation.validate import validate


@pytest.fixture(scope="session")
def helpers():
    with Helpers() as helpers:
        helpers.start("pytorch")
        yield helpers


@pytest.fixture
def reference_of(helpers):
    return lambda model: load_reference(model, helpers.reference, Deadlines())


@pytest.fixture
def check(helpers):
    """Validates a bundle in this process, since starting interpreters is what takes the time."""

    def check(model, bundle, target="pytorch", inputs=(), examples=(), **options):
        report = blank_report(model, target, Options(**options))
        return validate(model, bundle, report, helpers, inputs, examples=examples)

    return check
