import numpy as np
import onnx
import pytest
import torch
from onnx.reference import ReferenceEvaluator

from tests.codegen.harness import Suite, case, convert, model_of, source_of
from tests.codegen.harness.pytorch import import_bundle
from unonnx.errors import ConversionError

GATES = {"LSTM": 4, "GRU": 3, "RNN": 1}
BOTH = 'direction="bidirectional"'
BACK = 'direction="reverse"'
LATE = "linear_before_reset=1"
WIDTH = 4


def _layer(name, kind, attributes="", given="b", outputs=None, fed="", dtype=np.float32, **more):
    """`given` names the optional operands, and `fed` the weights that are graph inputs."""
    ways, rows = 1 + ("bidirectional" in attributes), GATES[kind] * WIDTH
    shapes = {"w": (ways, rows, 3), "r": (ways, rows, WIDTH), "b": (ways, 2 * rows)}
    shapes["p"] = (ways, 3 * WIDTH)
    random = np.random.default_rng(len(name))
    used = {key: shape for key, shape in shapes.items() if key in "wr" + given}
    weights = {k: random.normal(0, 0.5, s).astype(dtype) for k, s in used.items() if k not in fed}
    element = {np.float32: "float", np.float16: "float16", np.float64: "double"}[dtype]
    batch = 3 if "n" in given else "N"
    inputs = [f"{element}[T,{batch},3] x", *(f"float{list(used[key])} {key}" for key in fed)]
    inputs += [f"{element}[{ways},{batch},{WIDTH}] {key}" for key in "hc" if key in given]
    if "n" in given:
        inputs.append("int32[3] n")
        more["inputs"] = [{"n": [2, 3, 1]}, {"n": [0, 1, 2]}]
    slots = "bnhcp" if kind == "LSTM" else "bnh"
    operands = ", ".join(key if key in given else '""' for key in slots)
    outputs = outputs or ("y, y_h, y_c" if kind == "LSTM" else "y, y_h")
    settings = ", ".join(filter(None, [f"hidden_size={WIDTH}", attributes]))
    results = outputs.replace('"", ', "")
    node = f"{outputs} = {kind}<{settings}>(x, w, r, {operands})"
    return case(name, f"({', '.join(inputs)}) => ({results}) {{ {node} }}", weights=weights, **more)


def _batch_first(name, kind, attributes):
    """onnxruntime has no `layout=1`, so it runs the time-major layer on turned operands."""
    given = "bhc" if kind == "LSTM" else "bh"
    plain = _layer(name, kind, attributes, given)
    expected = [
        [y.transpose(2, 0, 1, 3), *(state.swapaxes(0, 1) for state in states)]
        for y, *states in plain.references()
    ]
    plain.model.graph.node[0].attribute.append(onnx.helper.make_attribute("layout", 1))
    for entry in plain.model.graph.input:
        sizes = entry.type.tensor_type.shape.dim
        sizes.insert(0, sizes.pop(1))
    plain.feeds = [{k: v.swapaxes(0, 1).copy() for k, v in feed.items()} for feed in plain.feeds]
    plain.expected = expected
    return plain


def _double(name, kind, attributes):
    """onnxruntime has no float64 layers, so float32 results are the reference."""
    double = _layer(name, kind, attributes, dtype=np.float64)
    single = _layer(name, kind, attributes)
    double.expected = [[y.astype(np.float64) for y in run] for run in single.references()]
    return double


def _quantized(name, attributes, scales, dtype):
    ways, random = 1 + ("bidirectional" in attributes), np.random.default_rng(3)
    middle, scales = 0 if dtype == np.int8 else 128, (ways, *scales)
    weights = {"b": (ways, 8 * WIDTH)}
    for key, size in (("w", 3), ("r", WIDTH)):
        # Seven bits, since onnxruntime's kernels for some processors saturate at eight.
        weights[key] = (middle + random.integers(-63, 64, (ways, size, 4 * WIDTH))).astype(dtype)
        weights[f"{key}s"] = random.uniform(0.005, 0.02, scales).astype(np.float32)
        weights[f"{key}z"] = np.full(scales, middle, dtype)
    node = f"com.microsoft.DynamicQuantizeLSTM<hidden_size={WIDTH}, {attributes}>"
    operands = 'x, w, r, b, "", "", "", "", ws, wz, rs, rz'
    text = f"(float[T,N,3] x) => (y, h, c) {{ y, h, c = {node}({operands}) }}"
    return case(name, text, weights=weights)


