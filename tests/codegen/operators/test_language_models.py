"""The rarer forms of fused attention, the recurrences that replace it, and mixtures of experts."""

import numpy as np

from tests.codegen.harness import Suite, case

MS = "com.microsoft"
_RANDOM = np.random.default_rng(0)


def _grouped(name, sizes, feeds, attributes="", more=None, cache="float", scores=False, **given):
    """`sizes` are the batch, the queries, the new keys and the room. `more` is by position."""
    batch, length, added, room = sizes
    width = 8 if cache == "uint8" else 16
    more = more or {}
    declared = "".join(f", {text}" for text in more.values() if " " in text)
    names = [more.get(at, '""').split()[-1] for at in range(7, max(more, default=6) + 1)]
    results = "y, keys, values" + ", scores" * scores
    return case(
        name,
        f"""(float[{batch},{length},64] q, float[{batch},{added},32] k, float[{batch},{added},32] v,
            {cache}[{batch},2,{room},{width}] old_k, {cache}[{batch},2,{room},{width}] old_v,
            int32[{batch}] last, int32 total{declared}) => ({results}) {{
            {results} = {MS}.GroupQueryAttention<num_heads=4, kv_num_heads=2{attributes}>(
                {", ".join(["q, k, v, old_k, old_v, last, total", *names])}) }}""",
        inputs=[{"last": last, "total": total, **given} for last, total in feeds],
        weights={"cos": (12, 8), "sin": (12, 8), "step": np.float32([0.05])},
    )


_TURNED = {7: "cos", 8: "sin"}
_SLIDING = ", sliding_window_cache=1, local_window_size=3"


def _padded_chunks():
    counts = [2, 3, 0]
    more = _TURNED | {16: "int32[3] counts"}
    made = _grouped(
        "padded_chunks", (3, 3, 3, 8), [([3, 2, 4], 8)], ", do_rotary=1", more, counts=counts
    )
    ((result, *_),) = made.references()
    for sample, count in zip(result, counts, strict=True):
        sample[count:] = 0  # onnxruntime leaves these rows undefined.
    return made


class TestGroupQueryAttention(Suite):
    cases = (
        _grouped("reads_anothers_cache", (1, 2, 0, 6), [([5], 6), ([3], 4), ([1], 2)]),
        _grouped("reads_and_turns", (2, 1, 0, 6), [([4, 2], 5)], ", do_rotary=1", _TURNED),
        _grouped(
            "scores",
            (1, 2, 2, 3),
            [([4], 5)],
            ", qk_output=1, softcap=2.0, local_window_size=3",
            {10: "float[1,1,2,5] bias"},
            scores=True,
        ),
        _grouped("chances", (2, 1, 1, 6), [([4, 2], 5)], ", qk_output=2", scores=True),
        _padded_chunks(),
        # With a full cache, since onnxruntime leaves the unused rows undefined.
        _grouped("slides", (2, 1, 1, 3), [([2, 9], 10)], f"{_SLIDING}, do_rotary=1", _TURNED),
        _grouped("slides_in_steps", (1, 5, 5, 4), [([5], 6), ([9], 10)], _SLIDING),
        _grouped("slides_by_bias", (1, 2, 2, 3), [([6], 7)], _SLIDING, {10: "float[1,4,2,7] bias"}),
        *(
            _grouped(
                f"cache_of_{bits}_bits",
                (1, 2, 2, 3),
                [([4], 5)],
                f', k_quant_type="{kind}", v_quant_type="{kind}", kv_cache_bit_width={bits}',
                {12: scale, 13: scale.split()[-1]},
                cache,
                steps=_RANDOM.uniform(0.1, 0.3, (1, 2, 1, 16)),
            )
            for bits, cache, kind, scale in (
                (8, "int8", "PER_TENSOR", "step"),
                (4, "uint8", "PER_CHANNEL", "float[1,2,1,16] steps"),
            )
        ),
    )


def _heads(name, lengths, call, declared="", **inputs):
    queries, keys = lengths
    return case(
        name,
        f"""(float[4,{queries},8] q, float[4,{keys},8] k, float[4,{keys},8] v{declared})
            => (y, keys, values, float[?,?,?,?] scores) {{
            y, keys, values, scores = {MS}.{call} }}""",
        inputs=inputs,
    )


