"""Files that are right on ordinary inputs and easily wrong on these. See their `about.txt`."""

from pathlib import Path

from tests.codegen.harness import Suite
from tests.codegen.harness.cases import stored_cases

CASES = {case.name: case for case in stored_cases(Path(__file__).parent / "stored")}
# The rank of their result follows the input, which `test_ranks.py` covers.
OF_ANY_RANK = ("squeeze_all_batch_one", "squeeze_dim_if_at_output")


class TestStoredEdges(Suite):
    cases = tuple(case for name, case in CASES.items() if name not in OF_ANY_RANK)
