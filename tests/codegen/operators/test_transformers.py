import numpy as np
import pytest

from tests.codegen.harness import Suite, case, model_of, source_of
from unonnx.errors import ConversionError

_random = np.random.default_rng(0)
_ANGLES = _random.uniform(0, 6, (16, 8))
TABLES = {"cos": np.cos(_ANGLES).astype(np.float32), "sin": np.sin(_ANGLES).astype(np.float32)}
PADDING = [[1, 1, 0], [0, 1, 1], [0, 0, 0]]


def fused(name, inputs, outputs, call, feeds=None, **weights):
    """One of onnxruntime's own operators. `outputs` may skip a slot with ""."""
    named = ", ".join(output for output in outputs.split(", ") if output != '""')
    text = f"({inputs}) => ({named}) {{ {outputs} = com.microsoft.{call} }}"
    return case(name, text, weights=weights, inputs=feeds)


def self_attention(name, inputs, call, feeds=None, outputs="y", width=24):
    return fused(name, inputs, outputs, f"Attention{call}", feeds, w=(8, width), b=(width,))


def step(length, past, lasts, total):
    """The inputs of grouped attention, with four query heads and two key heads of width 16."""
    shapes = {"q": (length, 64), "k": (length, 32), "v": (length, 32), "all": (length, 128)}
    shapes |= {"pk": (2, past, 16), "pv": (2, past, 16), "bias": (1, length, total)}
    feed = {name: _random.normal(0, 1, (len(lasts), *shape)) for name, shape in shapes.items()}
    return feed | {"last": lasts, "total": total}


# A prompt, a step, a step with samples of different lengths in a roomy buffer, and a chunk.
STEPS = [step(3, 0, [2, 2], 3), step(1, 4, [4, 4], 5), step(1, 8, [2, 5], 6), step(3, 2, [4], 5)]


def grouped(name, attributes="", more="", inputs="", packed=False, feeds=STEPS, **weights):
    new = "float[B,S,128] all" if packed else "float[B,S,64] q, float[B,S,32] k, float[B,S,32] v"
    return fused(
        name,
        f"{new}, float[B,2,P,16] pk, float[B,2,P,16] pv, int32[B] last, int32 total {inputs}",
        "y, keys, values",
        f"""GroupQueryAttention<num_heads=4, kv_num_heads=2 {attributes}>(
            {'all, "", ""' if packed else "q, k, v"}, pk, pv, last, total {more})""",
        feeds,
        **weights,
    )


SKIP_NORM = case(
    "skip_norm_returns_the_bias",
    """(float[N,M,8] x) => (y, total) { h = MatMul(x, w)
        y, "", "", total = com.microsoft.SkipLayerNormalization(h, x, g, shift, b) }""",
    weights={"w": (8, 8), "g": (8,), "shift": (8,), "b": (8,)},
)
CACHED = case(
    "causal_grouped_with_cache",
    """(float[B,S,16] q, float[B,S,8] k, float[B,S,8] v, float[B,2,P,4] pk, float[B,2,P,4] pv)
        => (y, keys, values) {
        y, keys, values = Attention<q_num_heads=4, kv_num_heads=2, is_causal=1>(
            q, k, v, "", pk, pv) }""",
    opset=23,
)