# What PyTorch exports for nn.LSTM(3, 4, batch_first=True, bidirectional=True).
EXPORTED = f"""(float[N,T,3] x) => (y) {{
    turned = Transpose<perm=[1,0,2]>(x) n = Shape<end=1>(x)
    two = Constant<value_ints=[2]>() four = Constant<value_ints=[4]>()
    shape = Concat<axis=0>(two, n, four) zeros = ConstantOfShape(shape)
    out = LSTM<hidden_size=4, {BOTH}>(turned, w, r, b, "", zeros, zeros)
    moved = Transpose<perm=[0,2,1,3]>(out) sizes = Constant<value_ints=[0,0,-1]>()
    flat = Reshape(moved, sizes) y = Transpose<perm=[1,0,2]>(flat) }}"""
EXPORTED_WEIGHTS = {"w": (2, 16, 3), "r": (2, 16, 4), "b": (2, 32)}


def _reordered(name):
    """An export without constant folding puts the gates in ONNX's order at run time."""
    cuts = [f"{name}{at} = Slice({name}, at{at}, at{at + 1})" for at in range(3)]
    joined = f"{name}_all = Concat<axis=0>({name}1, {name}0, {name}2)"
    return " ".join([*cuts, joined, f"{name}_3d = Unsqueeze({name}_all, at0)"])


def _linear_attention(name, rule, operands):
    """onnxruntime lacks the operator, so the standard's own evaluator is the reference."""
    widths = {"q": 8, "k": 4, "v": 6, "decay": 2, "beta": 2}
    inputs = [f"float[N,T,{size}] {key}" for key, size in widths.items() if key in operands]
    inputs += ["float[N,2,2,3] past"] * ("past" in operands)
    listed = ", ".join(key or '""' for key in operands)
    node = f'LinearAttention<q_num_heads=4, kv_num_heads=2, update_rule="{rule}">({listed})'
    made = case(name, f"({', '.join(inputs)}) => (y, state) {{ y, state = {node} }}", opset=27)
    made.feeds = [{key: x / 3 for key, x in feed.items()} for feed in made.feeds]
    made.expected = [ReferenceEvaluator(made.model).run(None, feed) for feed in made.feeds]
    return made


class TestRecurrent(Suite):
    snapshot = "recurrent"
    cases = (
        case("exported_lstm", EXPORTED, weights=EXPORTED_WEIGHTS),
        _layer("lstm_with_states", "LSTM", given="bhc"),
        _layer("lstm_lengths", "LSTM", BOTH, "bn"),
        _layer("lstm_peepholes_clip", "LSTM", "clip=0.6", "bp", "y"),
        _layer("gru", "GRU", LATE, "bh"),
        _layer("gru_early_reset", "GRU", outputs="y"),
        _layer("rnn_relu_reverse", "RNN", f'{BACK}, activations=["Relu"]'),
        _quantized("quantized_lstm", 'direction="forward"', (), np.int8),
        _linear_attention(
            "linear_attention", "gated_delta", ("q", "k", "v", "past", "decay", "beta")
        ),
    )


