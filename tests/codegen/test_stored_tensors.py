"""Tensors on their way from a model, or a file beside it, into both weights formats."""

import numpy as np
import onnx
import pytest
from ml_dtypes import bfloat16, float8_e4m3fn, int2, int4, uint4
from safetensors.torch import load_file

from tests.codegen.harness import Suite, case, convert, model_of, pytorch
from tests.codegen.harness.bundles import SOURCES
from unonnx.codegen import generate
from unonnx.codegen.frontend.loading import load_model
from unonnx.codegen.frontend.tensors import read_array
from unonnx.errors import ConversionError
from unonnx.options import Options

_random = np.random.default_rng(0)


def narrow(dtype, low, high):
    """An odd number of elements, so that the last byte is half full."""
    weight = _random.integers(low, high, (3, 5)).astype(np.float32)
    x = _random.normal(0, 1, (3, 5)).astype(np.float32)
    return case(
        np.dtype(dtype).name,
        "(float[3,5] x) => (y) { real = DequantizeLinear(w, s)  y = Add(x, real) }",
        opset=25,
        weights={"w": weight.astype(dtype), "s": np.float32(0.5)},
        inputs={"x": x},
        expected=[x + weight / 2],
    )


def everywhere():
    made = case(
        "everywhere",
        """(float[N,3] x, bool c) => (y) {
            h = MatMul(x, w)
            g = If(c) <
                then_branch = a () => (float[N,3] t) <float[3] inner = {1, 2, 3}> {
                    t = Mul(h, inner) },
                else_branch = b () => (float[N,3] e) {
                    k = Constant<value = float[3] {4, 5, 6}>()  e = Add(h, k) }>
            y = local.Shift(g) }""",
        functions="""<domain: "local", opset_import: ["" : 21]> Shift (x) => (y) {
            k = Constant<value = float[3] {7, 8, 9}>()  y = Sub(x, k) }""",
        weights={"w": (3, 3)},
        inputs=[{"c": True}, {"c": False}],
    )
    then, otherwise = (entry.g for entry in made.model.graph.node[1].attribute)
    nodes = (otherwise.node[0], made.model.functions[0].node[0])
    for tensor in (then.initializer[0], *(node.attribute[0].t for node in nodes)):
        # Only raw data is ever moved out of a model.
        raw = onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(tensor), tensor.name)
        tensor.CopyFrom(raw)
    return made


NARROW = (
    narrow(int4, -8, 8),
    narrow(uint4, 0, 16),
    narrow(int2, -2, 2),
    narrow(float8_e4m3fn, -9, 9),
)


@pytest.mark.parametrize("one_file", [True, False])
@pytest.mark.parametrize("inline", [everywhere(), *NARROW], ids=lambda made: made.name)
def test_external_data_gives_the_same_bundle(inline, one_file, tmp_path):
    model = onnx.ModelProto.FromString(inline.model.SerializeToString())
    onnx.save(
        model,
        tmp_path / "model.onnx",
        save_as_external_data=True,
        all_tensors_to_one_file=one_file,
        size_threshold=0,
        convert_attribute=True,
    )
    moved = (tmp_path / "model.onnx").read_bytes().count(b"location")
    assert moved == (4 if inline.name == "everywhere" else 2)
    for target in SOURCES:
        (tmp_path / target).mkdir()
        generate(tmp_path / "model.onnx", tmp_path / target, target, Options())
        expected = convert(inline.model, tmp_path / "inline", target)
        for file in (expected / SOURCES[target], *expected.glob("weights.*")):
            assert (
                tmp_path / target / file.relative_to(expected)
            ).read_bytes() == file.read_bytes()
    inline.verify(pytorch.run(inline, tmp_path / "pytorch"))


def test_large_tensors_stay_in_the_file_until_they_are_read(tmp_path):
    weights = {name: _random.normal(0, 1, (200, 200)).astype(np.float32) for name in "uvw"}
    weights |= {"small": np.float32([1, 2]), "packed": np.ones((601, 301), int4)}
    model = model_of("(float[N,200] x) => (y) { y = MatMul(x, w) }", weights=weights)
    listed = onnx.helper.make_tensor("v", onnx.TensorProto.FLOAT, [200, 200], weights["v"])
    model.graph.initializer[1].CopyFrom(listed)
    onnx.save(model, tmp_path / "real.onnx")
    # A model hub's cache links to its files.
    (tmp_path / "cache").mkdir()
    (link := tmp_path / "cache" / "model.onnx").symlink_to(tmp_path / "real.onnx")
    loaded = load_model(link)
    assert loaded.ByteSize() < 1.1 * weights["v"].nbytes
    assert [tensor.name for tensor in loaded.graph.initializer] == list(weights)
    for tensor in loaded.graph.initializer:
        np.testing.assert_array_equal(read_array(tensor, link.parent), weights[tensor.name])
    for each in (loaded, model):
        each.graph.ClearField("initializer")
    assert loaded == model


@pytest.mark.parametrize("damage", ["cut", "short tensor"])
def test_a_large_damaged_file_is_refused(damage, tmp_path):
    model = model_of("(float[N,200] x) => (y) { y = MatMul(x, w) }", weights={"w": (200, 200)})
    if damage == "short tensor":
        model.graph.initializer[0].raw_data = model.graph.initializer[0].raw_data[:-4]
    (tmp_path / "model.onnx").write_bytes(
        model.SerializeToString()[: -999 * (damage == "cut") or None]
    )
    with pytest.raises(ConversionError, match="damaged"):
        generate(tmp_path / "model.onnx", tmp_path, "pytorch", Options())


def layers(name, dtype, tolerance):
    """A layer's weight, its bias and a loose tensor. Small numbers keep bfloat16 exact."""
    x, w, b, g = (_random.integers(-3, 4, shape) for shape in ((2, 3), (3, 4), 4, (2, 4)))
    w = w + 2.0**-40 * (dtype is np.float64)  # Float32 would lose this.
    return case(
        name,
        f"({name}[2,3] x) => (y) {{ h = MatMul(x, w)  a = Add(h, b)  y = Mul(a, g) }}",
        weights={"w": w.astype(dtype), "b": b.astype(dtype), "g": g.astype(dtype)},
        inputs={"x": x},
        expected=[((x @ w + b) * g).astype(dtype)],
        rtol=tolerance,
        atol=tolerance,
    )


class TestWeightTypes(Suite):
    cases = (
        layers("bfloat16", bfloat16, 0),
        layers("float16", np.float16, 0),
        layers("double", np.float64, 1e-14),
        *NARROW,
    )


@pytest.mark.parametrize(("name", "dtype"), [("bfloat16", bfloat16), ("double", np.float64)])
def test_safetensors_keep_every_bit(name, dtype, tmp_path):
    """The rows are transposed in bands, of which the last is short."""
    weight = _random.normal(0, 1, (300, 5)).astype(dtype)
    model = model_of(f"({name}[N,300] x) => (y) {{ y = MatMul(x, w) }}", weights={"w": weight})
    (stored,) = load_file(convert(model, tmp_path, "pytorch") / "weights.safetensors").values()
    assert pytorch.to_numpy(stored).T.tobytes() == weight.tobytes()
