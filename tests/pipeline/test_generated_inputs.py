import numpy as np
import pytest

from tests.pipeline.models import DENSE, save_model
from unonnx import UsageError
from unonnx.validation.errors import NotRun
from unonnx.validation.input_sets import check_pins, generated_sets
from unonnx.validation.signature import read_signature


@pytest.fixture
def generate(tmp_path, reference_of):
    def generate(graph, **pins):
        model = save_model(tmp_path, graph)
        return generated_sets(read_signature(model), pins, reference_of(model))

    return generate


def test_each_dynamic_axis_gets_two_sizes_of_its_own(generate):
    first, second = generate("g (float[batch, h, w] x) => (float[batch, h, w] y) { y = Relu(x) }")
    shapes = first.inputs["x"].shape, second.inputs["x"].shape
    assert all(a != b for a, b in zip(*shapes, strict=True))
    assert all(len(set(shape)) == 3 and min(shape) > 1 for shape in shapes)


def test_inputs_are_the_same_on_every_run(generate):
    for one, other in zip(generate(DENSE), generate(DENSE), strict=True):
        np.testing.assert_array_equal(one.inputs["x"], other.inputs["x"])


def test_pins_hold_in_every_set(generate):
    assert [each.inputs["x"].shape for each in generate(DENSE, batch=5)] == [(5, 3), (5, 3)]


def test_an_unknown_pin_lists_the_axes(tmp_path):
    with pytest.raises(UsageError, match=r"'bacth'.*'batch'"):
        check_pins({"bacth": 1}, read_signature(save_model(tmp_path, DENSE)))


def test_ids_cover_their_tables_and_masks_pad(generate):
    sets = generate(
        """g (int64[b, s] ids, int64[b, s] types, int64[b, s] attention_mask) => (float[b, s] y)
        <float[9] words = {1, 2, 3, 4, 5, 6, 7, 8, 9}, float[2] kinds = {1, 2}>
        {
            same = Identity(ids)  word = Gather(words, same)  kind = Gather(kinds, types)
            sum = Add(word, kind)  keep = Cast<to = 1>(attention_mask)  y = Mul(sum, keep)
        }""",
        s=100,
    )
    assert len(sets) == 2
    for inputs in (each.inputs for each in sets):
        assert set(inputs["ids"].flat) == set(range(9))
        assert set(inputs["types"].flat) == set(inputs["attention_mask"].flat) == {0, 1}
        assert inputs["attention_mask"][:, 0].all()
        assert (np.diff(inputs["attention_mask"]) <= 0).all()


@pytest.mark.parametrize("total", ["total", '"past + new"'])
def test_a_mask_spans_past_and_new_tokens(generate, total):
    sets = generate(
        f"""g (float[b, new] x, float[b, past] cache, float[b, {total}] mask) => (float[b, t] y)
        {{ all = Concat<axis = 1>(cache, x)  y = Mul(all, mask) }}"""
    )
    assert len(sets) == 2
    for inputs in (each.inputs for each in sets):
        assert inputs["mask"].shape[1] == inputs["x"].shape[1] + inputs["cache"].shape[1]


def test_unnamed_axes_are_made_to_agree(generate):
    sets = generate("g (float[?, ?] a, float[?, ?] b) => (float[?, ?] y) { y = Add(a, b) }")
    assert [each.inputs["a"].shape == each.inputs["b"].shape for each in sets] == [True, True]


def test_sizes_grow_until_the_model_accepts_them(generate):
    sets = generate(
        """g (float[n] x) => (float[?, 32] y) <int64[2] shape = {-1, 32}>
        { y = Reshape(x, shape) }"""
    )
    assert [each.inputs["x"].size % 32 for each in sets] == [0, 0]


def test_values_avoid_nan_and_flags_take_both_branches(generate):
    sets = generate(
        """g (float[20] x, bool flag) => (float[20] y)
        { log = Log(x)  root = Sqrt(x)  y = Where(flag, log, root) }"""
    )
    assert all(np.isfinite(each.expected["y"]).all() for each in sets)
    assert {each.inputs["flag"].item() for each in sets} == {True, False}


def test_a_model_that_no_guess_fits_asks_for_inputs(generate):
    with pytest.raises(NotRun, match="generated inputs") as caught:
        generate(
            """g (float[n] x) => (float[1009] y) <int64[1] shape = {1009}>
            { y = Reshape(x, shape) }"""
        )
    assert caught.value.next_step.action == "give_inputs"


def test_onnx_reference_stands_in_for_what_onnxruntime_cannot_load(tmp_path, reference_of):
    model = save_model(tmp_path, "g (float[1] x) => (float[1] y) { y = Add(x, x) }", opset=6)
    reference = reference_of(model)
    assert reference.name == "onnx.reference"
    assert reference.run({"x": np.float32([2])})["y"].tolist() == [4]
