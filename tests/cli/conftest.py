import pytest


@pytest.fixture(autouse=True)
def no_step_summary(monkeypatch):
    """On GitHub, every command that a test runs would add to the job's own summary."""
    monkeypatch.delenv("GITHUB_STEP_SUMMARY", raising=False)