class TestRecurrentVariants(Suite):
    cases = (
        _layer("lstm_both_ways", "LSTM", BOTH, "bhc"),
        _layer("lstm_reverse_no_bias", "LSTM", BACK, "c"),
        _layer("lstm_last_state_only", "LSTM", outputs='"", y_h'),
        _layer("lstm_lengths_and_states", "LSTM", given="bnhc"),
        _layer("lstm_reverse_lengths", "LSTM", BACK, "bnhcp"),
        _layer("lstm_coupled", "LSTM", "input_forget=1", "bhcp"),
        _layer("lstm_clip_with_large_memory", "LSTM", "clip=0.3", "bhc"),
        _layer("lstm_run_time_weights", "LSTM", BOTH, "bp", fed="wrbp"),
        _layer("lstm_half", "LSTM", dtype=np.float16),
        _layer(
            "lstm_activations",
            "LSTM",
            f"""{BOTH}, activation_alpha=[0.3, 0.7, 0.9, 0.1, 0.4], activation_beta=[0.4, 1.2, 0.2],
            activations=["HardSigmoid", "ScaledTanh", "Softsign", "Affine", "LeakyRelu", "Elu"]""",
        ),
        _layer("lstm_default_alphas", "LSTM", 'activations=["HardSigmoid", "Elu", "LeakyRelu"]'),
        _layer("gru_both_ways", "GRU", f"{BOTH}, {LATE}", "bh"),
        _layer("gru_both_ways_early_reset", "GRU", BOTH, "h"),
        _layer("gru_reverse", "GRU", f"{BACK}, {LATE}"),
        _layer("gru_lengths", "GRU", f"{BOTH}, {LATE}", "bnh"),
        _layer("gru_clip", "GRU", f"clip=0.4, {LATE}", "bh"),
        _layer(
            "gru_activations",
            "GRU",
            'activations=["Softplus", "ThresholdedRelu"], activation_alpha=[0.2]',
        ),
        _layer("rnn_both_ways_lengths", "RNN", BOTH, "bnh"),
        _layer(
            "rnn_activations",
            "RNN",
            f"""{BOTH}, clip=0.8, activations=["Tanh", "LeakyRelu"], activation_alpha=[0.5, 0.3],
            activation_beta=[0.0, 0.0]""",
        ),
        _batch_first("lstm_batch_first", "LSTM", BOTH),
        _batch_first("gru_batch_first", "GRU", BACK),
        _batch_first("rnn_batch_first", "RNN", ""),
        _linear_attention("linear_attention_from_zeros", "linear", ("q", "k", "v")),
        _double("lstm_double", "LSTM", BOTH),
        _quantized("quantized_per_column", BOTH, (4 * WIDTH,), np.uint8),
        case(
            "shared_weights",
            """(float[T,N,3] a, float[S,N,3] b) => (y, z) {
            y = LSTM<hidden_size=4>(a, w, r) z = LSTM<hidden_size=4>(b, w, r) }""",
            weights={"w": (1, 16, 3), "r": (1, 16, 4)},
        ),
    )


class TestExportedForms(Suite):
    cases = (
        case(
            "gru",
            "(float[T,N,3] x) => (y) {"
            + " ".join(f"at{at} = Constant<value_ints=[{4 * at}]>()" for at in range(4))
            + f"{_reordered('w')} {_reordered('r')}"
            + f"y = GRU<hidden_size=4, {LATE}>(x, w_3d, r_3d) }}",
            weights={"w": (12, 3), "r": (12, 4)},
        ),
        case(
            "stacked_with_stored_zeros",
            """(float[2,T,4] x) => (y) { sizes = Constant<value_ints=[0,0,-1]>()
            turned = Transpose<perm=[1,0,2]>(x)
            a = RNN<hidden_size=4>(turned, w, r, "", "", zeros)
            b = Transpose<perm=[0,2,1,3]>(a) c = Reshape(b, sizes)
            d = RNN<hidden_size=4>(c, w2, r2, "", "", zeros)
            e = Transpose<perm=[0,2,1,3]>(d) f = Reshape(e, sizes)
            y = Transpose<perm=[1,0,2]>(f) }""",
            weights=dict.fromkeys(["w", "r", "w2", "r2"], (1, 4, 4))
            | {"zeros": np.zeros((1, 2, 4), np.float32)},
        ),
    )

    def test_nothing_is_left_between_stacked_layers(self):
        assert "return self.rnn_2(self.rnn(x)[0])[0]" in source_of(self.cases[1].model)

    def test_reordered_gates_make_a_layer(self):
        assert "nn.GRU(3, 4, bias=False)" in source_of(self.cases[0].model)


@pytest.mark.parametrize("attributes", ["", "clip=5.0"], ids=["layer", "loop"])
def test_every_weight_gets_a_gradient(attributes, tmp_path):
    made = _layer("trained", "LSTM", attributes, "bn")
    model = import_bundle(convert(made.model, tmp_path, "pytorch")).load().train()
    y, _, _ = model(*map(torch.from_numpy, made.feeds[0].values()))
    y.sum().backward()
    assert sum(weight.numel() for weight in model.parameters()) == 16 * (3 + 4 + 2)
    assert all(weight.grad.abs().sum() > 0 for weight in model.parameters())


@pytest.mark.parametrize(
    ("attributes", "reason"),
    [
        ('activations=["Gelu"]', "'gelu' is not supported"),
        ('activations=["Affine"]', "no alpha or no beta"),
        ('direction="sideways"', "'sideways' is not supported"),
        (BOTH, "sizes 1 and 2 must be equal"),
    ],
)
def test_refusals(attributes, reason):
    text = f"(float[T,N,3] x) => (y) {{ y = RNN<hidden_size=4, {attributes}>(x, w, r) }}"
    with pytest.raises(ConversionError, match=reason):
        source_of(model_of(text, weights={"w": (1, 4, 3), "r": (1, 4, 4)}))
