"""Two Burn bundles in an application's workspace, used as their READMEs say."""

import re
import shutil

import numpy as np
import onnx
import onnxruntime

import unonnx
from tests.codegen.harness import model_of
from tests.codegen.harness.burn import TEMPLATE
from tests.support import require_program
from unonnx.processes import cargo

_MODELS = {
    "encoder": model_of(
        """(float[N,3] x) => (y) { h = Gemm(x, w, b)  g = Gelu(h)
        y = BatchNormalization(g, scale, bias, mean, variance) }""",
        weights={"w": (3, 2), "b": (2,), "scale": (2,), "bias": (2,), "mean": (2,)}
        | {"variance": np.float32([1, 2])},
    ),
    "head": model_of("(float[N,2] x) => (y) { y = MatMul(x, w) }", weights={"w": (2, 1)}),
}
_X = [[1.0, -2.0, 0.5], [0.0, 1.0, 2.0], [3.0, 0.0, -1.0]]
# safetensors brings the features that the shared build of Burn has.
_MANIFEST = """[workspace]

[package]
name = "app"
edition = "2024"

[dependencies]
encoder = { path = "models/encoder", features = ["autodiff"] }
head = { path = "models/head" }
safetensors = "0.8"
"""
_MAIN = """
use burn::tensor::{Device, Tensor};
use encoder::{Model, WEIGHTS_FILE, burn};

fn encode(model: &Model, device: &Device) -> Tensor<2> {
    model.forward(Tensor::from_data(INPUT, device))
}

fn loss_of_a_batch(model: &Model, device: &Device) -> Tensor<1> {
    (encode(model, device) - 3.0).square().mean()
}

fn show(name: &str, y: Tensor<2>) {
    println!("{name} {:?}", y.into_data().iter().collect::<Vec<f32>>());
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    std::env::set_current_dir(std::env::args().nth(1).unwrap())?;
    let (plain, recording) = (Device::default(), Device::default().autodiff());
    let model = Model::from_file(WEIGHTS_FILE, &plain);
    let head = head::Model::from_file(head::WEIGHTS_FILE, &plain);
    show("loaded", encode(&model, &plain));
    show("head", head.linear.forward(encode(&model, &plain)));
    let waiting = Model::from_file(WEIGHTS_FILE, &recording);
    show("autodiff", encode(&waiting, &recording));
    show("training", encode(&waiting.train(), &recording));
    TRAINING
    show("weight", model.valid().linear.weight.val());
    show("trained", encode(&model.valid(), &plain));
    show("reloaded", encode(&Model::from_file("trained.bpk", &plain), &plain));
    Ok(())
}
"""


def test_an_application_runs_trains_saves_and_reloads(tmp_path):
    require_program("cargo")
    for name, model in _MODELS.items():
        onnx.save(model, tmp_path / f"{name}.onnx")
        unonnx.generate(tmp_path / f"{name}.onnx", tmp_path / "models" / name, "burn", name=name)
    readme = (tmp_path / "models" / "encoder" / "README.md").read_text()
    _, training = re.findall(r"^```rust\n(.*?)^```", readme, re.M | re.S)
    (tmp_path / "src").mkdir()
    main = _MAIN.replace("INPUT", str(_X)).replace("TRAINING", training)
    (tmp_path / "src" / "main.rs").write_text(main)
    (tmp_path / "Cargo.toml").write_text(_MANIFEST)
    shutil.copy(TEMPLATE / "Cargo.lock", tmp_path)
    cargo.build_dependencies("autodiff")
    locked = cargo._run("cargo", "update", "--workspace", f"--manifest-path={tmp_path}/Cargo.toml")
    assert locked.returncode == 0, locked.stderr
    with cargo.exclusive_target_dir(tmp_path):
        try:
            done = cargo.cargo("run", tmp_path, "--", str(tmp_path))
        finally:
            cargo.cargo("clean", tmp_path, *(f"--package={name}" for name in _MODELS))
    assert done.returncode == 0 and "warning" not in done.stderr, done.stderr

    lines = (line.split(" ", 1) for line in done.stdout.splitlines())
    found = {name: np.fromstring(text[1:-1], sep=",").reshape(3, -1) for name, text in lines}
    encoded = np.float32(_X)
    for name, shown in (("encoder", "loaded"), ("head", "head")):
        session = onnxruntime.InferenceSession(tmp_path / f"{name}.onnx")
        (encoded,) = session.run(None, {"x": encoded})
        np.testing.assert_allclose(found[shown], encoded, atol=1e-5)
    np.testing.assert_allclose(found["autodiff"], found["loaded"], atol=1e-5)
    assert np.abs(found["training"] - found["loaded"]).max() > 0.01
    assert np.abs(found["trained"] - found["loaded"]).max() > 0.01
    weight = next(t for t in _MODELS["encoder"].graph.initializer if t.name == "w")
    assert 1e-4 < np.abs(found["weight"] - onnx.numpy_helper.to_array(weight)).max() < 0.01
    np.testing.assert_array_equal(found["reloaded"], found["trained"])
