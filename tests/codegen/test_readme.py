"""Each block of a bundle's README runs unchanged, with only the packages that it names."""

import os
import re
import shlex
import subprocess
import sys
from importlib import metadata

import numpy as np
from packaging.requirements import Requirement
from safetensors.numpy import load_file

from tests.codegen.harness import burn, convert, model_of

_HALF = np.random.default_rng(0).normal(0, 0.5, (4, 4)).astype(np.float16)
_MODELS = {
    "encoder": model_of(
        """(int64[batch,seq] input_ids, int64[batch,seq] attention_mask) => (best, y) {
        e = Gather(table, input_ids)  m = Cast<to=1>(attention_mask)  u = Unsqueeze(m, last)
        y = Mul(e, u)  best = ArgMax<axis=2>(y) }""",
        weights={"table": (5, 4), "last": np.int64([2])},
    ),
    "decoder": model_of(
        """(int64[batch,seq] ids, float[batch,"past + seq"] mask, float[batch,past,width] cache)
        => (y, present) { e = Gather(table, ids)  present = Concat<axis=1>(cache, e)
        u = Unsqueeze(mask, last)  y = Mul(present, u) }""",
        weights={"table": (5, 4), "last": np.int64([2])},
    ),
    "image": model_of(
        """(float[1,3,H,W] x) => (y) { c = Conv<strides=[40,40]>(x, w)
        p = MaxPool<kernel_shape=[3,3]>(c)  g = GlobalAveragePool(p)
        y = BatchNormalization(g, scale, bias, mean, variance) }""",
        weights={"w": (2, 3, 5, 5), "scale": (2,), "bias": (2,), "mean": (2,)}
        | {"variance": np.float32([1, 2])},
    ),
    "float16": model_of("(float16[N,4] x) => (y) { y = MatMul(x, w) }", weights={"w": _HALF}),
    "weightless": model_of("(bool[N] a, int32 b) => (y) { c = Cast<to=6>(a)  y = Div(c, b) }"),
}
_RUN_BLOCKS = """
import os, runpy, sys
for block in sys.argv[1:]:
    os.chdir(os.path.dirname(block))
    sys.path[0] = os.getcwd()
    runpy.run_path(block)
"""


def blocks(bundle, language):
    return re.findall(
        rf"^```{language}\n(.*?)^```", (bundle / "README.md").read_text(), re.M | re.S
    )


def link_packages(wanted, folder, extras=("",), linked=None):
    """Make `folder` hold what pip would install, by links to this environment's copies."""
    linked = set() if linked is None else linked
    for requirement in map(Requirement, wanted):
        marker = requirement.marker
        if requirement in linked or (
            marker and not any(marker.evaluate({"extra": e}) for e in extras)
        ):
            continue
        linked.add(requirement)
        package = metadata.distribution(requirement.name)
        assert requirement.specifier.contains(package.version, prereleases=True)
        for top in {file.parts[0] for file in package.files} - {"..", "__pycache__"}:
            if not (folder / top).exists():
                (folder / top).symlink_to(package.locate_file(top))
        link_packages(package.requires or (), folder, ("", *requirement.extras), linked)


def test_the_python_blocks_run(tmp_path):
    scripts, bundles = [], {}
    for name, model in _MODELS.items():
        bundles[name] = bundle = convert(model, tmp_path / name, "pytorch", name=name)
        assert len(blocks(bundle, "python")) == (1 if name == "weightless" else 2)
        for at, block in enumerate(blocks(bundle, "python")):
            scripts.append(bundle / f"block{at}.py")
            scripts[-1].write_text(block)
    (line,) = {block for bundle in bundles.values() for block in blocks(bundle, "sh")}
    pip, install, *wanted = shlex.split(line)
    assert (pip, install) == ("pip", "install")
    (packages := tmp_path / "packages").mkdir()
    link_packages(wanted, packages)
    assert not (packages / "onnx").exists()
    done = subprocess.run(
        [sys.executable, "-S", "-c", _RUN_BLOCKS, *scripts],
        env=os.environ | {"PYTHONPATH": str(packages)},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    for name in _MODELS.keys() - {"weightless"}:
        before, after = (
            load_file(bundles[name] / f"{n}.safetensors") for n in ("weights", "tuned")
        )
        assert all(np.isfinite(array).all() for array in after.values())
        assert any((before[key] != after[key]).any() for key in before)


def test_an_axis_that_is_a_sum_keeps_its_plus(tmp_path):
    bundle = convert(_MODELS["decoder"], tmp_path, "pytorch")
    for file in ("README.md", "model.py"):
        assert "float32 [batch, past + seq]" in (bundle / file).read_text()


def test_the_rust_block_runs(tmp_path):
    names = ("decoder", "float16", "weightless")
    source, calls = "", ""
    for name in names:
        bundle = convert(_MODELS[name], tmp_path / name, "burn", name=name)
        block, _training = blocks(bundle, "rust")
        library = f'#[path = "{bundle}/src/lib.rs"]\npub mod {name};\n'
        source += f"{library}mod use_{name} {{\nuse crate::{name};\n{block}"
        source += "pub fn run() { main().unwrap() }\n}\n"
        calls += f'std::env::set_current_dir("{bundle}").unwrap(); use_{name}::run();'
    (tmp_path / "main.rs").write_text(f"{source}fn main() {{ {calls} }}")
    faults = burn.compile_program(tmp_path / "main.rs", manifest_dir=".")
    assert not faults, "".join(fault["rendered"] for fault in faults)
    done = subprocess.run([tmp_path / "main"], capture_output=True, text=True)
    assert done.stdout.splitlines() == ["[2, 16, 4]", "[2, 4]", "[8]"], done.stderr
