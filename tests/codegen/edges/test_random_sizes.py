"""Set RANDOM_GRAPHS to multiply how many are tried."""

import os
from random import Random

import pytest

from tests.codegen.edges.random_sizes import random_edge_case
from tests.codegen.harness import Suite
from tests.codegen.harness.bundles import Bundles

SCALE = int(os.environ.get("RANDOM_GRAPHS", "1"))
_PER_TEST = 100


@pytest.mark.parametrize("first", range(0, _PER_TEST * SCALE, _PER_TEST))
def test_pytorch_agrees_with_onnxruntime(first, tmp_path, subtests):
    seeds = range(first, first + _PER_TEST)
    cases = [random_edge_case(f"seed_{seed}", Random(seed), any_rank=True) for seed in seeds]
    assert any(x.size == 0 for case in cases for feed in case.feeds for x in feed.values())
    bundles = Bundles(cases, tmp_path, "pytorch", in_bulk=True)
    for case in cases:
        with subtests.test(case.name):
            case.verify(bundles.run(case))


# These two need a size that only a joined fork gives, and a condition that a caller has to pass.
_TRICKY = (308, 1370)


class TestSeededEdges(Suite):
    cases = tuple(random_edge_case(f"seed_{n}", Random(n)) for n in {*range(16 * SCALE), *_TRICKY})
