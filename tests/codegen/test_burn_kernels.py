"""The CPU kernels that a crate ships, and how they get into it."""

import os
import re
import subprocess
import tomllib
from pathlib import Path

import numpy as np
import pytest

from tests.codegen.harness import Suite, burn, case, convert, model_of
from tests.support import require_program
from unonnx.codegen.burn.kernel_source import kernel_source

NAMES = re.findall(r"(?m)^pub fn (\w+)", (burn.KERNELS / "kernels.rs").read_text())
TESTS = Path(__file__).with_name("kernel_tests.rs")
GATED = "(float[N,4] x) => (y) { h = MatMul(x, w)  y = Gelu(h) }"


def _layers(name, **options):
    random = np.random.default_rng(0)
    return [
        case(
            f"floats_{name}",
            """(float[N,2,6,W] x) => (y) { c = Conv<pads=[1,1,1,1]>(x, filters)
            p = MaxPool<kernel_shape=[2,1]>(c)  t = Transpose<perm=[0,1,3,2]>(p)
            h = MatMul(t, w)  g = Gelu(h)  y = Softmax(g) }""",
            weights={"filters": (3, 2, 3, 3), "w": (5, 4)},
            options=options,
        ),
        case(
            f"codes_{name}",
            """(float[N,64] x) => (y, z) {
            y = com.microsoft.MatMulNBits<K=64, N=3, block_size=32>(x, packed, scales)
            z = com.microsoft.DynamicQuantizeMatMul(x, codes, scale) }""",
            weights={
                "packed": random.integers(0, 256, (3, 2, 16), np.uint8),
                "scales": (6,),
                "codes": random.integers(-60, 60, (64, 3), np.int8),
                "scale": np.float32(0.01),
            },
            options=options,
        ),
    ]


class TestWithAndWithoutKernels(Suite):
    cases = (*_layers("with"), *_layers("without", kernels=False))


def assert_compiles(main, *features, flags=()):
    faults = burn.compile_program(main, *features, flags=flags)
    assert not faults, "".join(fault["rendered"] for fault in faults)


def test_kernels_agree_with_burn(tmp_path):
    main = tmp_path / "main.rs"
    main.write_text(f'include!("{burn.KERNELS}/kernels.rs");\n#[path = "{TESTS}"]\nmod tests;\n')
    assert_compiles(main, "kernels", flags=["--test", "-Copt-level=1", "-Cdebug-assertions"])
    environment = os.environ | {"RAYON_NUM_THREADS": "3"}
    done = subprocess.run([tmp_path / "main"], capture_output=True, text=True, env=environment)
    assert done.returncode == 0, done.stdout
    assert f" {TESTS.read_text().count('#[test]')} passed" in done.stdout


@pytest.mark.parametrize("features", [["kernels"], []], ids=["on", "without std"])
def test_each_kernel_comes_with_what_it_needs_and_no_more(tmp_path, features):
    for name in NAMES:
        (tmp_path / f"{name}.rs").write_text(kernel_source({name}))
    head = "" if features else "#![no_std]\n"
    (tmp_path / "lib.rs").write_text(head + "".join(f"pub mod {name};\n" for name in NAMES))
    assert_compiles(tmp_path / "lib.rs", *features, flags=["--crate-type=lib", "--emit=metadata"])


def test_the_kernels_are_formatted():
    style = f"--config-path={burn.TEMPLATE / 'rustfmt.toml'}"
    command = [require_program("rustfmt"), "--edition=2024", "--check", style, TESTS]
    done = subprocess.run([*command, *burn.KERNELS.glob("*.rs")], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout


@pytest.mark.parametrize(
    ("options", "file"),
    [
        ({}, "src/kernels.rs"),
        ({"kernels": False}, None),
        ({"single_file": True}, None),
        ({"single_file": True, "kernels": True}, "model.rs"),
    ],
)
def test_a_bundle_has_only_the_kernels_that_it_calls(tmp_path, options, file):
    bundle = convert(model_of(GATED, opset=20, weights={"w": (4, 4)}), tmp_path, "burn", **options)
    sources = {p.relative_to(bundle).as_posix(): p.read_text() for p in bundle.rglob("*.rs")}
    assert [name for name, text in sources.items() if "pulp" in text] == [file] * bool(file)
    assert any("kernels::" in text for text in sources.values()) == bool(file)
    assert {name for name in NAMES if f"pub fn {name}" in sources.get(file, "")} == (
        {"linear", "gelu"} if file else set()
    )
    manifest = tomllib.loads((bundle / "Cargo.toml").read_text())
    assert ("pulp" in manifest["dependencies"]) == ("kernels" in manifest["features"]) == bool(file)
