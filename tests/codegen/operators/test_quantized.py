from dataclasses import replace

import numpy as np
import onnx
import pytest
from ml_dtypes import float8_e4m3fn, float8_e5m2, int4, uint4
from onnx.reference import ReferenceEvaluator
from safetensors.numpy import load_file

from tests.codegen.harness import Suite, case, convert, model_of, source_of
from tests.codegen.harness.pytorch import import_bundle
from unonnx.codegen.frontend.dequantizing.model import widen
from unonnx.errors import ConversionError

_random = np.random.default_rng(0)
f16, f32, i8, u8 = np.float16, np.float32, np.int8, np.uint8


def codes(dtype, *shape):
    low, high = {int4: (-8, 7), uint4: (0, 15)}.get(dtype) or (
        np.iinfo(dtype).min,
        np.iinfo(dtype).max,
    )
    return _random.integers(low, high, shape, endpoint=True).astype(dtype)


def scales(*shape, dtype=f32):
    return np.asarray(_random.uniform(0.01, 0.03, shape)).astype(dtype)


def by_reference(name, text, **options):
    """For what onnxruntime has no kernel for."""
    made = case(name, text, **options)
    with np.errstate(all="ignore"):
        made.expected = [ReferenceEvaluator(made.model).run(None, feed) for feed in made.feeds]
    return made


def on_codes(name, call, shape=(2, 4, 6, 6), dtype=u8, **weights):
    """An onnxruntime operator on the codes `x`, with scales and zero points for in and out."""
    middle = dtype(120 if dtype is u8 else -8)
    stored = {"s": f32(0.0213), "z": middle, "ys": f32(0.0171), "yz": middle + dtype(9)} | weights
    text = f"({dtype.__name__}{list(shape)} x) => (y) {{ y = com.microsoft.{call} }}"
    return case(name, text, weights=stored, inputs={"x": codes(dtype, *shape)})


def requantizing(weight, count):
    """Weights within 7 bits, since some CPUs' 8-bit kernels saturate on larger ones."""
    return {
        "s": f32(0.0213),
        "z": u8(120),
        "w": weight // 2,
        "ws": scales(*count),
        "wz": np.zeros(count, i8),
        "ys": f32(0.137),
        "yz": u8(131),
    }


