from dataclasses import replace

import numpy as np
import pytest

from tests.codegen.harness import Suite, case, convert, model_of, pytorch, source_of
from unonnx.errors import ConversionError


def _dft(name, shape, kind, axis=1, length=None):
    """Held to NumPy in double precision, since onnxruntime's own transform is less exact."""
    x = np.random.default_rng(0).normal(0, shape[axis] ** -0.5, shape).astype(np.float32)
    signal = x.astype(float) @ [1, 1j] if shape[-1] == 2 else x[..., 0].astype(float)
    y = getattr(np.fft, kind)(signal, length, axis)
    parts = [y] if kind == "irfft" else [y.real, y.imag]
    attributes = f"inverse={int(kind[0] == 'i')}, onesided={int('r' in kind)}"
    text = f"""(float{list(shape)} x) => (y) {{
        y = DFT<{attributes}>(x, {"length" if length else ""}, axis) }}"""
    weights = {"axis": np.array(axis)} | ({"length": np.array(length)} if length else {})
    expected = [np.stack(parts, -1).astype(np.float32)]
    return case(name, text, weights=weights, inputs={"x": x}, expected=expected)


def _stft(name, shape, operands, onesided=1):
    text = f"""(float[{shape}] x) => (y) <int64 step = {{2}}, int64 length = {{4}}> {{
        y = STFT<onesided={onesided}>(x, step, {operands}) }}"""
    return case(name, text, weights={"window": (4,)})


def _window(op, periodic):
    text = f"(float[N] x) => (y) {{ size = Size(x)  y = {op}Window<periodic={periodic}>(size) }}"
    return case(f"{op.lower()}_{periodic}", text)


def _mel(name, count, length, rate, low, high):
    text = f"""(int64 count) => (y) <int64 length = {{{length}}}, int64 rate = {{{rate}}},
        float low = {{{low}}}, float high = {{{high}}}> {{
            y = MelWeightMatrix(count, length, rate, low, high) }}"""
    return case(name, text, inputs={"count": count})


class TestSignals(Suite):
    snapshot = "signals"
    cases = (
        _dft("real", (2, 12, 1), "rfft"),
        _dft("back_to_real", (2, 7, 2), "irfft"),
        _stft("short_time", "N,L,1", "window"),
        *(_window(op, 1) for op in ("Hann", "Hamming", "Blackman")),
        _mel("mel", 10, 64, 8000, 20.0, 3800.0),
    )


class TestMoreSignals(Suite):
    cases = (
        _dft("complex", (2, 7, 3, 2), "fft"),
        _dft("inverse", (2, 3, 8, 2), "ifft", axis=2),
        _dft("inverse_of_real", (2, 6, 1), "ifft"),
        _dft("first_axis", (5, 3, 1), "fft", axis=0),
        _dft("extended", (2, 5, 1), "rfft", length=9),
        _dft("cut", (2, 9, 2), "fft", length=4),
        _dft("back_to_odd_length", (2, 5, 2), "irfft", length=9),
        _dft("back_from_too_many_bins", (2, 9, 2), "irfft", length=6),
        _dft("long", (2, 1100, 1), "rfft", length=1200),
        _dft("long_inverse", (2, 513, 2), "irfft"),
        _dft("long_prime", (1, 521, 2), "fft"),
        case("any_length", "(float[N,L,2] x) => (y) { y = DFT<axis=-2>(x) }", opset=17),
        _stft("without_window", "N,L,1", ", length"),
        _stft("without_last_axis", "N,L", "window, length"),
        _stft("both_sides", "N,L,1", "window", onesided=0),
        _stft("of_complex", "N,L,2", ", length", onesided=0),
        *(_window(op, 0) for op in ("Hann", "Hamming", "Blackman")),
        _mel("mel_with_crowded_bins", 80, 400, 16000, 0.0, 8000.0),
    )


@pytest.mark.parametrize(
    ("shape", "node", "reason"),
    [
        ("1,8,3", "DFT(x)", "the size 1 or 2"),
        ("1,8,2", "DFT<onesided=1>(x)", "takes a real signal"),
        ("1,8,1", "DFT<axis=2>(x)", "not an axis of the signal"),
    ],
)
def test_refusals(shape, node, reason):
    with pytest.raises(ConversionError, match=reason):
        source_of(model_of(f"(float[{shape}] x) => (y) {{ y = {node} }}", opset=17))


def _phase(spectrum):
    text = f"""(float[1,8,2] x) => (y) <int64 zero = {{0}}, int64 one = {{1}}> {{
        z = {spectrum}(x)  real = Gather<axis=2>(z, zero)  imaginary = Gather<axis=2>(z, one)
        ratio = Div(imaginary, real)  y = Atan(ratio) }}"""
    return case("phase", text, inputs={"x": np.tile([1, 1], (1, 8, 1))})


def test_the_phase_of_an_empty_bin_is_finite(tmp_path):
    steady = _phase("DFT")
    [[angles]] = pytorch.run(steady, convert(steady.model, tmp_path, "pytorch"))
    np.testing.assert_allclose(angles, [[np.pi / 4, *[0] * 7]], atol=1e-6)


def test_other_quotients_are_not_guarded():
    assert "where" in source_of(_phase("DFT").model)
    assert "where" not in source_of(_phase("Relu").model)


def _angle(name, length, axis=1, declared=None):
    """The angle of a real signal's spectrum, as PyTorch's exporter spells it."""
    shape = [4, 3, 3, 1]
    shape[axis] = length
    x = np.random.default_rng(0).normal(0, 1, shape).astype(np.float32)
    shape[axis] = declared or length
    text = f"""(float[{",".join(map(str, shape))}] x) => (y)
        <int64 first = {{0}}, int64 second = {{1}}, float zero = {{0}}, float pi = {{3.1415927}}> {{
        z = DFT<onesided=1, axis={axis}>(x)
        real = Gather<axis=3>(z, first)  imaginary = Gather<axis=3>(z, second)
        ratio = Div(imaginary, real)  slope = Atan(ratio)
        above = Greater(imaginary, zero)  up = Add(slope, pi)  down = Sub(slope, pi)
        turned = Where(above, up, down)  left = Less(real, zero)
        y = Where(left, turned, slope) }}"""
    spectrum = np.fft.rfft(x[..., 0].astype(float), axis=axis)
    angles = np.angle(spectrum).astype(np.float32)
    angles[(spectrum.imag == 0) & (spectrum.real < 0)] = np.pi
    if length.bit_count() == 1:  # There onnxruntime is exact, and the graph says -pi.
        np.moveaxis(angles, axis, 0)[0] *= -1
    return case(name, text, opset=17, inputs={"x": x}, expected=[angles])


class TestAngles(Suite):
    cases = (
        _angle("even_length", 20),
        _angle("odd_length", 9, axis=2),
        _angle("power_of_two", 16),
        _angle("any_length", 8, declared="L"),
    )


def test_the_first_bin_of_a_power_of_two_keeps_onnxruntimes_angle():
    angle = _angle("power_of_two", 16)
    [[exact]] = replace(angle, expected=None).references()
    assert exact[:, 0].min() < -3
    np.testing.assert_allclose(angle.expected[0][0][:, 0], exact[:, 0], atol=1e-6)


def test_an_angle_is_both_guarded_and_settled():
    source = source_of(_angle("even_length", 20).model)
    assert "prefer_positive_pi(" in source
    assert ", 1.0, " in source
    assert "prefer_positive_pi" not in source_of(_phase("DFT").model)
