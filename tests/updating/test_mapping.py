"""Each thing that conversion does to a weight is undone."""

import io
import warnings

import numpy as np
import onnx
import pytest
import torch
from onnx import numpy_helper
from torch import nn

from tests.codegen.harness import model_of
from tests.pipeline.network import build_network
from unonnx import UsageError

_random = np.random.default_rng(0)


def floats(*shape):
    return _random.standard_normal(shape).astype(np.float32)


def tensors_of(path):
    return {t.name: numpy_helper.to_array(t) for t in onnx.load(path).graph.initializer}


def exported(module, *inputs):
    file = io.BytesIO()
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(module.eval(), inputs, file, dynamo=False)
    return onnx.load_from_string(file.getvalue())


def in_constant_nodes(model):
    nodes = [
        onnx.helper.make_node("Constant", [], [t.name], value=t) for t in model.graph.initializer
    ]
    nodes += model.graph.node
    graph = onnx.helper.make_graph(nodes, "g", model.graph.input, model.graph.output)
    return onnx.helper.make_model(graph, ir_version=10, opset_imports=model.opset_import)


class Tied(nn.Module):
    """Its untrained norms are equal, so the exporter stores them once."""

    def __init__(self):
        super().__init__()
        self.embed, self.head = nn.Embedding(9, 6), nn.Linear(6, 9, bias=False)
        self.first, self.second = nn.LayerNorm(6), nn.LayerNorm(6)
        self.gru = nn.GRU(6, 3, bidirectional=True)
        self.head.weight = self.embed.weight

    def forward(self, ids):
        return self.head(self.second(self.gru(self.first(self.embed(ids)))[0]))


_BRANCH = "{0} () => (float[n, 3] r) <float[2, 3] w = {{{1}}}> {{ r = MatMul(x, w) }}"
MODELS = {
    "layers": lambda: build_network(0),
    "float16": lambda: build_network(0, np.float16),
    "constant nodes": lambda: in_constant_nodes(build_network(0)),
    "ties, gates and equal norms": lambda: exported(Tied(), torch.tensor([[1], [2], [3]])),
    "arithmetic on weights": lambda: model_of(
        """(float[n, 4] x) => (y) {
            scaled = Mul(a, b)  turned = Transpose(scaled)
            y = Gemm<beta = 0.5>(x, turned, c) }""",
        weights={"a": floats(3, 4), "b": floats(4), "c": floats(3)},
    ),
    "split and joined": lambda: model_of(
        """(float[n, 4] x) => (y) {
            joined = Concat<axis = 1>(a, b)  y = MatMul(x, joined) }""",
        weights={"a": floats(4, 3), "b": floats(4, 2)},
    ),
    "namesakes in branches": lambda: model_of(
        f"""(bool c, float[n, 2] x) => (y) {{ y = If<
            then_branch = {_BRANCH.format("side", "0.1, 0.2, 0.3, 0.4, 0.5, 0.7")},
            else_branch = {_BRANCH.format("side", "-0.9, 0.8, 0.7, 0.6, 0.3, 0.1")}>(c) }}"""
    ),
}


@pytest.mark.parametrize("name", MODELS)
def test_the_weights_go_back(tuning, name):
    tuned = tuning(MODELS[name]())
    tuned.check_round_trip()
    before, after = onnx.load(tuned.model), onnx.load(tuned.out)
    assert [n.op_type for n in after.graph.node] == [n.op_type for n in before.graph.node]


def test_the_file_has_the_very_values_that_were_trained(tuning):
    tuned = tuning(build_network(0)).move_all()
    tuned.update(validate=False)
    stored, trained = tensors_of(tuned.out), tuned.module.state_dict()
    assert np.array_equal(stored["stem.weight"], trained["stem.weight"])
    assert np.array_equal(stored["head.weight"], trained["head.weight"].T)
    assert tuned.out.stat().st_size == tuned.model.stat().st_size


def test_half_precision_costs_nothing_where_nothing_was_trained(tuning):
    tuned = tuning(build_network(0), precision="half")
    tuned.module.stem.weight.data[0] += 0.123
    assert tuned.update().verdict == "match"
    before, after = tensors_of(tuned.model), tensors_of(tuned.out)
    assert np.array_equal(after["stem.weight"][0], tuned.module.stem.weight.data[0])
    before["stem.weight"] = np.concatenate([after["stem.weight"][:1], before["stem.weight"][1:]])
    assert all(np.array_equal(after[name], array) for name, array in before.items())


