import os
import signal

import pytest

# onnxruntime reads this once, when it is imported.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
# Rust computes the same numbers at any level, and optimising would take a third of the run.
os.environ.setdefault("CARGO_PROFILE_RELEASE_OPT_LEVEL", "0")

# A shell's background job ignores Ctrl-C, and so would every process that the tests start.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def cuda_device():
    """CI has no GPU, so this skips there too. With REQUIRE_GPU set, it fails instead."""
    import torch

    try:
        torch.cuda.init()
    except (AssertionError, RuntimeError) as error:
        (pytest.fail if os.environ.get("REQUIRE_GPU") else pytest.skip)(f"no GPU: {error}")
    torch.backends.cudnn.allow_tf32 = False
    return f"cuda ({torch.cuda.get_device_name()})"


def pytest_collection_modifyitems(items):
    for item in items:
        if item.get_closest_marker("gpu"):
            # First, so that a test that is skipped starts nothing.
            item.fixturenames.insert(0, "cuda_device")
