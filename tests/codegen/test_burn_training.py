"""A converted model trains under Burn's autodiff."""

import subprocess

import numpy as np

from tests.codegen.harness import burn, convert, model_of

_MAIN = """
#[path = "burn/src/lib.rs"]
pub mod model;

use burn::module::{Module, ModuleMapper, Param};
use burn::tensor::{Device, Gradients, Tensor};

struct Descend(Gradients, usize);

impl ModuleMapper for Descend {
    fn map_float<const D: usize>(&mut self, param: Param<Tensor<D>>) -> Param<Tensor<D>> {
        let Some(gradient) = param.val().grad(&self.0) else { return param };
        self.1 += 1;
        param.map(|old| Tensor::from_inner(old.inner() - gradient * 0.01).require_grad())
    }
}

fn main() {
    let device = Device::flex().autodiff();
    let mut model = model::Model::from_file("burn/model.bpk", &device);
    let x = Tensor::<2>::from_data([[1.0, -2.0, 0.5], [0.0, 1.0, 2.0]], &device);
    for _ in 0..2 {
        let loss = model.forward(x.clone()).square().mean();
        let mut step = Descend(loss.backward(), 0);
        model = model.map(&mut step);
        println!("{} {}", loss.into_scalar::<f32>(), step.1);
    }
}
"""


def test_a_gradient_step_reaches_the_weights_and_lowers_the_loss(tmp_path):
    text = """(float[N,3] x) => (y) {
        h = Gemm(x, w, b)  n = LayerNormalization(h, gamma)  g = Mul(n, gain)  m = Mul(g, mask)
        y = com.microsoft.DynamicQuantizeMatMul(m, codes, scale) }"""
    mask = np.float32([1, 0, 1, 1])
    weights = {"w": (3, 4), "b": (4,), "gamma": (4,), "gain": (4,), "mask": mask}
    weights |= {"codes": np.eye(4, dtype=np.int8) * 100, "scale": np.float32(0.01)}
    convert(model_of(text, weights=weights), tmp_path, "burn")
    (tmp_path / "main.rs").write_text(_MAIN)
    faults = burn.compile_program(tmp_path / "main.rs", "autodiff")
    assert not faults, "".join(fault["rendered"] for fault in faults)
    printed = subprocess.run([tmp_path / "main"], cwd=tmp_path, capture_output=True, text=True)
    assert printed.returncode == 0, printed.stderr
    before, trained, after, _ = map(float, printed.stdout.split())
    assert trained == 4  # All but the mask, which is a table, and the quantised layer.
    assert after < before