def n_bits(name, bits=4, columns=64, zero=None, more="", outputs=5, **weights):
    blocks = -(-columns // 16)
    stored = {"w": codes(u8, outputs, blocks, 2 * bits), "s": scales(outputs * blocks)} | weights
    if zero:
        packed = codes(u8, outputs * -(-blocks * bits // 8))
        stored["z"] = packed if zero == "packed" else scales(outputs, blocks) * 300
    text = f"""(float[N,2,{columns}] x) => (y) {{
        y = com.microsoft.MatMulNBits<K={columns}, N={outputs}, bits={bits}, block_size=16>(
            x, w, s {", z" if zero else ""} {more}) }}"""
    return case(name, text, weights=stored, atol=1e-4 if bits == 8 else 1e-5)


def gathered(name, attributes, indices=((3, -1), (0, 2)), **weights):
    text = f"""(int64[2,2] i) => (y) {{
        y = com.microsoft.GatherBlockQuantized<block_size=16 {attributes}>(
            w, i, s {", z" * ("z" in weights)}) }}"""
    return case(name, text, weights=weights, inputs={"i": indices})


def gguf(name, elements, length):
    """Random bytes, but for their scales' exponents, so that the values stay finite."""
    data = codes(u8, 4, length)
    halves = {"q2_k": [81, 83], "q3_k": [109], "q6_k": [209], "mxfp4": []}.get(name, [1, 3])
    data[:, halves] &= 0xBF
    data[:, 0] = np.minimum(data[:, 0], 200)
    text = f"""(uint8[{data.size}] x) => (y) {{
        y = DequantizePacked<format="gguf:{name}", shape=[2,{2 * elements}]>(x) }}"""
    return by_reference(f"gguf_{name}", text, opset=29, inputs={"x": data.ravel()})


QDQ_LINEAR = case(
    "qdq_linear",
    """(float[N,6] x) => (y) {
        real = DequantizeLinear<axis=1>(w, ws, wz)
        q = QuantizeLinear(x, s, z)  d = DequantizeLinear(q, s, z)  y = MatMul(d, real) }""",
    weights=requantizing(codes(i8, 6, 4), [4]),
)
DYNAMIC_LINEAR = case(
    "dynamic_linear",
    """(float[N,300] x) => (y) {
        q, s, z = DynamicQuantizeLinear(x)  both = Mul(s, ws)  sums = MatMulInteger(q, w, z, wz)
        real = Cast<to=1>(sums)  scaled = Mul(real, both)  y = Add(scaled, b) }""",
    weights={"w": codes(u8, 300, 4), "ws": scales(4), "wz": codes(u8, 4), "b": (4,)},
)
FOUR_BITS = n_bits("four_bits")


class TestQuantized(Suite):
    snapshot = "quantized"
    cases = (
        QDQ_LINEAR,
        DYNAMIC_LINEAR,
        FOUR_BITS,
        case(
            "int4_in_blocks",
            """(float[N,8] x) => (y) {
                real = DequantizeLinear<axis=0, block_size=4>(w, s, z)  y = MatMul(x, real) }""",
            weights={"w": codes(int4, 8, 3), "s": scales(2, 3), "z": codes(int4, 2, 3)},
        ),
        case(
            "conv_integer",
            "(uint8[N,2,5,5] x) => (y) { y = ConvInteger<pads=[1,1,0,1]>(x, w, z, wz) }",
            weights={"w": codes(u8, 3, 2, 3, 3), "z": u8(7), "wz": u8(130)},
        ),
        case(
            "qlinear_conv_matmul",
            """(uint8[N,2,5,5] x) => (y) {
                h = QLinearConv(x, s, z, w, ws, wz, ys, yz, b)
                y = QLinearMatMul(h, s, z, m, s, z, ys, yz) }""",
            weights=requantizing(codes(i8, 3, 2, 3, 3), [3])
            | {"b": np.int32([900, -70, 5]), "m": codes(u8, 3, 4)},
        ),
        on_codes(
            "qgemm",
            "QGemm<transB=1, alpha=0.7>(x, s, z, w, ws, wz, b, ys, yz)",
            (3, 6),
            **requantizing(codes(i8, 4, 6), [4]),
            b=np.int32([900, -70, 5, 0]),
        ),
        on_codes(
            "elementwise",
            """QLinearAdd(x, s, z, b, ys, yz, ys, yz)""",
            b=codes(u8, 6),
        ),
        case(
            "qlinear_chain",
            """(uint8[2,3,4,4] x) => (y) {
                a = com.microsoft.QLinearMul(x, s, z, x, s, z, ys, z)
                b = com.microsoft.QLinearLeakyRelu<alpha=0.2>(x, s, z, ys, z)
                c = com.microsoft.QLinearConcat<axis=1>(s, z, a, ys, z, b, s, z)
                d = com.microsoft.QLinearSigmoid(c, s, z, ys, z)
                e = com.microsoft.QLinearAveragePool<kernel_shape=[3,3]>(d, s, z, ys, z)
                f = com.microsoft.QLinearGlobalAveragePool(e, s, z, ys, z)
                y = com.microsoft.DequantizeLinear(f, s, z) }""",
            weights={"s": f32(0.0213), "z": u8(120), "ys": f32(0.0171)},
            inputs={"x": codes(u8, 2, 3, 4, 4)},
        ),
        on_codes("softmax", "QLinearSoftmax<opset=13>(x, s, z, ys, yz)", ys=f32(1 / 256), yz=u8(0)),
        case(
            "fused_dynamic_products",
            """(float[N,6] x) => (y, v) {
                y = com.microsoft.DynamicQuantizeMatMul(x, w, ws, wz, b)
                q = com.microsoft.QuantizeLinear(x, s, z)
                v = com.microsoft.MatMulIntegerToFloat(q, w, s, ws, z, wz, b) }""",
            weights=requantizing(codes(i8, 6, 4), [4]) | {"b": (4,)},
        ),
        gathered("gather_packed", "", w=codes(u8, 5, 24), s=scales(5, 3), z=codes(u8, 5, 2)),
        by_reference(
            "pack_and_unpack",
            """(uint8[N,7] x) => (p, y) <int64 n = {7}> {
                p = Pack<bits=5>(x)  y = Unpack<bits=5>(p, n) }""",
            opset=29,
        ),
        gguf("q4_0", 32, 18),
        on_codes("where", "QLinearWhere(c, x, s, z, x, ys, z, ys, yz)", c=codes(u8, 6) > 128),
    )


class TestQuantizedVariations(Suite):
    cases = (
        case(
            "ties_and_limits",
            """(float[8] x) => (a, b, c, d) {
                a = QuantizeLinear(x, s)  b = QuantizeLinear(x, s, z8)
                c = QuantizeLinear(x, s, z16)  d = QuantizeLinear<output_dtype=5>(x, s) }""",
            weights={"s": f32(0.5), "z8": i8(-3), "z16": np.uint16(40001)},
            inputs={"x": [0.25, 0.75, -0.25, -1.25, 1e6, -1e6, 63.75, 0]},
        ),
        case(
            "rank_zero",
            "(float x) => (q, y) { q = QuantizeLinear(x, s, z)  y = DequantizeLinear(q, s, z) }",
            weights={"s": scales(1), "z": i8([3])},
        ),
        case(
            "other_scale_on_the_way_back",
            "(float[N] x) => (y) { q = QuantizeLinear(x, s, z)  y = DequantizeLinear(q, t, z) }",
            weights={"s": f32(0.02), "t": f32(0.05), "z": i8(3)},
        ),
        case(
            "run_time_scales_on_last_axis",
            """(float[N,M] x, float[M] s, int8[M] z) => (y) {
                q = QuantizeLinear<axis=-1>(x, s, z)  y = DequantizeLinear<axis=-1>(q, s, z) }""",
        ),
        case(
            "ragged_blocks",
            """(float[N,7] x) => (q) { q = QuantizeLinear<block_size=3>(x, s, z) }""",
            weights={"s": scales(3, 3), "z": codes(i8, 3, 3) // 4},
            inputs=[{}],
        ),
        case(
            "half",
            """(float16[N,3] x) => (q, y) {
                q = QuantizeLinear(x, s, z)  y = DequantizeLinear(q, s, z) }""",
            weights={"s": scales(3, dtype=np.float16), "z": i8([1, -4, 0])},
        ),
        case(
            "int32_bias",
            "(float[N,3] x) => (y) { b = DequantizeLinear<axis=0>(w, s)  y = Add(x, b) }",
            weights={"w": np.int32([70000, -3, 2**30]), "s": scales(3)},
        ),
        *(
            case(
                f"stored_{weight.dtype}",
                """(float[N,5] x) => (y) {
                    real = DequantizeLinear<axis=0>(w, s)  y = Gemm<transB=1>(x, real) }""",
                weights={"w": weight, "s": scales(3)},
            )
            for weight in (
                codes(uint4, 3, 5),
                codes(i8, 3, 5).astype(float8_e4m3fn),
                codes(i8, 3, 5).astype(float8_e5m2),
            )
        ),
        case(
            "dynamic_ranges",
            "(float[N] x) => (q, s, z) { q, s, z = DynamicQuantizeLinear(x) }",
            inputs=[{"x": x} for x in ([1, 2.5], [-3, -1], [0, 0], [-1, 0.3, 4])],
        ),
        case(
            "sums_beyond_float32",
            "(uint8[2,1001] a, uint8[1001,3] b) => (y) { y = MatMulInteger(a, b) }",
            inputs={"a": codes(u8, 2, 1001) | 0xF1, "b": codes(u8, 1001, 3) | 0xF1},
        ),
        case(
            "conv_sums_beyond_float32",
            "(uint8[1,99,3,4] x, uint8[2,99,3,3] w) => (y) { y = ConvInteger(x, w) }",
            inputs={"x": codes(u8, 1, 99, 3, 4) | 0xF1, "w": codes(u8, 2, 99, 3, 3) | 0xF1},
        ),
        case(
            "batches_and_vectors",
            """(int8[N,2,5] a, int8[5] v, int8 z) => (y, w) {
                y = MatMulInteger(a, v, z, z)  w = MatMulInteger(v, m, z) }""",
            weights={"m": codes(i8, 2, 5, 3) // 2},
        ),
        case(
            "same_padding_of_dynamic_size",
            """(uint8[1,4,N,M] x) => (y) {
                y = ConvInteger<auto_pad="SAME_UPPER", strides=[2,2], group=2>(x, w, z) }""",
            weights={"w": codes(u8, 4, 2, 3, 3), "z": u8(5)},
        ),
        case(
            "dynamic_conv",
            """(float[N,2,7] x) => (y) {
                q, s, z = DynamicQuantizeLinear(x)  both = Mul(s, ws)
                sums = ConvInteger(q, w, z, wz)  real = Cast<to=1>(sums)  y = Mul(real, both) }""",
            weights={"w": codes(u8, 3, 2, 3), "ws": f32(0.01), "wz": u8(128)},
        ),
        on_codes("signed_add", "QLinearAdd(x, s, z, x, ys, yz, ys, z)", dtype=i8),
        on_codes("mul", "QLinearMul(x, s, z, b, s, z, ys, yz)", b=codes(u8, 4, 1, 1)),
        on_codes("leaky_relu", "QLinearLeakyRelu(x, s, z, ys, yz)", dtype=i8),
        on_codes(
            "mean_channels_last", "QLinearGlobalAveragePool<channels_last=1>(x, s, z, ys, yz)"
        ),
        on_codes(
            "pool_channels_last",
            "QLinearAveragePool<kernel_shape=[2,3], pads=[1,1,0,1], channels_last=1>(x,s,z,ys,yz)",
        ),
        on_codes(
            "old_softmax",
            "QLinearSoftmax<opset=11, axis=1>(x, s, z, ys, yz)",
            (3, 2, 4),
            i8,
            ys=f32(1 / 256),
            yz=i8(-128),
        ),
        on_codes(
            "qgemm_to_float",
            "QGemm<transA=1>(x, s, z, w, ws, wz)",
            (6, 3),
            **requantizing(codes(i8, 6, 4), []),
        ),
        n_bits("ragged_with_zero_points_and_bias", 4, 40, "packed", ', "", b', b=(5,)),
        n_bits("float_zero_points", zero="float"),
        n_bits("many_outputs", outputs=300, zero="packed"),
        case(
            "four_bits_of_a_vector_in_half",
            """(float16[32] x) => (y) {
                h = com.microsoft.MatMulNBits<K=32, N=5, block_size=16>(x, w, s)
                y = Add(h, b) }""",
            weights={
                "w": codes(u8, 5, 2, 8),
                "s": scales(10, dtype=f16),
                "b": scales(5, dtype=f16),
            },
            atol=4e-3,
        ),
        case(
            "layers_that_run_twice_and_given_weights",
            """(float[N,16] x, uint8[16,1,8] v) => (y, u) {
                a = com.microsoft.MatMulNBits<K=16, N=16, block_size=16>(x, w, s)
                b = com.microsoft.MatMulNBits<K=16, N=16, block_size=16>(a, w, s)
                y = com.microsoft.MatMulNBits<K=16, N=16, block_size=16>(b, v, s, z, "", s)
                c = com.microsoft.DynamicQuantizeMatMul(x, m, t, mz)
                d = com.microsoft.DynamicQuantizeMatMul(x, m, s, "", s)  u = Add(c, d) }""",
            weights={"w": codes(u8, 16, 1, 8), "s": scales(16), "z": codes(u8, 16)}
            | {"m": codes(i8, 16, 16) // 2, "t": f32(0.01), "mz": i8(3)},
        ),
        case(
            "no_rows",
            """(float[N,M,16] x) => (y) {
                h = com.microsoft.MatMulNBits<K=16, N=16, block_size=16>(x, w, s, "", "", s)
                y = com.microsoft.DynamicQuantizeMatMul(h, m, s, "", s) }""",
            weights={"w": codes(u8, 16, 1, 8), "s": scales(16), "m": codes(i8, 16, 16) // 2},
            inputs={"x": np.zeros((2, 0, 16))},
            expected=[np.zeros((2, 0, 16), f32)],
        ),
        n_bits("two_bits", 2, zero="packed"),
        n_bits("eight_bits", 8, zero="packed"),
        gathered("gather_default_zero", "", w=codes(u8, 5, 16), s=scales(5, 2)),
        gathered("gather_outside", "", ((5, -6), (4, -5)), w=codes(u8, 5, 16), s=scales(5, 2)),
        gathered("gather_uint4", "", w=codes(uint4, 5, 20), s=scales(5, 2)),
        gathered(
            "gather_along_blocks",
            ", quantize_axis=0",
            w=codes(int4, 20, 3),
            s=scales(2, 3),
            z=codes(int4, 2, 3),
        ),
        by_reference(
            "nibbles_on_first_axis",
            """(uint8[5,N] x, int64 n) => (p, y) {
                p = Pack<bits=4, axis=0>(x)  y = Unpack<bits=4, axis=0>(p, n) }""",
            opset=29,
            inputs={"n": 5},
        ),
        by_reference(
            "wide_groups",
            """(uint8[2,N] x) => (p) { p = Pack<radix=10, group_size=18, output_type=12>(x) }""",
            opset=29,
        ),
        gguf("q4_1", 32, 20),
        gguf("q5_0", 32, 22),
        gguf("q5_1", 32, 24),
        gguf("q8_0", 32, 34),
        gguf("q8_1", 32, 36),
        gguf("q2_k", 256, 84),
        gguf("q3_k", 256, 110),
        gguf("q4_k", 256, 144),
        gguf("q5_k", 256, 176),
        gguf("q6_k", 256, 210),
        gguf("iq4_nl", 32, 18),
        gguf("mxfp4", 32, 17),
    )


@pytest.mark.parametrize("layer", [QDQ_LINEAR, DYNAMIC_LINEAR, FOUR_BITS], ids=lambda c: c.name)
def test_weights_keep_their_bytes_and_scales_are_not_trained(layer, tmp_path):
    folder = convert(layer.model, tmp_path, "pytorch")
    (original,) = (tensor for tensor in layer.model.graph.initializer if tensor.name == "w")
    (file,) = folder.glob("*.safetensors")
    assert original.raw_data in [tensor.tobytes() for tensor in load_file(file).values()]
    assert {name for name, _ in import_bundle(folder).load().named_parameters()} <= {"b"}


def test_a_pair_with_equal_scales_is_one_call():
    assert "= fake_quantize(" in source_of(QDQ_LINEAR.model).replace("return ", "= ")


@pytest.mark.parametrize(
    ("text", "weights", "reason"),
    [
        ("y = QuantizeLinear(x, s, z)", {"z": np.array(0, int4)}, "int4 is not supported"),
        ("y = QuantizeLinear<output_dtype=17>(x, s)", {}, "float8e4m3fn is not supported"),
        ("y = Transpose(w)", {"w": codes(int4, 2, 2)}, "int4 is not supported"),
        ("y = CastLike(x, w)", {"w": codes(uint4, 2)}, "uint4 is not supported"),
        ("y = QuantizeLinear<axis=0>(x, t)", {"t": scales(3)}, "must be equal"),
        ("y = MatMulInteger(x, x)", {}, "8-bit integers"),
        (
            'y = com.microsoft.MatMulNBits<K=4, N=1, block_size=16>(x, w, s, "", g)',
            {"w": codes(u8, 1, 1, 8), "g": np.int32([0, 1, 0, 1])},
            "g_idx",
        ),
        ("y = Pack<bits=9>(w)", {"w": codes(u8, 4)}, "1 to 8 bits"),
        (
            'y = DequantizePacked<format="gguf:iq1_s", shape=[256]>(w)',
            {"w": codes(u8, 50)},
            "gguf:iq1_s",
        ),
        (
            "y = com.microsoft.MatMulNBits<K=4, N=1, bits=3, block_size=16>(x, w, s)",
            {"w": codes(u8, 1, 1, 6)},
            "bits=3",
        ),
    ],
)
def test_refusals(text, weights, reason):
    stored = {"s": f32(0.5)} | weights
    with pytest.raises(ConversionError, match=reason):
        source_of(model_of(f"(float[4] x) => (y) {{ {text} }}", opset=29, weights=stored))


# Those that onnxruntime runs, but for some with indices or values out of range.
_WIDENED = [
    each
    for each in TestQuantized.cases + TestQuantizedVariations.cases
    if each.model.opset_import[0].version <= 23
    and each.name not in ("no_rows", "layers_that_run_twice_and_given_weights")
    and each.name not in ("gather_outside", "qlinear_chain", "run_time_scales_on_last_axis")
]


@pytest.mark.parametrize("case", _WIDENED, ids=lambda case: case.name)
def test_the_float_form_is_within_rounding_of_the_file(case, tmp_path):
    onnx.save(case.model, tmp_path / "model.onnx")
    (tmp_path / "wide").mkdir()
    widened = widen(tmp_path / "model.onnx", tmp_path / "wide")
    results = replace(case, model=onnx.load(widened.file), expected=None).references()
    for outputs, references in zip(results, case.references(), strict=True):
        for actual, expected in zip(outputs, map(np.asarray, references), strict=True):
            assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
            step = 1 if expected.dtype.kind in "iu" else 0.02 * np.abs(expected).max()
            np.testing.assert_allclose(actual.astype(float), expected.astype(float), atol=step)
