"""Beside a weight that the graph fills in, the file's own are trained and go back."""

import pytest

from tests.codegen.edges import test_filled_weights as filled

CASES = {case.name: case for case in filled.TestFilledWeights.cases}


@pytest.mark.parametrize("name", ["layer_norm", "half_a_bias"])
def test_the_others_go_back(tuning, name):
    tuned = tuning(model := CASES[name].model)
    assert len(list(tuned.module.parameters())) == len(model.graph.initializer)
    tuned.check_round_trip()
