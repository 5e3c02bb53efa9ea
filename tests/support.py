"""Helpers that any test may use."""

import os
import shutil
from typing import NoReturn

import pytest


def require_program(name: str) -> str:
    """The path of a program that a test needs.

    A user may well lack it, so the test is skipped. CI installs everything, and there a skip
    would hide a test that never runs.
    """
    path = shutil.which(name)
    return path or lacking(f"{name} is not on PATH")


def lacking(reason: str) -> NoReturn:
    if os.environ.get("CI"):
        pytest.fail(reason, pytrace=False)
    pytest.skip(reason)
