"""Models from PyTorch's two exporters come back as classes and loops, under their own names."""

import io
import os
import re
import subprocess
import sys
import warnings
from functools import cache
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
import torch.nn.functional as F
from safetensors.torch import load_file
from torch import nn

from tests.codegen.harness import Case, Suite, case, convert, source_of
from tests.codegen.harness.bundles import Bundles
from tests.codegen.harness.pytorch import arguments_of, as_tuple, import_bundle, lint


class Block(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.norm = nn.LayerNorm(16)
        self.qkv = nn.Linear(16, 48)
        self.up = nn.Linear(16, width)
        self.down = nn.Linear(width, 16)

    def forward(self, x, past_key, past_value, bias):
        batch, length, _ = x.shape
        parts = self.qkv(self.norm(x)).chunk(3, -1)
        query, key, value = (p.reshape(batch, length, 2, 8).transpose(1, 2) for p in parts)
        key, value = torch.cat([past_key, key], 2), torch.cat([past_value, value], 2)
        weights = (query @ key.transpose(-1, -2) / 8**0.5 + bias).softmax(-1)
        x = x + (weights @ value).transpose(1, 2).reshape(batch, length, 16)
        return x + self.down(F.gelu(self.up(x))), key, value


class Decoder(nn.Module):
    """Blocks of two widths, a key/value cache, and a head that is tied to the embedding."""

    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(20, 16)
        self.blocks = nn.ModuleList(Block(width) for width in (32, 32, 64))

    def forward(self, ids, mask, *past):
        x, present = self.embed(ids), []
        bias = (1 - mask[:, None, None].float()) * -1e4
        for block, key, value in zip(self.blocks, past[::2], past[1::2], strict=True):
            x, *kept = block(x, key, value, bias)
            present += kept
        return F.linear(x, self.embed.weight), *present


class Residual(nn.Module):
    def __init__(self, channels):
        super().__init__()
        self.norm = nn.BatchNorm2d(channels)
        self.conv = nn.Conv2d(channels, channels, 3, padding=1)
        self.gain = nn.Parameter(torch.rand(channels, 1, 1))

    def forward(self, x):
        return x + self.conv(F.silu(self.norm(x))) * self.gain


class Tower(nn.Module):
    """Its `refine` is one module that runs three times."""

    def __init__(self):
        super().__init__()
        self.stem = nn.Conv2d(3, 4, 3)
        self.act = nn.ReLU()
        self.body = nn.Sequential(*(Residual(4) for _ in range(3)))
        self.refine = nn.Sequential()
        self.refine.a, self.refine.act, self.refine.b = nn.Linear(4, 6), nn.Tanh(), nn.Linear(6, 4)

    def forward(self, image):
        x = self.body(self.act(self.stem(image))).mean((2, 3))
        for _ in range(3):
            x = self.refine(x)
        return x


def _decoder_feed(batch, length, past):
    feed = {
        "ids": torch.randint(20, (batch, length)),
        "mask": torch.ones(batch, past + length).long(),
    }
    feed["mask"][0, 0] = 0
    names = [f"past_{kind}_{layer}" for layer in range(3) for kind in ("key", "value")]
    return feed | {name: torch.randn(batch, 2, past, 8) for name in names}


@cache
def exported(name, exporter):
    """The original module, and its case."""
    torch.manual_seed(0)
    if name == "decoder":
        module, feeds = Decoder(), [_decoder_feed(2, 3, 4), _decoder_feed(3, 1, 6)]
        axes = [{0: "batch", 1: "length"}, {0: "batch", 1: "total"}, *[{0: "batch", 2: "past"}] * 6]
        outputs = ["logits", *(key.replace("past", "present") for key in list(feeds[0])[2:])]
        shapes = (*axes[:2], tuple(axes[2:]))
    else:
        module, outputs = Tower(), ["features"]
        feeds = [{"image": torch.randn(2, 3, 8, 9)}, {"image": torch.randn(3, 3, 6, 5)}]
        shapes = axes = [{0: "batch", 2: "height", 3: "width"}]
    for key, tensor in module.state_dict().items():
        if tensor.is_floating_point():
            tensor.add_(
                torch.rand_like(tensor) * 0.1 if "var" in key else torch.randn_like(tensor) * 0.1
            )
    call = (module.eval(), tuple(feeds[0].values()))
    names = {"input_names": list(feeds[0]), "output_names": outputs}
    with warnings.catch_warnings(action="ignore"):
        if exporter == "dynamo":
            model = torch.onnx.export(*call, dynamic_shapes=tuple(shapes), **names).model_proto
        else:
            file, dynamic = io.BytesIO(), dict(zip(feeds[0], axes, strict=True))
            torch.onnx.export(
                *call, file, dynamo=False, opset_version=13, dynamic_axes=dynamic, **names
            )
            model = onnx.load_from_string(file.getvalue())
    arrays = [{key: tensor.numpy() for key, tensor in feed.items()} for feed in feeds]
    return module, Case(f"{name}_{exporter}", model, arrays)


def anonymous(model):
    """The model as an exporter that keeps no names would write it."""
    model = onnx.ModelProto.FromString(model.SerializeToString())
    kept = {"", *(entry.name for entry in (*model.graph.input, *model.graph.output))}
    numbers = {}

    def renamed(name):
        return name if name in kept else f"t{numbers.setdefault(name, len(numbers))}"

    for tensor in model.graph.initializer:
        tensor.name = renamed(tensor.name)
    for node in model.graph.node:
        node.name, node.input[:], node.output[:] = (
            "",
            map(renamed, node.input),
            map(renamed, node.output),
        )
    return model


MODELS = [(name, exporter) for name in ("decoder", "tower") for exporter in ("legacy", "dynamo")]
each_model = pytest.mark.parametrize("model", MODELS, ids="_".join)
each_exporter = pytest.mark.parametrize("exporter", ["legacy", "dynamo"])
pytestmark = pytest.mark.xdist_group("exported")


def _without_names(name):
    example = exported(name, "legacy")[1]
    return Case(f"{name}_anonymous", anonymous(example.model), example.feeds)


@pytest.mark.parametrize("target", ["pytorch", "burn"])
def test_exported_models_run_right(target, tmp_path):
    cases = [exported(*model)[1] for model in MODELS] + [*map(_without_names, ("decoder", "tower"))]
    bundles = Bundles(cases, tmp_path, target)
    for example in cases:
        example.verify(bundles.run(example))
    if target == "pytorch":  # A Burn bundle is built by clippy, and checked by rustfmt.
        assert lint(bundles.folders.values()) == ""


@each_model
def test_weights_keep_their_names_and_values(model, tmp_path):
    module, example = exported(*model)
    stored = load_file(convert(example.model, tmp_path, "pytorch") / "weights.safetensors")
    original = module.state_dict()
    assert stored.keys() == original.keys()
    torch.testing.assert_close(stored, original)


@each_exporter
def test_blocks_share_a_class_and_the_cache_passes_through_their_loop(exporter):
    model = exported("decoder", exporter)[1].model
    python, rust = source_of(model), source_of(model, "burn")
    block, _ = re.findall(r"^class (\w+)", python, re.MULTILINE)
    assert f"[*({block}(32) for _ in range(2)), {block}(64)]" in python
    assert "for index, block in enumerate(self.blocks):" in python
    assert "past_keys[index], past_values[index]" in python
    assert f"blocks: Vec<{block}>," in rust
    assert "for (index, block) in self.blocks.iter().enumerate() {" in rust


@each_exporter
def test_a_module_that_runs_three_times_is_one_module(exporter):
    source = source_of(exported("tower", exporter)[1].model)
    assert "for _ in range(3):\n            x = self.refine(x)" in source


def test_blocks_are_found_without_names():
    source = source_of(_without_names("tower").model)
    assert "nn.ModuleList(ResidualBlock() for _ in range(3))" in source
    assert source.count("nn.BatchNorm2d") == 1
    decoder = source_of(_without_names("decoder").model)
    assert decoder.count("F.scaled_dot_product_attention") == 1


def _long_model():
    """300 operators in an order that never repeats."""
    kinds = np.random.default_rng(0).choice(["Sin", "Tanh", "Erf", "Softsign", "Add", "Mul"], 300)
    steps = [
        f"v{at + 1} = {kind}(v{at}{', w' + str(at) if kind in ('Add', 'Mul') else ''})"
        for at, kind in enumerate(kinds)
    ]
    weights = {f"w{at}": (4,) for at, kind in enumerate(kinds) if kind in ("Add", "Mul")}
    return case("long", f"(float[N,4] v0) => (v300) {{ {' '.join(steps)} }}", weights=weights)


class TestLongModel(Suite):
    cases = (_long_model(),)


def _branch(name):
    steps = f'["/{name}/Mul"] {name}p = Mul(x, {name}w)  ["/{name}/Add"] {name}y = Add({name}p, x)'
    return f"{name} () => ({name}y) {{ {steps} }}"


class TestBranchesOfModules(Suite):
    """The two calls look alike, and only their modules' weights differ."""

    cases = (
        case(
            "alike",
            f"""(bool c, float[N,3] x) => (y) {{
                y = If(c) <then_branch = {_branch("a")}, else_branch = {_branch("b")}> }}""",
            weights={"aw": (3,), "bw": (3,)},
            inputs=[{"c": True}, {"c": False}],
        ),
    )


def test_what_does_not_repeat_is_cut_into_stages():
    functions = source_of(_long_model().model).split("def ")
    assert max(len(function.splitlines()) for function in functions) < 40


@each_model
def test_the_result_behaves_as_a_module(model, tmp_path):
    module, example = exported(*model)
    bundle = import_bundle(convert(example.model, tmp_path, "pytorch"))
    converted, arguments = bundle.load(), arguments_of(example, example.feeds[0])
    buffers = {name for name, _ in converted.named_buffers()}
    assert buffers == {name for name, _ in module.named_buffers()}

    expected = as_tuple(module(*arguments))
    program = torch.export.export(converted, tuple(arguments))
    torch.testing.assert_close(
        as_tuple(program.module()(*arguments)), expected, rtol=1e-4, atol=1e-4
    )

    doubles = [a.double() if a.is_floating_point() else a for a in arguments]
    wide = as_tuple(bundle.load().double()(*doubles))
    torch.testing.assert_close(wide, [e.double() for e in expected], rtol=1e-4, atol=1e-4)

    elsewhere = as_tuple(bundle.load().to("meta")(*(a.to("meta") for a in arguments)))
    assert {tensor.device.type for tensor in elsewhere} == {"meta"}


@each_model
def test_fine_tuning_reaches_every_parameter_and_lowers_the_loss(model, tmp_path):
    example = exported(*model)[1]
    converted = import_bundle(convert(example.model, tmp_path, "pytorch")).load().train()
    arguments = arguments_of(example, example.feeds[0])
    optimizer = torch.optim.Adam(converted.parameters(), 0.01)
    losses = []
    for _ in range(30):
        optimizer.zero_grad()
        loss = (as_tuple(converted(*arguments))[0] - 1).square().mean()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    assert all(parameter.grad.any() for parameter in converted.parameters())
    assert losses[-1] < losses[0] / 2


def test_a_tied_weight_stays_one_parameter(tmp_path):
    model = onnx.load(Path(__file__).parent / "hard_cases/weight_shared_three_ways/model.onnx")
    assert len([*import_bundle(convert(model, tmp_path, "pytorch")).load().parameters()]) == 1


def test_output_is_the_same_in_every_process(tmp_path):
    onnx.save(exported("decoder", "legacy")[1].model, tmp_path / "model.onnx")
    script = """import sys, pathlib, unonnx.codegen
from unonnx.options import Options
for target in ("pytorch", "burn"):
    (out := pathlib.Path(sys.argv[1], target)).mkdir(parents=True)
    unonnx.codegen.generate(pathlib.Path("model.onnx"), out, target, Options(dump_graph=True))"""
    bundles = []
    for seed in "12":
        environment = os.environ | {"PYTHONHASHSEED": seed}
        subprocess.run(
            [sys.executable, "-c", script, seed], cwd=tmp_path, env=environment, check=True
        )
        files = (path for path in (tmp_path / seed).rglob("*") if path.is_file())
        bundles.append({path.relative_to(tmp_path / seed): path.read_bytes() for path in files})
    assert len(bundles[0]) == 21
    assert bundles[0] == bundles[1]
