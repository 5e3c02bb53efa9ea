"""A match by layers bounds the outputs, and what the standard allows is no mismatch."""

import numpy as np
import onnx
import pytest
import torch

from tests.codegen.harness import model_of
from tests.pipeline.models import edit, generate_beside, save_model, save_torch_bundle
from unonnx.validation.distances import MOST_DISTANCE, gap_between
from unonnx.validation.layers.bfloat16_kernel import with_ties_of

RANDOM = np.random.default_rng(0)
VALUES = RANDOM.standard_normal(1000).astype(np.float32)
RESIZE = """g (uint8[1, h, w, 3] x) => (uint8[1, 37, 53, 3] y) <int64[4] sizes = {1, 37, 53, 3}>
{ y = Resize<mode = "linear">(x, "", "", sizes) }"""
TOP = """g (float[n, 20] x) => (float[n, 9] values, int64[n, 9] indices) <int64[1] k = {9}>
{ values, indices = TopK<sorted = 0>(x, k) }"""


def saved(folder, text, **weights):
    onnx.save(model_of(text, weights=weights), folder / "model.onnx")
    return folder / "model.onnx"


@pytest.mark.parametrize("offset", [0, 100])
def test_a_model_that_is_chaotic_against_itself_is_inconclusive(check, tmp_path, offset):
    model = save_model(
        tmp_path,
        f"""g (float[4, 64] x) => (float[4, 64] y) <float gain = {{1e8}}, float c = {{{offset}}}>
        {{ a = Tanh(x)  b = Mul(a, gain)  s = Sin(b)  y = Add(s, c) }}""",
    )
    report = check(model, generate_beside(model))
    assert (report.verdict, report.next_step.action) == ("inconclusive", "give_inputs")
    assert "chaotic" in report.reason
    assert {layer.verdict for layer in report.input_sets[0].layers} == {"match"}


def test_right_layers_that_lose_the_output_are_a_mismatch(check, tmp_path):
    # Each step is off by less than rounding may be, and always in the same direction.
    model = save_model(
        tmp_path,
        """g (float[4, 64] x) => (float[4, 64] y)
        { a = Tanh(x)  b = Abs(a)  c = Abs(b)  gap = Sub(c, b)  y = Sign(gap) }""",
    )
    bundle = generate_beside(model)
    assert check(model, bundle).verdict == "match"
    edit(bundle, "abs(x) - x", "abs(x).mul(1 + 1e-6) - x")
    report = check(model, bundle)
    assert {layer.verdict for layer in report.input_sets[0].layers} == {"match"}
    assert report.verdict == "mismatch"
    assert "no single layer is wrong" in report.reason


def test_a_quantised_model_matches_and_says_how_far(check, tmp_path):
    # Its inputs are integers, so only its weights can show the reference's noise.
    model = saved(
        tmp_path,
        """(int64[40, 50] ids) => (y) {
            a = Gather(table, ids)  b = Tanh(a)  c = Mul(b, gain)
            d = Round(c)  y = Mod<fmod = 1>(d, m)
        }""",
        table=RANDOM.standard_normal((2000, 8)).astype(np.float32),
        gain=np.array(2e4, np.float32),
        m=np.array(500, np.float32),
    )
    np.savez(tmp_path / "own.npz", ids=np.arange(2000).reshape(40, 50))
    report = check(model, generate_beside(model), inputs=[tmp_path / "own.npz"])
    assert (report.verdict, report.method) == ("match", "layer_by_layer"), report.reason
    (output,) = report.input_sets[0].outputs
    assert 0 < output.distance <= 4 * output.reference_noise.distance
    assert f"up to {output.errors.max_absolute:.2g} from the reference's" in report.reason


def test_distance_sees_through_offsets_masks_and_chance():
    assert gap_between(VALUES, VALUES * np.float32(1.01)).distance == pytest.approx(0.01, 0.05)
    masked = np.where(np.arange(1000) % 2, VALUES, np.float32(-1e9))
    flags = VALUES > 1.5
    unlike = [
        (VALUES, np.zeros_like(VALUES)),
        (VALUES + 100, VALUES[::-1] + 100),
        (masked, np.where(masked > -1e9, -masked, masked)),
        (flags, np.zeros_like(flags)),
        (VALUES, VALUES[1:]),
    ]
    assert all(gap_between(*pair).distance > MOST_DISTANCE for pair in unlike)


def test_a_sigmoid_that_is_nearly_zero_matches_and_still_shows_a_fault(check, tmp_path):
    model = save_model(
        tmp_path,
        """g (float[n, 64] x) => (float[n, 64] y) <float shift = {-17}>
        { [squash] a = Tanh(x)  logits = Add(a, shift)  y = Sigmoid(logits) }""",
    )
    bundle = generate_beside(model)
    report = check(model, bundle)
    assert (report.verdict, report.input_sets[0].leeway) == ("match", ["sigmoid_tail"])
    edit(bundle, "torch.tanh(x)", "torch.tanh(x).mul(1.02)")
    report = check(model, bundle)
    assert (report.verdict, report.divergence.node) == ("mismatch", "squash")


