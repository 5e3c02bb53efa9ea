"""A weight with a path has that key and its value, and the bundle says where each key came from."""

import io
import json
import warnings

import cbor2
import numpy as np
import onnx
import pytest
import torch
from onnx import numpy_helper
from safetensors.numpy import load_file
from torch import nn

from tests.codegen.harness import Suite, case, convert
from tests.codegen.harness.cases import model_of
from tests.codegen.harness.pytorch import import_bundle
from unonnx.errors import ConversionError

LONG = "an_encoder_with_a_very_long_name.and_a_layer_norm_with_a_longer_one_still"
SQUARE, ROW = (4, 4), (4,)


def linear(scope, x, y, weight):
    return f'["{scope}/Gemm_{y}"] {y} = Gemm<transB=1>({x}, "{weight}")\n'


def chain(*steps):
    """Linear layers, each given as its node's scope and its weight's name."""
    values = ["x", *(f"v{at}" for at in range(len(steps) - 1)), "y"]
    body = "".join(linear(s, *values[at : at + 2], w) for at, (s, w) in enumerate(steps))
    return f"(float[N,4] x) => (y) {{ {body} }}", {weight: SQUARE for _, weight in steps}


def named(*paths):
    return chain(*(("", f"{path}.weight") for path in paths))


PATHS = {
    "long": named(LONG, "b"),
    "numbered_root": named("0", "2", "3.0", "3.1.fc"),
    "lists_of_lists": named("a.0.0", "a.0.1", "a.1.0", "a.1.2"),
    "odd_parts": named("_stem", "__twice", "net.in", "net.with-dash", "net.007", "net.keys"),
    "layer_with_parts": named("base", "base.lora_A.default", "base.lora_B.default"),
    "other_scopes": chain(("/bn1", "stem.6.weight"), ("/x/y", "b.c.weight"), ("/x/z", "d.weight")),
    "uncalled_parent": chain(("/f.0/a", "p.f.0.a.weight"), ("/f.0/b", "p.f.0.b.weight")),
    "in_the_middle": chain(("/m/a", "m.a.weight"), ("/m/b", "n.weight"), ("/m/c", "m.c.weight")),
    "tied": chain(("/a/fc", "z.weight"), ("/a/g", "a.g.weight"), ("/b/fc", "z.weight")),
    "scale": (
        '(float[N,4] x) => (y) { s = Exp("m.logit_scale")  y = Mul(x, s) }',
        {"m.logit_scale": ()},
    ),
    "reshaped": (
        """(float[N,4,2] x) => (y) <int64[2] s = {4, 1}> {
            g = Reshape("block.gamma_1", s)  ["/block/Mul"] y = Mul(x, g) }""",
        {"block.gamma_1": ROW},
    ),
    "other_slots": (
        '(float[N,4] x) => (y) { y = LayerNormalization(x, "norm.gamma", "norm.beta") }',
        {"norm.gamma": ROW, "norm.beta": ROW},
    ),
    "foreign_bias": (
        f"""(float[N,4] x) => (y) {{ {linear("/head/fc", "x", "h", "head.fc.weight")}
            ["/head/Add"] y = Add(h, "head.bias") }}""",
        {"head.fc.weight": SQUARE, "head.bias": ROW},
    ),
    "bias_added_later": (
        f"""(float[N,4] x) => (y) {{ {linear("/fc", "x", "h", "fc.weight")}
            r = Relu(h)  ["/Add"] y = Add(r, "fc.bias") }}""",
        {"fc.weight": SQUARE, "fc.bias": ROW},
    ),
    "read_from_outside": (
        f"""(float[N,4] x) => (y) {{ {linear("/a/b/0", "x", "h", "a.b.0.weight")}
            ["/a/Relu"] r = Relu(h)  ["/Add"] s = Add(r, "a.b.1.table.weight")
            ["/Mul"] y = Mul(s, "a.b.0.extra.scale") }}""",
        {"a.b.0.weight": SQUARE, "a.b.1.table.weight": ROW, "a.b.0.extra.scale": ROW},
    ),
    "both_branches": (
        f"""(float[N,4] x, bool c) => (y) {{ y = If(c) <
            then_branch = g1 () => (p) {{ {linear("/m/a", "x", "h", "m.a.weight")}
                ["/m/Relu"] p = Relu(h) }},
            else_branch = g2 () => (q) {{ {linear("/m/b", "x", "k", "m.b.weight")}
                ["/m/Tanh"] q = Tanh(k) }}> }}""",
        {"m.a.weight": SQUARE, "m.b.weight": SQUARE},
    ),
}


