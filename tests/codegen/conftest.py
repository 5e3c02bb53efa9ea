import pytest

from tests.codegen.harness.suite import Builds


@pytest.fixture(scope="session")
def builds(request, tmp_path_factory):
    return Builds(request.session.items, tmp_path_factory)
