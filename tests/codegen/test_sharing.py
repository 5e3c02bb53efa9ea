"""Blocks that differ in little share a class, and files without names get their structure back."""

import ast
import io
import re
import warnings
from functools import cache

import onnx
import pytest
import torch
import torch.nn.functional as F
from torch import nn

from tests.codegen.harness import Case, Suite, source_of


class Unit(nn.Module):
    def __init__(self, inputs, outputs):
        super().__init__()
        self.conv = nn.Conv2d(inputs, outputs, 1)

    def forward(self, x):
        return F.silu(self.conv(x))


class Bottleneck(nn.Module):
    def __init__(self, join):
        super().__init__()
        self.first, self.second, self.join = Unit(2, 2), Unit(2, 2), join

    def forward(self, x):
        return self.join(x, self.second(self.first(x)))


class Collector(nn.Module):
    def __init__(self, depth, join):
        super().__init__()
        self.widen, self.mix = Unit(4, 4), Unit(4 + 2 * depth, 4)
        self.inner = nn.ModuleList(Bottleneck(join) for _ in range(depth))

    def forward(self, x):
        parts = list(self.widen(x).split(2, 1))
        for block in self.inner:
            parts.append(block(parts[-1]))
        return self.mix(torch.cat(parts, 1))


def detector(join=torch.add):
    return nn.Sequential(Collector(1, join), Collector(3, join), Collector(2, lambda _, y: y))


class Parallel(nn.Module):
    def __init__(self, scales=(2, 2, 2), keeps_first=False):
        super().__init__()
        self.scales, self.keeps_first = scales, keeps_first
        self.convs = nn.ModuleList(nn.Conv2d(4, 4, 3, padding=d, dilation=d) for d in (1, 2, 3))
        self.units = nn.ModuleList(Unit(4, 4) for _ in scales)

    def forward(self, x):
        gate, results = x.cos(), []
        for conv, unit, scale in zip(self.convs, self.units, self.scales, strict=True):
            x = x + unit(conv(x * gate)) * scale
            results.append(x)
        return x * results[0] if self.keeps_first else x


class UNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.down = nn.ModuleList(self.pair(4, 4) for _ in range(4))
        self.up = nn.ModuleList(self.pair(8, 4) for _ in range(3))

    @staticmethod
    def pair(a, b):
        return nn.Sequential(nn.Conv2d(a, b, 1), nn.ReLU(), nn.Conv2d(b, b, 1), nn.ReLU())

    def forward(self, x):
        skips = []
        for block in self.down[:3]:
            skips.append(block(x))
            x = F.max_pool2d(skips[-1], 3, 1, 1)
        x = self.down[3](x)
        for block in self.up:
            x = block(torch.cat([x, skips.pop()], 1))
        return x


class Layer(nn.Module):
    def __init__(self):
        super().__init__()
        self.before, self.after = nn.LayerNorm(4), nn.LayerNorm(4)
        self.q, self.k, self.v, self.o = (nn.Linear(4, 4, bias=False) for _ in range(4))
        self.gate, self.up = (nn.Linear(4, 6, bias=False) for _ in range(2))
        self.down = nn.Linear(6, 4, bias=False)
        for parameter in self.parameters():
            nn.init.normal_(parameter, std=0.5)

    def forward(self, x):
        h = self.before(x)
        weights = (self.q(h) @ self.k(h).transpose(2, 3) / 2).softmax(-1)
        x = x + self.o(weights @ self.v(h))
        h = self.after(x)
        return x + self.down(F.silu(self.gate(h)) * self.up(h))


class Transformer(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(*(Layer() for _ in range(3)))
        self.head = nn.Linear(4, 3, bias=False)

    def forward(self, x):
        return self.head(self.layers(x)).tanh()


def without_scopes(model):
    for node in model.graph.node:
        node.name = ""
    return model


def without_names(model):
    names = {tensor.name: f"t{at}" for at, tensor in enumerate(model.graph.initializer)}
    for tensor in model.graph.initializer:
        tensor.name = names[tensor.name]
    for node in model.graph.node:
        node.input[:] = [names.get(name, name) for name in node.input]
    return without_scopes(model)


def exported(module):
    file = io.BytesIO()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(module.eval(), (X,), file, dynamo=False, input_names=["x"])
    return onnx.load_from_string(file.getvalue())


X = torch.linspace(-1, 1, 64).reshape(1, 4, 4, 4)
BUILDERS = {
    "detector": lambda: exported(detector()),
    "gated_detector": lambda: exported(detector(torch.mul)),
    "parallel": lambda: exported(Parallel()),
    "parallel_with_other_scales": lambda: exported(Parallel(scales=(2, 3, 4))),
    "parallel_with_a_skip": lambda: exported(Parallel(keeps_first=True)),
    "unet": lambda: exported(UNet()),
    "nameless_unet": lambda: without_names(exported(UNet())),
    "bare_transformer": lambda: without_scopes(exported(Transformer())),
}


@cache
def model(name):
    torch.manual_seed(0)
    return BUILDERS[name]()


@cache
def source(name, target="pytorch"):
    return source_of(model(name), target)


class TestSharedClassesRun(Suite):
    cases = tuple(Case(name, model(name), [{"x": X.numpy()}]) for name in BUILDERS)


def classes(text):
    return re.findall(r"^(?:class|pub struct) (\w+)", text, re.MULTILINE)


@pytest.mark.parametrize("target", ["pytorch", "burn"])
def test_depth_and_shortcut_are_arguments(target):
    text = source("detector", target)
    assert len(classes(text)) == 4
    assert "residual: bool" in text


def test_a_product_is_no_shortcut():
    assert "residual: bool" not in source("gated_detector")


@pytest.mark.parametrize("target", ["pytorch", "burn"])
def test_parallel_lists_share_a_loop(target):
    assert "self.convs[index]" in source("parallel", target)


def test_steps_that_differ_are_not_rolled():
    assert "[index]" not in source("parallel_with_other_scales")


def test_a_step_that_is_read_later_is_collected():
    assert "items[0]" in source("parallel_with_a_skip")


def test_a_nameless_unet_is_about_as_short():
    named, nameless = (
        sum(isinstance(node, ast.stmt) for node in ast.walk(ast.parse(source(name))))
        for name in ("unet", "nameless_unet")
    )
    assert nameless <= 1.4 * named
    assert classes(source("nameless_unet")) == ["DoubleConvRelu", "Model"]


def test_paths_alone_give_layers_in_a_loop():
    text = source("bare_transformer")
    assert text.count("self.k_proj = nn.Linear") == text.count("self.gate_proj = nn.Linear") == 1
    assert "self.self_attn = " in text
    assert "for _ in range(3)" in text


@pytest.mark.parametrize("name", BUILDERS)
def test_no_class_or_variable_is_numbered(name):
    tree = ast.parse(source(name))
    names = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}
    assert not [name for name in names if name[-1].isdigit()]
