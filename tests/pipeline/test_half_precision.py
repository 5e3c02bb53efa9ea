"""Weights stored as float16: what is rounded, and how the verdict treats it."""

import numpy as np
import onnx
from safetensors.numpy import load_file, save_file

import unonnx
from tests.codegen.harness import model_of
from tests.pipeline.network import build_network
from unonnx.validation.validate import validate


def generated(folder, model):
    onnx.save(model, folder / "model.onnx")
    report = unonnx.generate(folder / "model.onnx", folder / "bundle", precision="half")
    return report, load_file(folder / "bundle" / "weights.safetensors")


def checked(folder, report, helpers):
    return validate(folder / "model.onnx", folder / "bundle", report, helpers)


def test_the_report_gives_the_saving_and_the_cost(tmp_path, helpers):
    report, weights = generated(tmp_path, build_network(0))
    assert {array.dtype.name for array in weights.values()} == {"float16"}
    report = checked(tmp_path, report, helpers)
    assert report.verdict == "match", report.reason
    half = report.half_precision
    assert (half.tensors, half.bytes_saved) == (len(weights), 2 * report.parameter_count)
    assert 2e-5 < half.rms_relative < 2e-3
    assert any(f"{half.max_absolute:.2g}" in note for note in report.notes)


def test_a_fault_is_still_found(tmp_path, helpers):
    report, weights = generated(tmp_path, build_network(0))
    weights["blocks.2.up.weight"] = weights["blocks.2.up.weight"] * np.float16(1.02)
    save_file(weights, tmp_path / "bundle" / "weights.safetensors")
    report = checked(tmp_path, report, helpers)
    assert (report.verdict, report.divergence.module) == ("mismatch", "blocks.2.up")


def test_a_cost_beyond_the_tolerance_is_a_mismatch(tmp_path, helpers):
    weight = np.random.default_rng(0).normal(0, 1, (4, 4)).astype(np.float32)
    text = "(float[N,4] x) => (y) { a = MatMul(x, w)  b = MatMul(x, v)  y = Sub(a, b) }"
    report, _ = generated(tmp_path, model_of(text, weights={"w": weight, "v": weight * 1.002}))
    report = checked(tmp_path, report, helpers)
    assert report.verdict == "mismatch"
    assert "rounding of its weights to float16" in report.reason


def test_what_float16_cannot_hold_stays_exact(tmp_path):
    weights = {
        "plain": np.float32([0.1, 0.2]),
        "huge": np.float32([[1e5, 1], [1, 1]]),
        "tiny": np.float32([1e-7, 2e-7]),
        "mask": np.float32([0, -3e38]),
    }
    text = """(float[N,2] x) => (y) {
        a = Mul(x, plain)  b = MatMul(a, huge)  c = Mul(b, tiny)  y = Max(c, mask) }"""
    _, stored = generated(tmp_path, model_of(text, weights=weights))
    assert len(stored) >= 3
    assert [name for name, array in stored.items() if array.dtype == np.float16] == ["plain"]


def test_a_float16_model_keeps_its_own_tolerance(tmp_path):
    report, _ = generated(tmp_path, build_network(0, np.float16))
    assert report.half_precision is None
    assert "changed nothing" in report.notes[0]
