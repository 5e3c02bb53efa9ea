"""`step`, `stream` and `generate` in Burn, run by one program."""

import json
import subprocess

import numpy as np
import pytest

from tests.codegen.decoders import models
from tests.codegen.harness import burn, convert

pytestmark = pytest.mark.xdist_group("burn_decoders")

_BUILDS = {"interleaved": models.interleaved, "grouped": models.grouped, "merged": models.merged}
_PROMPTS = [[3, 1, 4, 1, 5], [9, 2], [6]]
_MAIN = """
use burn::tensor::{DType, Device, Int, Tensor};

fn show(name: &str, tokens: Tensor<2, Int>) {
    let [_, length] = tokens.dims();
    let tokens: Vec<i64> = tokens.into_data().iter().collect();
    println!("{name} {:?}", tokens.chunks(length).collect::<Vec<_>>());
}

fn main() {
    let device = &Device::flex();
    let ids = || Tensor::from_data([[3, 1, 4, 1, 5], [7, 7, 7, 9, 2], [7, 7, 7, 7, 6]], device);
    let mask = Tensor::<2, Int>::from_data([[1; 5], [0, 0, 0, 1, 1], [0, 0, 0, 0, 1]], device);

    let model = grouped::Model::from_file("grouped/burn/model.bpk", device);
    let attention_mask = Some(mask.clone());
    let options = grouped::GenerateOptions { attention_mask, ..Default::default() };
    show("grouped", model.generate(ids(), 6, options));

    let model = interleaved::Model::from_file("interleaved/burn/model.bpk", device);
    let padded = interleaved::GenerateOptions { attention_mask: Some(mask), ..Default::default() };
    show("interleaved", model.generate(ids(), 6, padded.clone()));
    let eos_token_id = std::env::args().skip(1).map(|token| token.parse().unwrap()).collect();
    let options = interleaved::GenerateOptions { eos_token_id, pad_token_id: Some(23), ..padded };
    println!("ended {:?}", model.stream(ids(), 6, options).collect::<Vec<_>>());
    device.seed(0);
    for (name, top_k, top_p) in [("top_k", Some(3), None), ("top_p", None, Some(0.5))] {
        let usual = interleaved::GenerateOptions::default();
        let drawn = interleaved::GenerateOptions { temperature: Some(2.0), top_k, top_p, ..usual };
        show(name, model.generate(Tensor::full([1000, 1], 6, (device, DType::I64)), 1, drawn));
    }

    let model = merged::Model::from_file("merged/burn/model.bpk", device);
    let states = (Tensor::arange(0..64, device).float()).sin().reshape([1, 4, 16]);
    let start = || Tensor::from_data([[0, 5]], device);
    show("merged", model.generate(start(), 6, states.clone(), Default::default()));
    let (_, cache) = model.step(start(), Vec::new(), None, states.clone(), None);
    let (logits, _) = model.step(start(), cache, None, states, None);
    println!("step {:?}", logits.into_data().iter().collect::<Vec<f32>>());
}
"""
_STATES = np.sin(np.arange(64, dtype=np.float32)).reshape(1, 4, 16)


@pytest.fixture(scope="module")
def oracles():
    return {name: models.Oracle(build()) for name, build in _BUILDS.items()}


@pytest.fixture(scope="module")
def free(oracles):
    return [oracles["interleaved"].continued(prompt, 6)[-6:] for prompt in _PROMPTS]


@pytest.fixture(scope="module")
def ends(free):
    return [row[at] for row, at in zip(free, (0, 2, 4), strict=True)]


@pytest.fixture(scope="module")
def printed(tmp_path_factory, ends):
    folder = tmp_path_factory.mktemp("decoders")
    for name, build in _BUILDS.items():
        convert(build(), folder / name, "burn", single_file=True)
    modules = "".join(f'pub mod {n} {{ include!("{n}/burn/model.rs"); }}\n' for n in _BUILDS)
    (folder / "main.rs").write_text(modules + _MAIN)
    faults = burn.compile_program(folder / "main.rs")
    assert not faults, "".join(fault["rendered"] for fault in faults)
    command = [folder / "main", *map(str, ends)]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    lines = (line.partition(" ") for line in done.stdout.splitlines())
    return {name: json.loads(text) for name, _, text in lines}


@pytest.mark.parametrize("name", ["interleaved", "grouped"])
def test_each_sample_of_a_padded_batch_goes_on_as_it_would_alone(printed, oracles, name):
    for row, prompt in zip(printed[name], _PROMPTS, strict=True):
        assert row[5 - len(prompt) :] == oracles[name].continued(prompt, 6)


def test_cross_attention_takes_the_encoders_output(printed, oracles):
    assert printed["merged"] == [oracles["merged"].continued([0, 5], 6, states=_STATES)]
    expected = oracles["merged"].logits([0, 5, 0, 5], states=_STATES)
    np.testing.assert_allclose(printed["step"], expected, rtol=1e-3, atol=1e-4)


def test_samples_end_one_by_one(printed, free, ends):
    kept = [row[: min(row.index(end) for end in ends if end in row) + 1] for row in free]
    longest = max(map(len, kept))
    expected = [row + [23] * (longest - len(row)) for row in kept]
    assert np.transpose(printed["ended"]).tolist() == expected


@pytest.mark.parametrize("name", ["top_k", "top_p"])
def test_draws_follow_their_settings(printed, oracles, name):
    chances = np.exp(oracles["interleaved"].logits([6]) / 2)
    order = np.argsort(-chances)
    count = (
        3 if name == "top_k" else np.searchsorted(chances[order].cumsum(), chances.sum() / 2) + 1
    )
    chances[order[count:]] = 0
    drawn = np.bincount(np.array(printed[name])[:, 1], minlength=models.VOCABULARY) / 1000
    np.testing.assert_array_equal(drawn > 0, chances > 0)
    np.testing.assert_allclose(drawn, chances / chances.sum(), atol=0.05)