def four_bits(folder, block_size):
    """Torch's kernel, which rounds, takes blocks of 32 but not of 16."""
    blocks = 64 // block_size
    return saved(
        folder,
        f"""(float[N, 64] x) => (y) {{
            [layer] a = com.microsoft.MatMulNBits<K = 64, N = 200, block_size = {block_size},
                accuracy_level = 4>(x, w, scales, zeros, "", bias)
            y = Tanh(a)
        }}""",
        w=RANDOM.integers(256, size=(200, blocks, block_size // 2), dtype=np.uint8),
        scales=RANDOM.uniform(0.01, 0.05, 200 * blocks).astype(np.float32),
        zeros=RANDOM.integers(256, size=100 * blocks, dtype=np.uint8),
        bias=(200,),
    )


def test_onnxruntimes_rounding_of_activations_is_named(check, tmp_path):
    model = four_bits(tmp_path, 16)
    report = check(model, generate_beside(model))
    assert report.verdict == "match", report.reason
    if report.method == "end_to_end":
        pytest.skip("onnxruntime has no 8-bit kernel for this processor")
    assert "the bundle is the more exact" in report.reason
    assert "amplifies" not in report.reason


def test_a_kernels_rounding_is_named_and_hides_no_fault_of_its_size(check, tmp_path):
    if torch.backends.cpu.get_cpu_capability() not in ("AVX2", "AVX512"):
        pytest.skip("torch has no 4-bit kernel for this processor")
    model = four_bits(tmp_path, 32)
    report = check(model, bundle := generate_beside(model))
    assert (report.verdict, report.input_sets[0].leeway) == ("match", ["bfloat16_kernel"])
    assert "rounds to bfloat16" in report.reason
    edit(
        bundle, "y = self.multiply(rows, weight)", "y = self.multiply(rows, weight).float() * 1.002"
    )
    report = check(model, bundle)
    assert (report.verdict, report.divergence.node) == ("mismatch", "layer")


def test_only_a_few_neighbouring_numbers_pass_as_ties_beside_an_outlier():
    rounded = np.append(VALUES, np.float32(3000))
    actual = rounded.copy()
    actual[:5] *= 1 + 2**-8
    assert np.array_equal(with_ties_of(actual, rounded), actual)
    actual[5] += 10
    assert with_ties_of(actual, rounded)[5] == rounded[5]
    assert (with_ties_of(rounded * np.float32(1.002), rounded) != rounded).sum() == 10


def test_an_unsorted_top_k_may_have_any_order_but_no_other_pairs(check, tmp_path):
    model = save_model(tmp_path, TOP)
    forward = "def forward(x): return x.topk(9)[0].flip(1), x.topk(9)[1]{}"
    assert check(model, save_torch_bundle(tmp_path, forward.format(".flip(1)"))).verdict == "match"
    assert check(model, save_torch_bundle(tmp_path, forward.format(""))).verdict == "mismatch"


def test_what_follows_an_unsorted_top_k_matches(check, tmp_path):
    model = save_model(
        tmp_path,
        """g (float[n, 20] x) => (float[n, 9] y) <int64[1] k = {9}>
        { v, i = TopK<sorted = 0>(x, k)  t = Tanh(x)  y = GatherElements<axis = 1>(t, i) }""",
    )
    report = check(model, generate_beside(model))
    assert (report.verdict, report.input_sets[0].leeway) == ("match", ["unsorted_top_k"])


@pytest.mark.parametrize(
    ("rounding", "verdict"),
    [("floor()", "match"), ("round()", "match"), ("floor().add(1).clamp(max=255)", "mismatch")],
)
def test_a_resized_pixel_may_be_rounded_or_cut_off(check, tmp_path, rounding, verdict):
    forward = f"""def forward(x):
        x = x.permute(0, 3, 1, 2).float()
        x = torch.nn.functional.interpolate(x, (37, 53), mode="bilinear")
        return x.permute(0, 2, 3, 1).{rounding}.byte()"""
    report = check(save_model(tmp_path, RESIZE), save_torch_bundle(tmp_path, forward))
    assert report.verdict == verdict, report.reason


def test_what_the_fallback_reference_gets_wrong_is_no_mismatch(check, tmp_path):
    graph = "g (float[2, 3, 4] x) => (float[2, 3, 4] y) { a = Add(x, x)  y = Softmax<axis = 1>(a) }"
    model = save_model(tmp_path, graph, opset=6)
    report = check(model, generate_beside(model))
    assert (report.reference, report.verdict) == ("onnx.reference", "inconclusive"), report.reason
    assert "old opset" in report.reason
