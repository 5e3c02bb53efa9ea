import pytest

from tests.pipeline.conftest import helpers
from tests.updating.tuning import Tuning

__all__ = ["helpers"]


@pytest.fixture
def tuning(tmp_path, helpers):
    return lambda model, **options: Tuning(model, tmp_path, helpers, **options)
