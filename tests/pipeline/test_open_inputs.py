"""Sequences, optionals and inputs without a declared rank, from the file to a verdict."""

import numpy as np
import onnx
import pytest

import unonnx
from tests.codegen.harness import model_of
from tests.codegen.test_containers import ADDED_IF_THERE
from tests.pipeline.models import edit, generate_beside, save_model
from tests.support import require_program
from unonnx.errors import ConversionError, UsageError
from unonnx.options import Options
from unonnx.validation.open_inputs import with_given_ranks

OPTIONAL = f"g {ADDED_IF_THERE}"
LISTS = """g (seq(float[N,2]) xs, optional(float[2]) extra)
    => (seq(float[N,2]) ys, optional(float[2]) z) <float[2] w = {0.5, -2.0}> { z = Identity(extra)
    ys = SequenceMap(xs) <body = b (float[N,2] x) => (float[N,2] y) {
        h = Mul(x, w)  y = Tanh(h) }> }"""
UNRANKED = """g (float[] x) => (float[] y) <float[3,2] w = {1, 2, 3, 4, 5, 6}> {
    h = MatMul(x, w)  y = Softmax<axis=1>(h) }"""


def names_of(report):
    return [each.name for each in report.input_sets]


@pytest.mark.parametrize("target", ["pytorch", "burn"])
def test_containers_are_run_full_and_empty(check, tmp_path, target):
    if target == "burn":
        require_program("cargo")
    model = save_model(tmp_path, LISTS)
    report = check(model, generate_beside(model, target), target)
    assert report.verdict == "match", report.reason
    assert [output.name for output in report.input_sets[0].outputs] == [
        *(f"ys[{at}]" for at in range(3)),
        "z",
    ]
    assert {"extra empty", "sequences of 1", "sequences twice as long"} <= set(names_of(report))


def test_a_fault_for_an_empty_optional_is_found(check, tmp_path):
    model = save_model(tmp_path, OPTIONAL)
    bundle = generate_beside(model)
    assert check(model, bundle).coverage.branches_taken == 2
    edit(
        bundle, "def load(", "Model.forward = lambda _, x, e: -x if e is None else x + e\ndef load("
    )
    report = check(model, bundle)
    assert report.verdict == "mismatch"
    assert "extra empty" in report.reason


@pytest.mark.parametrize(("change", "named"), [("ys[:-1]", "ys[2]"), ("[*ys, ys[0]]", "ys[3]")])
def test_a_sequence_of_another_length_is_a_mismatch(check, tmp_path, change, named):
    model = save_model(tmp_path, LISTS)
    bundle = generate_beside(model)
    wrapper = f"""def forward(*given, right=Model.forward):
    ys, z = right(*given)
    return {change}, z
Model.forward = forward
"""
    edit(bundle, "def load(", f"{wrapper}def load(")
    report = check(model, bundle)
    assert report.verdict == "mismatch"
    assert named in report.reason


def test_a_fault_is_placed_among_sequences(check, tmp_path):
    model = save_model(
        tmp_path,
        """g (seq(float[N]) xs) => (seq(float[1]) ys) {
            x = ConcatFromSequence<axis=0>(xs)  h = Tanh(x)  ys = SplitToSequence(h) }""",
    )
    bundle = generate_beside(model)
    assert check(model, bundle, layers=True).verdict == "match"
    line = edit(bundle, "tanh", "sin")
    report = check(model, bundle)
    assert report.verdict == "mismatch"
    assert report.divergence.line == line


def test_files_give_a_sequence_by_items_or_stacked(check, tmp_path):
    model, rows = save_model(tmp_path, LISTS), np.arange(12.0).reshape(2, 3, 2) / 9
    np.savez(tmp_path / "items.npz", **{"xs[0]": rows[0], "xs[1]": rows[1, :1]}, extra=[1, 2])
    np.savez(tmp_path / "stacked.npz", xs=rows)
    files = [tmp_path / "items.npz", tmp_path / "stacked.npz"]
    report = check(model, generate_beside(model), inputs=files)
    assert report.verdict == "match", report.reason
    assert [list(each.inputs) for each in report.input_sets] == [
        ["xs[0]", "xs[1]", "extra"],
        ["xs[0]", "xs[1]"],
    ]


def test_an_open_rank_is_asked_for(tmp_path):
    with pytest.raises(ConversionError, match=r"--shape NAME=.* --inputs"):
        generate_beside(save_model(tmp_path, UNRANKED))


def test_a_given_shape_is_kept_by_generated_inputs(check, tmp_path):
    model, shape = save_model(tmp_path, UNRANKED), {"x": [2, "steps", None]}
    unonnx.generate(model, tmp_path / "out", "pytorch", shape=shape)
    report = check(model, tmp_path / "out", shape=shape, dims={"steps": 7})
    assert report.verdict == "match", report.reason
    assert list(report.input_sets[0].inputs["x"].shape) == [2, 7, 3]


def test_given_inputs_settle_a_rank_and_no_size(tmp_path):
    np.savez(file := tmp_path / "mine.npz", x=np.ones((2, 5, 3)))
    options = with_given_ranks(Options(), save_model(tmp_path, UNRANKED), [file], [])
    assert options.shape == {"x": [None, None, None]}


@pytest.mark.parametrize(
    ("shape", "message"),
    [({"image": [1]}, "inputs are 'x'"), ({"x": [1, 4]}, "has as"), ({"x": [3]}, "has as")],
)
def test_a_shape_must_fit_the_file(tmp_path, shape, message):
    model = save_model(tmp_path, OPTIONAL)
    with pytest.raises(UsageError, match=message):
        unonnx.generate(model, tmp_path / "out", "pytorch", shape=shape)


def test_only_square_matrices_are_generated_for_an_inverse(check, tmp_path):
    made = model_of("(float[?,?] x) => (float[?,?] y) { y = com.microsoft.Inverse(x) }")
    onnx.save(made, model := tmp_path / "model.onnx")
    report = check(model, generate_beside(model))
    assert report.verdict == "match", report.reason
    assert all(len(set(each.inputs["x"].shape)) == 1 for each in report.input_sets)