class TestPathsRun(Suite):
    cases = tuple(case(name, text, weights=weights) for name, (text, weights) in PATHS.items())


def model_from(text, weights):
    return model_of(text, weights=weights)


def initializers(model):
    return {tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer}


def loaded(model, folder, **options):
    return import_bundle(convert(model, folder, "pytorch", **options)).load()


@pytest.mark.parametrize("name", PATHS)
def test_each_path_is_a_key_with_the_files_value(name, tmp_path):
    model = model_from(*PATHS[name])
    state, stored = loaded(model, tmp_path).state_dict(), initializers(model)
    assert state.keys() == PATHS[name][1].keys()
    for key, tensor in state.items():
        np.testing.assert_array_equal(tensor.numpy(), stored[key], strict=True)


def test_only_what_tools_added_goes(tmp_path):
    names = ["a.qkv.MatMul.weight", "a.out.weight_merged_0", "a.MatMulish.weight"]
    module = loaded(model_from(*chain(*(("", name) for name in names))), tmp_path)
    assert list(module.state_dict()) == ["a.qkv.weight", "a.out.weight", "a.MatMulish.weight"]
    assert type(module.a.qkv) is nn.Linear


def test_a_prefix_is_stripped_by_whole_parts(tmp_path):
    model = model_from(*named("net.m.a", "net.m.b.0", "net.more"))
    state = loaded(model, tmp_path, strip_prefix="net.m.").state_dict()
    assert state.keys() == {"a.weight", "b.0.weight", "net.more.weight"}


@pytest.mark.parametrize(("prefix", "reason"), [("ne", "No weight"), ("net.", "two weights")])
def test_a_prefix_that_is_missing_or_makes_keys_clash_is_refused(prefix, reason, tmp_path):
    with pytest.raises(ConversionError, match=reason):
        convert(model_from(*named("net.a", "a")), tmp_path, "pytorch", strip_prefix=prefix)


@pytest.mark.parametrize("is_fixed", [True, False])
def test_fixed_tables_are_buffers(is_fixed, tmp_path):
    text = """(float[N,8,1] x) => (y) { p = Conv(x, "head.dfl.weight")  y = Add(p, "head.grid") }"""
    nudge = 0 if is_fixed else 0.01
    counts = np.arange(8, dtype=np.float32) + nudge
    weights = {"head.dfl.weight": counts.reshape(1, 8, 1), "head.grid": counts + 0.5}
    module = loaded(model_from(text, weights), tmp_path)
    assert dict(module.named_buffers() if is_fixed else module.named_parameters()).keys() == {
        *weights
    }


class Mixed(nn.Module):
    """Transposed, tied, packed and reordered weights."""

    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(9, 4)
        self.lstm = nn.LSTM(4, 2, num_layers=3, bidirectional=True, batch_first=True)
        self.gru = nn.GRU(4, 4, batch_first=True)
        self.attention = nn.MultiheadAttention(4, 2, batch_first=True)
        self.gains = nn.ParameterList(torch.rand(4) for _ in range(2))
        self.head = nn.Linear(4, 9, bias=False)
        self.head.weight = self.embed.weight
        for bias in (self.attention.in_proj_bias, self.attention.out_proj.bias):
            nn.init.normal_(bias)

    def forward(self, ids):
        x = self.gru(self.lstm(self.embed(ids))[0])[0]
        x = self.attention(x, x, x, need_weights=False)[0]
        return self.head(x * self.gains[0] + self.gains[1].exp() * x.relu())


