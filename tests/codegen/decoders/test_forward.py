"""`forward` of a decoder gives all that the file does, and what counts as a decoder."""

from pathlib import Path

import onnx
import pytest

from tests.codegen.decoders import models
from tests.codegen.harness.bundles import source_of
from tests.codegen.harness.cases import Case
from tests.codegen.harness.suite import Suite
from unonnx.codegen import compiler
from unonnx.options import Options


def _case(name, model, **options):
    feeds = [models.feed(model, [[3, 1, 4], [1, 5, 9]]), models.feed(model, [[2], [6]], past=5)]
    return Case(name, model, feeds, options=options)


class TestDecoders(Suite):
    snapshot = "decoders"
    cases = (
        _case("interleaved", models.interleaved()),
        _case("grouped", models.grouped()),
        _case("stacked", models.stacked()),
        _case("merged", models.merged()),
    )


def _decoder(model, **options):
    target = compiler.TARGETS["pytorch"]
    return compiler.lower(model, Path(), target, Options(**options), is_checked=True).decoder


@pytest.mark.parametrize("build", [models.interleaved, models.grouped, models.stacked])
def test_names_are_not_needed(build):
    named, bare = _decoder(build()), _decoder(models.anonymous(build()))
    assert list(bare.inputs.values()) == list(named.inputs.values())
    assert [tensor.shape for tensor in bare.cache] == [tensor.shape for tensor in named.cache]
    assert bare.padding == named.padding != "none"


@pytest.mark.parametrize("build", [models.interleaved, models.grouped, models.merged])
def test_simplifying_is_not_needed(build):
    assert _decoder(build(), simplify=False) == _decoder(build())


def test_an_input_that_is_not_understood_leaves_a_plain_model():
    model = models.interleaved()
    model.graph.input.append(onnx.helper.make_tensor_value_info("gain", onnx.TensorProto.FLOAT, []))
    model.graph.node[-1].output[0] = "scores"
    model.graph.node.append(onnx.helper.make_node("Mul", ["scores", "gain"], ["logits"]))
    assert "def generate" not in source_of(model)


def test_hidden_states_are_not_taken_for_logits():
    model = models.interleaved()
    model.graph.output[0].name = model.graph.node.pop().input[0]
    assert _decoder(model) is None