class TestTransformers(Suite):
    snapshot = "transformers"
    cases = (
        CACHED,
        case(
            "rotary",
            """(float[B,2,S,16] x, int64[B,S] at) => (y) {
                positive = Abs(at)  y = RotaryEmbedding(x, cos, sin, positive) }""",
            opset=23,
            weights=TABLES,
        ),
        SKIP_NORM,
        case(
            "simplified_norms",
            """(float[N,M,8] x) => (y) { h = SimplifiedLayerNormalization<epsilon=1e-6>(x, g)
                y = com.microsoft.SkipSimplifiedLayerNormalization<epsilon=1e-6>(h, x, g2) }""",
            weights={"g": (8,), "g2": (8,)},
        ),
        fused(
            "embeddings",
            "int32[B,3] ids, int32[B,3] kinds, int32[B,3] mask",
            "y, lengths",
            "EmbedLayerNormalization(ids, kinds, words, places, segments, g, shift, mask)",
            [{"ids": [[4, 0, 2]] * 2, "kinds": [[0, 1, 1]] * 2, "mask": [[1, 1, 0], [1, 1, 1]]}],
            words=(5, 8),
            places=(6, 8),
            segments=(2, 8),
            g=(8,),
            shift=(8,),
        ),
        case(
            "gelus_and_products",
            """(float[N,4] x) => (y) {
                a = com.microsoft.Gelu(x)  b = com.microsoft.BiasGelu(a, shift)
                c = com.microsoft.FastGelu(b)  d = com.microsoft.QuickGelu(c)
                e = com.microsoft.FusedMatMul<transB=1, alpha=0.5>(d, w)
                y = com.microsoft.FusedGemm<activation="LeakyRelu", activation_alpha=0.2>(
                    e, w2, shift) }""",
            weights={"shift": (4,), "w": (3, 4), "w2": (3, 4)},
        ),
        self_attention(
            "bert_attention",
            "float[B,3,8] x, int32[B,3] mask",
            "<num_heads=2>(x, w, b, mask)",
            [{"mask": [*PADDING[:2], [1, 1, 1]]}],
        ),
        fused(
            "cross_attention",
            "float[B,S,8] q, float[B,T,8] k, float[B,T,12] v",
            "y",
            "MultiHeadAttention<num_heads=2>(q, k, v)",
        ),
        grouped("grouped_rotary", ", do_rotary=1", ", cos, sin", packed=True, **TABLES),
        fused(
            "rotary_from_offset",
            "float[B,S,32] x, int64[1] at",
            "y",
            "RotaryEmbedding<interleaved=1>(x, at, cos, sin)",
            {"at": [2]},
            **TABLES,
        ),
        fused(
            "quantized_attention",
            "uint8[B,S,8] x",
            "y",
            'QAttention<num_heads=2, unidirectional=1>(x, w, b, s, ws, "", z)',
            w=_random.integers(-60, 60, (8, 24), np.int8),
            b=(24,),
            s=np.float32(0.1),
            ws=np.float32(0.02),
            z=np.uint8(4),
        ),
        fused(
            "quantized_embeddings",
            "int32[2,3] ids",
            "y, lengths",
            "QEmbedLayerNormalization(ids, ids, a, b, c, g, h, ids, s, t, s, t, s, z, z, n, z, n)",
            {"ids": [[1, 1, 0], [1, 0, 0]]},
            **{name: _random.integers(0, 256, (4, 8), np.uint8) for name in "abc"},
            **{name: _random.integers(0, 256, 8, np.uint8) for name in "gh"},
            s=np.float32(0.01),
            t=np.float32(0.02),
            z=np.uint8(120),
            n=np.uint8(99),
        ),
    )


