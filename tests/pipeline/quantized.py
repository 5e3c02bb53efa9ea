"""A small network to quantise."""

import torch
from onnxruntime import quantization
from torch import nn

IMAGES = torch.randn(16, 3, 8, 8, generator=torch.Generator().manual_seed(0))


class Network(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.mix = nn.Conv2d(3, 8, 3, padding=1), nn.Conv2d(8, 8, 1)
        self.up, self.norm, self.head = nn.Linear(16, 32), nn.LayerNorm(32), nn.Linear(32, 5)

    def forward(self, x):
        x = nn.functional.relu6(self.conv(x))
        x = nn.functional.max_pool2d(x, 2)
        x = torch.relu(x + self.mix(x))
        return self.head(self.norm(self.up(x.flatten(2))).mean(1))


class Images(quantization.CalibrationDataReader):
    def __init__(self):
        self.feeds = iter([{"x": IMAGES.numpy()}])

    def get_next(self):
        return next(self.feeds, None)


def build_network():
    with torch.random.fork_rng():
        torch.manual_seed(0)
        network = Network().eval()
    network.conv.weight.data *= 8  # So that ReLU6 cuts at both ends.
    return network


def export(network, file):
    axes = {"x": {0: "batch"}}
    torch.onnx.export(network, (IMAGES,), file, input_names=["x"], dynamic_axes=axes, dynamo=False)
    return file