class Wrapper(nn.Module):
    def __init__(self):
        super().__init__()
        self.net = Mixed()

    def forward(self, ids):
        return self.net(ids)


def exported(module, **options):
    file = io.BytesIO()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(module, (torch.tensor([[1, 2, 3]]),), file, dynamo=False, **options)
    return onnx.load_from_string(file.getvalue())


@pytest.mark.parametrize("folds", [True, False])
def test_the_originals_checkpoint_loads(folds, tmp_path):
    original, ids = Wrapper().eval(), torch.tensor([[4, 0, 8]])
    model = exported(original, do_constant_folding=folds)
    if folds:  # The exporter has folded the exponential, and the name with it.
        original.net.gains[1].requires_grad_(False)
    module = loaded(model, tmp_path, strip_prefix="net")
    for parameter in original.parameters():
        if parameter.requires_grad:
            nn.init.normal_(parameter)
    result = module.load_state_dict(original.net.state_dict(), strict=False)
    assert set(result.unexpected_keys) <= {"head.weight", *(["gains.1"] if folds else [])}
    torch.testing.assert_close(module(ids), original(ids))


def replayed(step, read):
    if step["op"] == "read":
        return read(step["name"])
    x, *others = (replayed(inner, read) for inner in step["of"])
    match step["op"]:
        case "reshape":
            return x.reshape(step["shape"])
        case "transpose":
            return x.transpose(step["perm"])
        case "slice":
            kept = np.arange(x.shape[step["axis"]])[step["start"] : step["stop"] : step["step"]]
            return x.take(kept, step["axis"])
        case "index":
            return x.take(step["position"], step["axis"])
        case "blocks":
            return np.concatenate([np.split(x, step["count"])[at] for at in step["picked"]])
        case "concat":
            return np.concatenate([x, *others], step["axis"])
    raise AssertionError(step)


def stored_tensors(folder, target):
    if target == "pytorch":
        return load_file(folder / "weights.safetensors")
    return read_burnpack(folder / "model.bpk")


def read_burnpack(file):
    data = file.read_bytes()
    size = int.from_bytes(data[6:10], "little")
    body = data[-(-(10 + size) // 256) * 256 :]
    return {
        key: np.frombuffer(body[slice(*entry["data_offsets"])], np.float32).reshape(entry["shape"])
        for key, entry in cbor2.loads(data[10 : 10 + size])["tensors"].items()
    }


@pytest.mark.parametrize("target", ["pytorch", "burn"])
@pytest.mark.parametrize("folds", [True, False])
def test_the_weights_map_can_be_undone(target, folds, tmp_path):
    model = exported(Wrapper().eval(), do_constant_folding=folds)
    file = convert(model, tmp_path, target) / "weights_map.json"
    tensors, keys = stored_tensors(file.parent, target), json.loads(file.read_text())["keys"]
    assert keys.keys() == tensors.keys()
    # Number every element of the file, run the steps on the numbers, and put the values back.
    originals = {name: a for name, a in initializers(model).items() if a.dtype == np.float32}
    whole = np.concatenate([array.ravel() for array in originals.values()])
    ends = np.cumsum([array.size for array in originals.values()])
    numbers = dict(zip(originals, np.split(np.arange(whole.size), ends[:-1]), strict=True))
    restored = np.full_like(whole, np.nan)
    for key, sources in keys.items():
        for source in sources:
            places = replayed(source, lambda name: numbers[name].reshape(originals[name].shape))
            assert places.shape == tensors[key].shape
            restored[places] = tensors[key]
    assert restored.tobytes() == whole.tobytes()
