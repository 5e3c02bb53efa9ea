"""Operators that nobody knows become typed functions, which work once they are filled in."""

import subprocess

import numpy as np
import onnx
import pytest
import torch

from tests.codegen.harness import burn, convert, model_of, pytorch, source_of
from tests.codegen.harness.bundles import SOURCES
from tests.codegen.harness.snapshots import assert_snapshot, essence
from tests.codegen.harness.suite import SNAPSHOTS
from unonnx.errors import ConversionError

GRAPH = """(float[N,3] x) => (y, counts) <float[N,3] a, int64[N] counts> {
    a = local.ScaleShift<scale=2.5, mode="fast">(x, shift)
    b = local.ScaleShift<scale=-1.0, mode="exact">(a, shift)
    c, counts = local.Count<axes=[1], table=float[2] {1, 2}>(b)
    y = Relu(c) }"""
SHIFT = np.float32([1, 2, 3])
_MAIN = """
#[path = "burn/src/lib.rs"]
pub mod model;

use burn::tensor::{Device, Tensor};

fn main() {
    let device = Device::flex();
    let model = model::Model::from_file("burn/model.bpk", &device);
    let (y, counts) = model.forward(Tensor::<2>::from_data([[1.0, -2.0, -4.0]], &device));
    let y: Vec<f32> = y.into_data().iter().collect();
    println!("{y:?} {}", counts.into_scalar::<i64>());
}
"""


def bundle_for(folder, target, model=None):
    model = model or model_of(GRAPH, weights={"shift": SHIFT})
    return convert(model, folder, target, allow_custom_ops=True)


def fill_in(file, bodies):
    source = file.read_text()
    for placeholder, body in bodies.items():
        assert source.count(placeholder) == 1
        source = source.replace(placeholder, body)
    file.write_text(source)


@pytest.mark.parametrize("target", SOURCES)
def test_snapshot(target, tmp_path):
    source = (bundle_for(tmp_path, target) / SOURCES[target]).read_text()
    assert_snapshot(essence(source, target) + "\n", SNAPSHOTS / f"custom.{target}.txt")


def test_pytorch_runs_once_it_is_filled_in(tmp_path):
    bundle, x = bundle_for(tmp_path, "pytorch"), torch.tensor([[1.0, -2.0, -4.0]])
    assert pytorch.lint([bundle]) == ""
    with pytest.raises(NotImplementedError, match="custom_scale_shift"):
        pytorch.import_bundle(bundle).load()(x)
    bodies = {
        'raise NotImplementedError("custom_scale_shift")': "return input_0 * scale + input_1",
        'raise NotImplementedError("custom_count")': "return x, (x > 0).sum(axes)",
    }
    fill_in(bundle / "model.py", bodies)
    y, counts = pytorch.import_bundle(bundle).load()(x)
    assert (y.tolist(), counts.tolist()) == ([[0, 5, 10]], [2])


def test_burn_builds_and_runs_once_it_is_filled_in(tmp_path):
    bundle = bundle_for(tmp_path, "burn")
    (tmp_path / "main.rs").write_text(_MAIN)

    def run():
        faults = burn.compile_program(tmp_path / "main.rs")
        assert not faults, "".join(fault["rendered"] for fault in faults)
        return subprocess.run([tmp_path / "main"], cwd=tmp_path, capture_output=True, text=True)

    assert "not yet implemented: custom_scale_shift" in run().stderr
    count = "(x.clone(), x.greater_elem(0).int().sum_dim(axes[0] as usize).flatten(0, 1))"
    bodies = {
        'todo!("custom_scale_shift")': "input_0 * scale + input_1.unsqueeze()",
        'todo!("custom_count")': count,
    }
    fill_in(bundle / "src" / "lib.rs", bodies)
    assert run().stdout == "[0.0, 5.0, 10.0] 2\n"


def test_text_in_names_and_attributes_stays_text(tmp_path):
    text = '"); \\ {0} // \'\n"""\x01层'
    model = model_of("(float[2] x) => (y) { y = local.Op(x) }")
    node = model.graph.node[0]
    node.op_type = text
    node.attribute.extend(onnx.helper.make_attribute(name, text) for name in (text, "x", "if"))
    bundle = bundle_for(tmp_path, "pytorch", model)
    fill_in(bundle / "model.py", {"raise NotImplementedError(": "return locals(), ("})
    arguments, _ = pytorch.import_bundle(bundle).load()(torch.ones(2))
    assert list(arguments.values())[1:] == [text] * 3
    assert not burn.Batch([bundle_for(tmp_path, "burn", model)], tmp_path).faults


@pytest.mark.parametrize(
    ("node", "reason"),
    [
        ("local.Op()", "doesn't give the type of 'y'"),
        ("local.Op<body=b () => (float[2] z) { z = Relu(x) }>(x)", "attribute 'body'"),
    ],
)
def test_what_cannot_be_typed_is_refused(node, reason):
    with pytest.raises(ConversionError, match=reason):
        source_of(model_of(f"(float[2] x) => (y) {{ y = {node} }}"), allow_custom_ops=True)


def test_known_operators_are_still_checked():
    model = model_of("(float[2] x) => (y) { a = local.Op(x)  y = Relu<odd=1>(a) }")
    with pytest.raises(ConversionError) as caught:
        source_of(model, allow_custom_ops=True)
    assert [blocker.operator for blocker in caught.value.blockers] == ["Relu"]
