"""Quantised linear layers in PyTorch: their kernels, and what a user may do to a packed layer."""

import copy
import json
import os
import subprocess
import sys

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

from tests.codegen.harness import case, convert, source_of
from tests.codegen.harness.pytorch import import_bundle

_random = np.random.default_rng(0)


def _bytes(*shape, dtype=np.uint8):
    return _random.integers(256, size=shape).astype(dtype)


def blocks(name, outputs=70, bits=4, size=32, level=0, is_full=False, inputs=128):
    count = -(-inputs // size)
    weights = {
        "w": _bytes(outputs, count, size * bits // 8),
        "s": _random.uniform(0.01, 0.03, outputs * count).astype(np.float32),
    }
    if is_full:
        weights |= {"z": _bytes(outputs, -(-count * bits // 8)), "b": (outputs,)}
    text = f"""(float[N,M,{inputs}] x) => (y) {{
        y = com.microsoft.MatMulNBits<K={inputs}, N={outputs}, bits={bits}, block_size={size},
            accuracy_level={level}>(x, w, s {', z, "", b' * is_full}) }}"""
    return case(name, text, weights=weights)


def dynamic(name, dtype, channels, has_zero_point):
    """Weights within 7 bits, since some CPUs' 8-bit kernels saturate on larger ones."""
    weights = {
        "w": _bytes(128, 70, dtype=dtype) // 2,
        "s": np.asarray(_random.uniform(0.01, 0.03, channels), np.float32),
        "z": np.asarray(_bytes(*channels, dtype=dtype) // 2 * has_zero_point, dtype),
        "b": (70,),
    }
    text = "(float[N,M,128] x) => (y) { y = com.microsoft.DynamicQuantizeMatMul(x, w, s, z, b) }"
    return case(name, text, weights=weights)


def static(name, dtype):
    weights = {"w": _bytes(128, 70, dtype=dtype) // 2, "wz": _bytes(70, dtype=dtype) // 8}
    weights |= {"s": np.float32(0.02), "z": dtype(9), "ws": np.full(70, 0.01, np.float32)}
    text = """(float[N,M,128] x) => (y) {
        q = QuantizeLinear(x, s, z)  y = com.microsoft.MatMulIntegerToFloat(q, w, s, ws, z, wz) }"""
    return case(name, text, weights=weights)


ROUNDED = blocks("rounded", level=4, is_full=True)
EXACT = blocks("exact", is_full=True)
INT8 = dynamic("int8", np.int8, [70], False)
BLOCKS = [
    ROUNDED,
    EXACT,
    blocks("rounded_in_slices", outputs=640, size=128, level=3),
    blocks("exact_in_slices", outputs=2101, inputs=40),
    blocks("small_blocks", size=16, level=4),
    blocks("two_bits", bits=2, is_full=True),
    blocks("eight_bits", bits=8, is_full=True),
]
LAYERS = [
    *BLOCKS,
    INT8,
    dynamic("int8_with_zero_point", np.int8, [], True),
    dynamic("uint8", np.uint8, [70], True),
    dynamic("uint8_without_zero_point", np.uint8, [], False),
    static("static_int8", np.int8),
    static("static_uint8", np.uint8),
]


def _each(layers):
    return pytest.mark.parametrize("layer", layers, ids=lambda layer: layer.name)


@pytest.fixture(scope="module")
def bundle_of(tmp_path_factory):
    folders = {}

    def bundle_of(layer):
        if layer.name not in folders:
            folders[layer.name] = convert(layer.model, tmp_path_factory.mktemp("q"), "pytorch")
        return folders[layer.name]

    return bundle_of


def _input(layer, rows=3):
    width = layer.feeds[0]["x"].shape[-1]
    return torch.randn(2, rows, width, generator=torch.Generator().manual_seed(0))


def _plain(model, x):
    """A gradient rules out every kernel."""
    return model(x.clone().requires_grad_()).detach()


def _error(actual, expected):
    return float((actual.double() - expected).norm() / expected.norm())


def _allowed(layer):
    return 5e-3 if layer.name.startswith("rounded") else 2e-6


def _has_kernel(layer, module):
    if layer not in BLOCKS:
        return module.HAS_INT8_KERNEL
    capability = torch.backends.cpu.get_cpu_capability()
    return capability in ("AVX2", "AVX512") or not layer.name.startswith("rounded")


@_each(LAYERS)
def test_the_kernel_gives_the_plain_result_without_making_floats_of_the_weights(layer, bundle_of):
    module, x = import_bundle(bundle_of(layer)), _input(layer)
    if not _has_kernel(layer, module):
        pytest.skip("torch has no kernel for this processor")
    model = module.load()
    expected = _plain(model, x)
    module.block_matmul = module.without_autocast = None
    assert _error(model(x), expected) < _allowed(layer)
    strided = x.transpose(0, 2).contiguous().transpose(0, 2)
    assert torch.equal(model(strided), model(x))


@_each([layer for layer in LAYERS if not layer.name.startswith(("rounded", "small"))])
def test_the_plain_path_gives_onnxruntimes_result(layer, bundle_of):
    model = import_bundle(bundle_of(layer)).load()
    for feed, (expected,) in zip(layer.feeds, layer.references(), strict=True):
        assert _error(_plain(model, torch.from_numpy(feed["x"])), torch.tensor(expected)) < 2e-6


@pytest.mark.parametrize(
    "values", [[-1, 1], [0, 0], [2, 3], [-3, -2], [-0.1, 0.1], [1e-30, -3e-30], [-255, 0.5, 1.5]]
)
def test_the_kernel_rounds_ties_and_odd_ranges_as_the_plain_path_does(values, bundle_of):
    model = import_bundle(bundle_of(INT8)).load()
    x = torch.tensor(values, dtype=torch.float32).repeat(128)[:128].view(1, 1, 128)
    assert torch.equal(model(x), _plain(model, x))
    x[0, 0, 5] = torch.nan
    assert model(x).isnan().all()


@_each(BLOCKS)
def test_the_state_dict_is_the_file_however_the_layer_is_packed(layer, bundle_of, tmp_path):
    folder = bundle_of(layer)
    save_file(import_bundle(folder).load().state_dict(), tmp_path / "saved")
    saved, stored = load_file(tmp_path / "saved"), load_file(folder / "weights.safetensors")
    torch.testing.assert_close(saved, stored, rtol=0, atol=0)


@_each([ROUNDED, EXACT])
@pytest.mark.parametrize("assign", [False, True])
def test_other_weights_reach_the_kernel_and_stay_as_they_were_given(layer, assign, bundle_of):
    module, x = import_bundle(bundle_of(layer)), _input(layer)
    model = module.load()
    other = {key: tensor.flip(0) for key, tensor in model.state_dict().items()}
    given, expected = copy.deepcopy(other), model(x).flip(-1)
    assert _error(torch.func.functional_call(model, other, x), expected) < _allowed(layer)
    for loaded in (model, module.Model()):
        loaded.load_state_dict(given, assign=assign)
        assert _error(loaded(x), expected) < 1e-6
        assert _error(copy.deepcopy(loaded)(x), expected) < 1e-6
    torch.testing.assert_close(given, other, rtol=0, atol=0)


@_each([ROUNDED, EXACT, INT8])
def test_sizes_types_and_devices(layer, bundle_of):
    module, x = import_bundle(bundle_of(layer)), _input(layer)
    model, many = module.load(), _input(layer, 200)
    expected = _plain(model, x)
    assert model(x[:0]).shape == (0, 3, 70)
    assert _error(model(many), _plain(model, many)) < 2e-6
    with torch.autocast("cpu"):
        assert _error(model(x), expected) < 0.02
    for dtype, allowed in ((torch.bfloat16, 0.02), (torch.float16, 0.01), (torch.float64, 2e-6)):
        for cast in (module.load(dtype=dtype), module.load().to(dtype)):
            assert cast(x.to(dtype)).dtype == dtype
            assert _error(cast(x.to(dtype)), expected) < allowed
    assert model.to("meta")(x.to("meta")).shape == expected.shape


@_each([ROUNDED, EXACT, INT8])
def test_gradients_pass_a_packed_layer(layer, bundle_of):
    model, x = import_bundle(bundle_of(layer)).load(), _input(layer).requires_grad_()
    model(x).sum().backward()
    # One-hot rows are rounded exactly, and give the rows of the matrix.
    matrix = _plain(model, torch.eye(128)[None]) - _plain(model, torch.zeros(1, 128, 128))
    assert _error(x.grad, matrix.sum(-1).expand_as(x)) < 1e-4


@_each([ROUNDED, EXACT, INT8, LAYERS[-1]])
def test_it_compiles_whole_and_exports_for_any_size(layer, bundle_of):
    model, x, other = import_bundle(bundle_of(layer)).load(), _input(layer), _input(layer, 300)
    torch.compiler.reset()
    compiled = torch.compile(model, fullgraph=True, backend="aot_eager")
    assert _error(compiled(x), _plain(model, x)) < _allowed(layer)
    program = torch.export.export(model, (x,), dynamic_shapes=({1: torch.export.Dim("rows")},))
    assert _error(program.module()(other), _plain(model, other)) < _allowed(layer)


@pytest.mark.parametrize(
    ("layer", "kernel"), [(ROUNDED, "_weight_int4pack_mm_for_cpu"), (INT8, "_int_mm")]
)
@pytest.mark.parametrize("fault", ["gone", "changed"])
def test_a_private_kernel_may_go_or_change(layer, kernel, fault, bundle_of, monkeypatch):
    real = getattr(torch, kernel)
    monkeypatch.delattr(torch, kernel)
    if fault == "changed":
        monkeypatch.setattr(torch, kernel, lambda *given: real(*given) + 1, raising=False)
    model, x = import_bundle(bundle_of(layer)).load(), _input(layer)
    assert torch.equal(model(x), _plain(model, x))


_ELSEWHERE = """
import torch, model
loaded, x, expected = torch.load("pickled", weights_only=False)
assert loaded.linear.tile == 32
assert (loaded(x) - expected).norm() < 1e-3 * expected.norm()
"""


def test_a_model_that_is_pickled_on_one_processor_runs_on_another(bundle_of, monkeypatch):
    if torch.backends.cpu.get_cpu_capability() != "AVX512":
        pytest.skip("this processor has only one layout")
    folder, x = bundle_of(ROUNDED), _input(ROUNDED)
    monkeypatch.setitem(sys.modules, "model", module := import_bundle(folder))
    torch.save((model := module.load(), x, model(x)), folder / "pickled")
    environment = os.environ | {"ATEN_CPU_CAPABILITY": "avx2"}
    subprocess.run([sys.executable, "-c", _ELSEWHERE], cwd=folder, env=environment, check=True)


TIED = case(
    "tied",
    """(int64[N] i) => (y) <int64[2] rows = {6, 32}> {
        table = Reshape(w, rows)
        x = com.microsoft.GatherBlockQuantized<block_size=32>(table, i, s)
        y = com.microsoft.MatMulNBits<K=64, N=6, block_size=32>(x, w, s) }""",
    weights={"w": _bytes(6, 2, 16), "s": (6, 2)},
    inputs={"i": [5, 0]},
    atol=1e-3,
)


def test_a_head_that_is_tied_to_the_embedding_is_a_layer_with_traced_weights(bundle_of):
    assert "= BlockLinearFloat32(64, 6," in source_of(TIED.model)
    keys = json.loads((bundle_of(TIED) / "weights_map.json").read_text())["keys"]
    tables = [json.dumps(sources) for key, sources in keys.items() if "zero_point" not in key]
    assert len(tables) == 4
    assert not any("computed" in table for table in tables)