@pytest.mark.parametrize("name", ["tuned.onnx", "model.onnx"])
def test_external_data_stays_external(tuning, tmp_path, name):
    model, how = tmp_path / "model.onnx", {"location": "model.onnx_data", "size_threshold": 100}
    onnx.save(build_network(0), model, save_as_external_data=True, **how)
    original = (tmp_path / "model.onnx_data").read_bytes()
    tuned = tuning(model).move_all()
    assert tuned.update(name=name).verdict == "match"
    data = tuned.out.with_name(f"{name}_data").read_bytes()
    assert len(data) == len(original) and data != original
    assert (tmp_path / "model.onnx_data").read_bytes() == original


def test_batch_statistics_and_a_wrappers_prefix(tuning):
    network = nn.Sequential(nn.BatchNorm1d(4), nn.Linear(4, 2))
    network[0].running_mean += 0.01
    tuned = tuning(exported(network, torch.randn(2, 4)))
    tuned.module.train()(torch.rand(2, 4) + 3)
    weights = {
        f"module.{key}": x.bfloat16() if x.ndim else x
        for key, x in tuned.module.state_dict().items()
    }
    assert tuned.update(weights).verdict == "match"
    assert tensors_of(tuned.out)["0.running_mean"].min() > 0.1


_HEAD = """(float[n, 4] x) => ({}) {{
    h = Gemm<transB = 1>(x, body, inner)  logits = Gemm<transB = 1>(h, head, outer)  {} }}"""


def with_head(tuning, output, tail, **constants):
    weights = {"body": floats(6, 4), "inner": floats(6), "head": floats(4, 6), "outer": floats(4)}
    model = model_of(_HEAD.format(output, tail), weights=weights | constants)
    tuned = tuning(onnx.shape_inference.infer_shapes(model))
    state = tuned.module.state_dict()
    larger = {key: torch.randn(6, *x.shape[1:]) for key, x in state.items() if len(x) == 4}
    return tuned, state | larger


def test_a_head_with_more_classes(tuning):
    tuned, weights = with_head(tuning, "float[n, 4] y", "y = Softmax(logits)")
    report = tuned.update(weights)
    assert (report.verdict, len(report.update.resized_keys)) == ("match", 2), report.reason
    onnx.checker.check_model(tuned.out, full_check=True)
    assert onnx.load(tuned.out).graph.output[0].type.tensor_type.shape.dim[1].dim_value == 6


@pytest.mark.parametrize(
    ("tail", "constant"),
    [
        ("[culprit] y = Reshape(logits, fixed)", np.array([-1, 2, 2])),
        ("[culprit] y = Reshape(logits, fixed)", np.array([0, 4])),
        ("[culprit] y = Add(logits, fixed)", np.full((1, 4), 1e5, np.float32)),
    ],
)
def test_the_node_that_fixes_a_size_is_named(tuning, tail, constant):
    tuned, weights = with_head(tuning, "y", tail, fixed=constant)
    with pytest.raises(UsageError, match="node 'culprit'"):
        tuned.update(weights, validate=False)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda w: w.pop("head.bias"), "it lacks 'head.bias'"),
        (lambda w: w.update(more=torch.ones(1)), "the bundle has no 'more'"),
        (lambda w: w.update({"head.lora_A.weight": torch.ones(1)}), "aren't merged"),
        (lambda w: w["head.bias"][:2].fill_(np.nan), "2 of the values of 'head.bias' are NaN"),
        (lambda w: w.update({"head.bias": torch.full((8,), 1e6)}), "too large for the file's"),
        (lambda w: w.update({"head.bias": torch.ones(8, 1)}), r"shape \[8, 1\]"),
        (lambda w: w.update({"head.bias": torch.ones(8).long()}), "is int64"),
    ],
)
def test_weights_that_do_not_fit_are_refused(tuning, change, message):
    tuned = tuning(build_network(0, np.float16))
    change(weights := tuned.module.state_dict())
    with pytest.raises(UsageError, match=message):
        tuned.update(weights)
    assert not list(tuned.out.parent.iterdir())
