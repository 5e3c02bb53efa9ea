"""A chain of numbered layers is an nn.Sequential, and a part that some blocks lack is a flag."""

import json
import re
from functools import cache

import pytest
import torch
import torch.nn.functional as F
from safetensors.torch import load_file
from torch import nn

from tests.codegen.harness import Case, Suite, convert, source_of
from tests.codegen.test_sharing import Unit, X, classes, exported, without_names


def conv_norm(inputs, outputs, *after, stride=1):
    conv = nn.Conv2d(inputs, outputs, 1, stride, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(outputs), *after)


class Residual(nn.Module):
    def __init__(self, inputs, outputs, downsample=None, reads_input_later=False):
        super().__init__()
        self.conv1, self.conv2 = nn.Conv2d(inputs, outputs, 1), nn.Conv2d(outputs, outputs, 1)
        self.downsample, self.reads_input_later = downsample or nn.Identity(), reads_input_later

    def forward(self, x):
        y = F.relu(self.conv2(F.relu(self.conv1(x))) + self.downsample(x))
        return y * x if self.reads_input_later else y


def resnet(project):
    return nn.Sequential(
        Residual(4, 4),
        Residual(4, 6, project(4, 6)),
        Residual(6, 6),
        Residual(6, 8, project(6, 8)),
        Residual(8, 8),
    )


class ChannelNorm(nn.LayerNorm):
    def forward(self, x):
        return super().forward(x.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)


class Tapped(nn.Module):
    def __init__(self):
        super().__init__()
        self.features = nn.Sequential(nn.Conv2d(4, 4, 1), nn.ReLU(), nn.Conv2d(4, 4, 1))

    def forward(self, x):
        early = self.features[0](x)
        return self.features[2](self.features[1](early)) + early


class Features(nn.Module):
    def __init__(self):
        super().__init__()
        self.features = nn.Sequential(
            conv_norm(4, 6, nn.ReLU6()),
            conv_norm(6, 4, nn.ReLU6()),
            nn.Conv2d(4, 4, 1),
            nn.LeakyReLU(0.25),
            nn.MaxPool2d(2),
        )
        self.classifier = nn.Sequential(nn.Dropout(), nn.Linear(2, 3), nn.GELU(), nn.Linear(3, 2))

    def forward(self, x):
        return self.classifier(self.features(x).exp()).tanh()


def pooled(inputs, outputs):
    pool = nn.AvgPool2d(3, 1, 1) if inputs > 4 else nn.Identity()
    return nn.Sequential(pool, nn.Conv2d(inputs, outputs, 1))


def stage(inputs, outputs, depth):
    first = Residual(inputs, outputs, conv_norm(inputs, outputs))
    return nn.Sequential(first, *(Residual(outputs, outputs) for _ in range(depth)))


BUILDERS = {
    "stages": lambda: nn.Sequential(stage(4, 6, 2), stage(6, 8, 3), stage(8, 4, 1)),
    "features": Features,
    "plain_stack": lambda: nn.Sequential(nn.Linear(4, 5), nn.ReLU(), nn.Linear(5, 2)),
    "but_tapped": Tapped,
    "projection": lambda: resnet(conv_norm),
    "module": lambda: resnet(Unit),
    "turned": lambda: resnet(lambda a, b: nn.Sequential(ChannelNorm(a), nn.Conv2d(a, b, 1))),
    "pool": lambda: nn.Sequential(Residual(4, 6, pooled(4, 6)), Residual(6, 8, pooled(6, 8))),
    "but_input_is_read_later": lambda: nn.Sequential(
        Residual(4, 4, None, True), Residual(4, 4, conv_norm(4, 4), True)
    ),
}
SHARED = ["projection", "module", "turned", "pool"]


@cache
def module(name):
    torch.manual_seed(0)
    return BUILDERS[name]()


@cache
def model(name):
    return exported(module(name))


@cache
def source(name, target="pytorch"):
    return source_of(model(name), target)


class TestPartsRun(Suite):
    cases = (
        *(Case(name, model(name), [{"x": X.numpy()}]) for name in BUILDERS),
        Case("nameless", without_names(exported(resnet(conv_norm))), [{"x": X.numpy()}]),
    )


def test_activations_and_folded_norms_keep_their_places():
    text = re.sub(r"\s+", "", source("features"))
    assert "classConvRelu6(nn.Sequential)" in text
    assert "1),nn.Identity(),nn.ReLU6())" in text
    assert "nn.Conv2d(4,4,1),nn.LeakyReLU(0.25),nn.MaxPool2d(2)" in text
    assert "nn.Sequential(nn.Identity(),nn.Linear(2,3),nn.GELU(),nn.Linear(3,2))" in text
    assert text.count("defforward") == 1


def test_a_model_may_be_a_sequence_itself():
    assert "class Model(nn.Sequential)" in source("plain_stack")


def test_a_list_whose_steps_others_read_is_no_sequence():
    assert "nn.Sequential" not in source("but_tapped")


@pytest.mark.parametrize("target", ["pytorch", "burn"])
@pytest.mark.parametrize("name", SHARED)
def test_an_optional_part_is_a_flag(name, target):
    text = source(name, target)
    assert [kind for kind in classes(text) if kind != "Downsample"] == ["Block", "Model"]
    assert re.search(r"has_(downsample|pool): bool", text)
    assert target == "pytorch" or "Option<" in text


def test_stages_of_any_depth_are_one_struct():
    assert len(classes(source("stages", "burn"))) == 3


def test_a_part_beside_its_own_input_is_no_flag():
    assert "has_" not in source("but_input_is_read_later")


@pytest.mark.parametrize("name", ["module", "turned", "pool", "plain_stack"])
def test_the_keys_are_the_originals_and_no_more(name, tmp_path):
    bundle = convert(model(name), tmp_path, "pytorch")
    weights, expected = load_file(bundle / "weights.safetensors"), module(name).state_dict()
    assert weights.keys() == expected.keys()
    assert all(torch.equal(weights[key], expected[key]) for key in expected)
    assert json.loads((bundle / "weights_map.json").read_text())["keys"].keys() == expected.keys()


@pytest.mark.parametrize("name", ["projection", "module"])
def test_the_graph_has_each_convolution_once(name, tmp_path):
    graph = (convert(model(name), tmp_path, "pytorch") / "graph.json").read_text()
    convs = [node.name for node in model(name).graph.node if node.op_type == "Conv"]
    assert [graph.count(json.dumps(conv)) for conv in convs] == [1] * len(convs)