_BUFFERS = ", float[4,2,6,4] old_k, float[4,2,6,4] old_v, int32[1] used"
_BEAMS = _RANDOM.integers(0, 2, (2, 2, 6))


class TestMultiHeadAttention(Suite):
    cases = (
        _heads(
            "causal_across",
            ("N", "M"),
            "MultiHeadAttention<num_heads=2, unidirectional=1>(q, k, v)",
        ),
        _heads(
            "mask_with_offsets",
            (3, 3),
            'MultiHeadAttention<num_heads=2, unidirectional=1>(q, k, v, "", mask)',
            ", int32[14] mask",
            mask=[2, 3, 1, 3, *range(0, 15, 3), *range(0, 15, 3)],
        ),
        *(
            _heads(
                f"buffer_and_beams_{length}",
                (length, length),
                'MultiHeadAttention<num_heads=2>(q, k, v, "", "", "", old_k, old_v, used, beams)',
                f"{_BUFFERS}, int32[2,2,6] beams",
                used=[3],
                beams=_BEAMS,
            )
            for length in (1, 2)
        ),
        *(
            _heads(
                f"one_token{'_in_beams' * bool(beams)}",
                (1, 1),
                f"""DecoderMaskedMultiHeadAttention<num_heads=2, past_present_share_buffer=1,
                    output_qk=1>(q, k, v, mask, "", old_k, old_v, used{beams})""",
                f"{_BUFFERS}, int32[4,4] mask, int32[1] width, int32[2,2,6] beams",
                used=[3],
                mask=[[1, 1, 1, 1], [0, 1, 1, 1]] * 2,
                width=[2],
                beams=_BEAMS,
            )
            for beams in ("", ", width, beams")
        ),
        *(
            case(
                f"three_positions_{layout}",
                f"""(float[2,3,32] x, int64[3,2,3] at) => (y) {{ y = {MS}.MRotaryEmbedding<
                    mrope_section=[3,2,1], mrope_layout={layout}, num_heads=2, scale=1.5,
                    rotary_embedding_dim=12, interleaved={layout}>(x, at, cos, sin) }}""",
                weights={"cos": (9, 6), "sin": (9, 6)},
                inputs={"at": _RANDOM.integers(0, 9, (3, 2, 3))},
            )
            for layout in (0, 1)
        ),
        case(
            "rotary_settings_that_change_nothing",
            f"""(float[1,2,8] x) => (y) <int64[1,2] at = {{3, 1}}> {{
                y = {MS}.RotaryEmbedding<scale=2.0, is_packed_batching=1>(x, at, cos, sin) }}""",
            weights={"cos": (4, 2), "sin": (4, 2)},
        ),
    )


def _linear(rule, query_heads, key_heads, decay):
    return case(
        f"{rule}_{query_heads}_{key_heads}",
        f"""(float[2,T,{3 * query_heads}] q, float[2,T,{3 * key_heads}] k, float[2,T,8] v,
            float[2,4,3,2] past, float[2,T,{decay}] g, float[2,T,4] b) => (y, state) {{
            a = Abs(g) decay = Neg(a) rate = Sigmoid(b) keys = Tanh(k)
            y, state = {MS}.LinearAttention<q_num_heads={query_heads}, kv_num_heads=4,
                update_rule="{rule}">(q, keys, v, past, decay, rate) }}""",
    )


def _delta_net(name, declared, operands, activation, **inputs):
    return case(
        name,
        f"""({declared}, float[2,4,3,8] past) => (y, state) {{
            y, state = {MS}.GatedDeltaNet<gate_activation="{activation}", beta_activation="sigmoid",
                qk_l2_norm=1>({operands}, g, b, past, speed, shift) }}""",
        weights={"speed": (4,), "shift": (4,)},
        inputs=inputs,
    )