class TestTransformerVariations(Suite):
    cases = (
        case(
            "bool_mask_and_softcap",
            """(float[B,2,S,4] q, float[B,2,T,4] k, float[B,2,T,6] v, bool[S,T] m) => (y) {
                y = Attention<softcap=1.5, scale=0.7>(q, k, v, m) }""",
            opset=24,
            inputs=[{"m": np.tri(5, 7, 1)}],
        ),
        case(
            "outside_cache",
            """(float[B,2,2,4] q, float[B,1,T,4] k, float[B,1,T,4] v, int64[B] n) => (y) {
                y = Attention<is_causal=1>(q, k, v, "", "", "", n) }""",
            opset=24,
            inputs=[{"n": [5, 2, 3]}, {"n": [8, 4]}],
        ),
        fused(
            "skip_norm_statistics",
            "float[N,M,8] x, float[1,M,8] skip",
            "y, mean, spread, total",
            'SkipLayerNormalization<epsilon=0.1>(x, skip, g, "", b)',
            g=(8,),
            b=(8,),
        ),
        fused(
            "simplified_skip_norm_statistics",
            "float[N,8] x, float[N,8] skip",
            "y, mean, spread, total",
            "SkipSimplifiedLayerNormalization(x, skip, g, b)",
            g=(8,),
            b=(8,),
        ),
        case(
            "simplified_norm_of_two_axes",
            """(float[N,2,3] x) => (y, spread) {
                y, spread = SimplifiedLayerNormalization<axis=1>(x, g) }""",
            weights={"g": (2, 3)},
        ),
        fused(
            "embeddings_with_positions",
            "int32[2,3] ids, int32[1,3] at",
            "y, lengths, total",
            'EmbedLayerNormalization(ids, "", words, places, "", g, shift, "", at)',
            {"ids": [[4, 0, 2], [1, 1, 3]], "at": [[5, 1, 0]]},
            words=(5, 8),
            places=(6, 8),
            g=(8,),
            shift=(8,),
        ),
        fused("fast_gelu_bias", "float[N,4] x", "y", "FastGelu(x, b)", b=(4,)),
        fused(
            "moved_batch_axes",
            "float[3,2,4] a, float[5,2,3] b",
            "y",
            "FusedMatMul<transA=1, transBatchA=1, transB=1, transBatchB=1>(a, b)",
        ),
        fused("gemm_tanh", "float[N,4] x", "y", 'FusedGemm<activation="Tanh">(x, w)', w=(4, 3)),
        self_attention(
            "lengths_and_wide_values",
            "float[B,S,8] x, int32[B] n",
            "<num_heads=2, qkv_hidden_sizes=[8,8,12], scale=0.3>(x, w, b, n)",
            [{"n": [5, 1, 3]}, {"n": [2, 8]}],
            width=28,
        ),
        self_attention(
            "left_padding",
            "float[2,4,8] x, int32[4] n",
            "<num_heads=2>(x, w, b, n)",
            {"n": [4, 3, 1, 0]},
        ),
        self_attention(
            "all_padding_and_bias",
            "float[3,3,8] x, int32[3,3] m, float[1,2,3,3] bias",
            '<num_heads=2, mask_filter_value=-4.0>(x, w, b, m, "", bias)',
            {"m": PADDING},
        ),
        self_attention(
            "gpt_with_past",
            "float[B,S,8] x, float[2,B,2,P,4] past",
            '<num_heads=2, unidirectional=1>(x, w, b, "", past)',
            outputs="y, present",
        ),
        fused(
            "heads_with_bias_mask_and_past",
            """float[2,2,8] q, float[2,2,8] k, float[2,2,8] v, int32[2,5] m,
                float[2,2,3,4] pk, float[2,2,3,4] pv""",
            "y, keys, values",
            'MultiHeadAttention<num_heads=2, unidirectional=1>(q, k, v, b, m, "", pk, pv)',
            {"m": [[0, 1, 1, 1, 1], [1, 1, 0, 1, 1]]},
            b=(24,),
        ),
        fused(
            "heads_from_a_cache",
            "float[B,S,8] q, float[B,2,T,4] k, float[B,2,T,4] v",
            "y",
            "MultiHeadAttention<num_heads=2>(q, k, v, b)",
            b=(24,),
        ),
        *(
            fused(
                f"causal_heads_of_{length}",
                f"float[B,{length},8] q, float[B,4,8] k, float[B,4,8] v",
                "y",
                "MultiHeadAttention<num_heads=2, unidirectional=1>(q, k, v)",
            )
            for length in (1, 4)
        ),
        grouped("grouped_window", ", local_window_size=2, scale=0.2"),
        grouped("grouped_softcap", ", softcap=2.0, smooth_softmax=1"),
        grouped("grouped_both_ways", ", causal=0"),
        grouped("grouped_padded_prompt", feeds=[step(4, 6, [3, 1], 4)]),
        grouped(
            "grouped_sinks_and_bias",
            more=', "", "", "", bias, sink',
            inputs=", float[B,1,S,T] bias",
            sink=(4,),
        ),
        grouped(
            "grouped_given_positions",
            ", do_rotary=1, rotary_interleaved=1",
            ", cos, sin, at",
            ", int64[B,S] at",
            feeds=[STEPS[1] | {"at": [[7], [2]]}, STEPS[3] | {"at": [[9, 3, 4]]}],
            **TABLES,
        ),
        fused(
            "partial_rotary",
            "float[2,3,2,20] x, int64[2,2] at",
            "y",
            "RotaryEmbedding<rotary_embedding_dim=16, num_heads=3>(x, at, cos, sin)",
            {"at": [[0, 5], [15, 2]]},
            **TABLES,
        ),
    )


def test_fused_operators_print_as_layers():
    assert "scaled_dot_product_attention" in source_of(CACHED.model)
    source = source_of(SKIP_NORM.model)
    assert "nn.Linear(8, 8)" in source and "nn.LayerNorm(8" in source


@pytest.mark.parametrize("name", ["Attention_0", "/block/mixer/Attention"])
def test_fused_attention_without_a_scope_joins_its_projection(name):
    model = model_of(
        """(float[B,S,8] x) => (y) {
            h = com.microsoft.Attention<num_heads=2>(x, w, b)  y = MatMul(h, out) }""",
        weights={"w": (8, 24), "b": (24,), "out": (8, 8)},
    )
    model.graph.node[0].name, model.graph.node[1].name = name, "/block/attn/proj/MatMul"
    classes = source_of(model).split("\nclass ")
    (home,) = (text for text in classes if "scaled_dot_product_attention" in text)
    assert home.startswith("Attn(") == (name == "Attention_0")


@pytest.mark.parametrize(
    ("call", "reason"),
    [
        ("Attention<num_heads=2, do_rotary=1>(x, w)", "do_rotary=1"),
        ('Attention<num_heads=2, past_present_share_buffer=1>(x, w, "", "", k)', "share_buffer=1"),
        ("MultiHeadAttention<num_heads=2>(x)", "queries, keys and values"),
        (
            """GroupQueryAttention<num_heads=2, kv_num_heads=2, k_quant_type="PER_TENSOR">(
                x, x, x, "", "", n, n)""",
            "needs its scales",
        ),
        ('FusedGemm<activation="Gelu">(w, w)', "Gelu"),
    ],
)
def test_refusals(call, reason):
    text = f"(float[1,3,8] x, int32[1] n) => (y) {{ y = com.microsoft.{call} }}"
    with pytest.raises(ConversionError, match=reason):
        source_of(model_of(text, weights={"w": (8, 24), "k": (1, 5, 8)}))
