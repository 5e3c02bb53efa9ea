"""Tiny models that each stand for a kind of fault that converters have. See their `about.txt`."""

from pathlib import Path

from tests.codegen.harness import Suite
from tests.codegen.harness.cases import stored_cases


class TestHardCases(Suite):
    in_bulk = False  # These are linted as a user gets them.
    cases = tuple(stored_cases(Path(__file__).parent / "hard_cases"))