class TestRecurrences(Suite):
    cases = (
        case(
            "causal_conv",
            f"""(float[N,3,T] x, float[N,3,4] past) => (y, s) {{
                y, s = {MS}.CausalConvWithState<dilation=2, activation="silu">(x, w, b, past) }}""",
            weights={"w": (3, 1, 3), "b": (3,)},
            inputs=[
                {"x": _RANDOM.normal(size=(2, 3, count)), "past": _RANDOM.normal(size=(2, 3, 4))}
                for count in (5, 0)
            ],
        ),
        case(
            "causal_conv_channels_last",
            f"""(float[N,T,2,3] x) => (y, state) {{
                y, state = {MS}.CausalConvWithState<channels_last=1>(x, w) }}""",
            weights={"w": (6, 1, 4)},
        ),
        _linear("gated_delta", 2, 2, 4),
        _linear("gated", 8, 4, 12),
        _linear("linear", 4, 4, 4),
        _delta_net(
            "delta_net",
            "float[2,T,2,8] q, float[2,T,2,8] k, float[2,T,4,3] v, float[2,T,4] g, float[2,T,4] b",
            'q, k, v, ""',
            "softplus",
        ),
        _delta_net(
            "delta_net_packed_and_ragged",
            "float[5,44] qkv, int32[3] bounds, float[5,4] g, float[5,4] b",
            'qkv, "", "", bounds',
            "sigmoid",
            bounds=[0, 2, 5],
        ),
    )


def _mixture(activation, attributes, width):
    return case(
        f"experts_{activation}",
        f"""(float[N,8] x, float[N,4] logits) => (y) {{ y = {MS}.MoE<k=2, {attributes},
            activation_type="{activation}">(x, logits, up, up_bias, down, down_bias) }}""",
        weights={
            "up": (4, width, 8),
            "up_bias": (4, width),
            "down": (4, 8, 6),
            "down_bias": (4, 8),
        },
    )


def _packed_mixture(bits, blocks, attributes="", more=""):
    def codes(*shape):
        return _RANDOM.integers(0, 256, shape, np.uint8)

    def scales(rows):
        return _RANDOM.uniform(0.1, 1, (4, rows, *blocks)).astype(np.float32) / 2**bits

    return case(
        f"packed_experts_{bits}_{len(blocks)}",
        f"""(float[N,32] x, float[N,4] logits, float[N,4] shares) => (y) {{ y = {MS}.QMoE<k=2,
            expert_weight_bits={bits}, activation_type="swiglu", swiglu_fusion=1{attributes}>(
            x, logits, up, up_scale, up_bias, down, down_scale{more}) }}""",
        weights={
            "up": codes(4, 64, 4 * bits),
            "up_scale": scales(64),
            "up_bias": (4, 64),
            "down": codes(4, 32, 4 * bits),
            "down_scale": scales(32),
            "up_zero": codes(4, 64, 1),
            "down_zero": codes(4, 32, 1),
        },
    )


class TestExperts(Suite):
    cases = (
        _mixture("gelu", "normalize_routing_weights=0", 6),
        _mixture(
            "swiglu",
            """normalize_routing_weights=1, swiglu_fusion=1, swiglu_limit=1.5,
                activation_alpha=1.7, activation_beta=1.0""",
            12,
        ),
        _packed_mixture(8, ()),
        _packed_mixture(4, (2,), ", block_size=16", ', "", "", "", "", up_zero, down_zero'),
        _packed_mixture(4, (), more=', "", "", "", "", "", "", "", shares'),
        case(
            "router",
            f"""(float[2,N,12] logits) => (y) {{
                y = {MS}.MoEGroupRouter<top_k=3, n_group=4, topk_group=2>(logits, bias) }}""",
            weights={"bias": (12,)},
        ),
        *(
            case(
                f"codebook_{kind}",
                f"""(float[N,7] x) => (y) {{
                    y = {MS}.MatMulBnb4<K=7, N=5, block_size=16, quant_type={kind}>(x, w, s) }}""",
                weights={"w": _RANDOM.integers(0, 256, 18, np.uint8), "s": (3,)},
            )
            for kind in (0, 1)
        ),
    )


_NGRAMS = "max_ngram_size=3, n_head_per_ngram=2, pad_id=4"
_HASHING = {
    "factors": np.int64([2**40 + 1, -3, 5]),
    "sizes": np.int64([11, 13, 17, 19]),
    "end": np.array(9, np.int64),
}


class TestTokens(Suite):
    cases = (
        case(
            "repeats_are_barred",
            f"""(int64[2,T] ids, float[2,3] scores) => (y) {{
                y = {MS}.NGramRepeatBlock<ngram_size=3>(ids, scores) }}""",
            inputs=[{"ids": [[0, 1, 2, 0, 1], [1, 1, 1, 0, 0]]}, {"ids": [[1, 1], [2, 2]]}],
        ),
        case(
            "words_from_letters",
            f"(int32[3,5] x) => (y) {{ y = {MS}.WordConvEmbedding(x, w, b, table) }}",
            weights={"w": (4, 1, 2, 3), "b": (4,), "table": (6, 3)},
            inputs={"x": [[1, 2, 3, 4, 5], [3, 0, 0, 0, 0], [2, 5, 1, 0, 0]]},
        ),
        *(
            case(
                f"hash_of_{dtype}",
                f"({dtype}[N] x) => (y) {{ y = {MS}.MurmurHash3<seed=7, positive={sign}>(x) }}",
            )
            for dtype, sign in (("int32", 1), ("int64", 0), ("float", 0))
        ),
        case(
            "ngram_hashes",
            f"""(int32[2,T] ids) => (y, last) {{
                y, last = {MS}.NGramHashMapping<{_NGRAMS}>(ids, factors, sizes) }}""",
            weights={"factors": np.int32([7, -3, 2**30 + 1]), "sizes": np.int32([11, 13, 17, 19])},
            inputs=[{"ids": [[1, 2, 3, 4], [5, 0, 6, 7]]}, {"ids": [[8], [9]]}],
        ),
        case(
            "ngram_hashes_with_resets",
            f"""(int64[1,7] ids, int64[1,2] past, int32[1,7] parts) => (y, last) {{
                y, last = {MS}.NGramHashMapping<{_NGRAMS}, reset_on_eos=1>(
                    ids, factors, sizes, past, sizes, end, parts) }}""",
            weights=_HASHING,
            inputs={"ids": [[1, 2, 9, 4, 5, 6, 7]], "past": [[9, 3]], "parts": [[1] * 5 + [2, 1]]},
        ),
        case(
            "ngram_hashes_end_to_end",
            f"""(int64[5] ids, int32[3] bounds, int64[2,2] past, int32[5] parts, int32[2,2] before)
                => (y, last, after) {{ y, last, after = {MS}.VarlenNGramHashMapping<{_NGRAMS}>(
                    ids, factors, sizes, bounds, past, "", end, parts, before) }}""",
            weights=_HASHING,
            inputs={"ids": [1, 2, 9, 4, 5], "bounds": [0, 1, 5], "past": [[9, 3], [6, 7]]}
            | {"parts": [1, 2, 2, 3, 3], "before": [[0, 1], [2, 2]]},
        ),
        case(
            "bifurcation",
            f"""(int64[S] source, int64[T] ids, int64[1] at, int64[P] guess) => (y, next) {{
                y, next = {MS}.BifurcationDetector(source, ids, at, guess) }}""",
            inputs=[
                {"source": [1, 5, 3, 5, 4], "ids": ids, "at": [at], "guess": guess}
                for ids, at, guess in [
                    ([2], 0, [1, 5, 3, 5, 4, 7]),
                    ([2], 2, [3, 5, 0, 0]),
                    ([2, 3], 3, [4, 1, 1]),
                    ([], 4, [5, 1]),
                    ([1], 5, [5]),
                ]
            ],
        ),
        case(
            "time_warping",
            f"(float[R,C] x) => (y) {{ y = {MS}.DynamicTimeWarping(x) }}",
            inputs=[
                {"x": np.float32(np.arange(rows * columns).reshape(rows, columns) ** 2 % 7 - 2)}
                for rows, columns in [(4, 9), (6, 3), (1, 1), (1, 3), (0, 2)]
            ],
        ),
        case(
            "convolution_end_to_end",
            f"""(float[6,2] x, int32[3] bounds, float[2,2,4] past) => (y, last) {{
                y, last = {MS}.VarlenCausalConvWithState<activation="silu", dilation=2>(
                    x, w, bounds, b, past) }}""",
            weights={"w": (2, 1, 3), "b": (2,)},
            inputs={"bounds": [0, 1, 6]},
        ),
    )
