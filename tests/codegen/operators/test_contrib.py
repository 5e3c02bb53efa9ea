"""Operators that only onnxruntime has: old experiments, its own spellings, and fused gates."""

import numpy as np

from tests.codegen.harness import Suite, case

MS = "com.microsoft"
IMAGE = "(float[N,2,H,W] x) => (y)"


class TestExperimental(Suite):
    cases = tuple(
        case(name, f"{IMAGE} {{ {nodes} }}", opset=8, weights={"a": a, "b": b})
        for a, b in [(np.int64([1, -3]), np.int64([9, -1]))]
        for name, nodes in {
            "image_scaler": "y = ImageScaler<scale=0.5, bias=[1.0, -2.0]>(x)",
            "affine_scale": "h = Affine<alpha=2.0, beta=0.5, note=1>(x) y = Scale<scale=3.0>(h)",
            "scaled_tanh": "y = ScaledTanh<alpha=1.7, beta=0.6>(x)",
            "parametric_softplus": "y = ParametricSoftplus<alpha=0.2, beta=5.0>(x)",
            "crop_by_borders": "y = Crop<border=[1, 2, 3, 0]>(x)",
            "crop_to_a_size": "y = Crop<border=[1, 2, 0, 0], scale=[2, 3]>(x)",
            "dynamic_slice": "y = DynamicSlice(x, a, b)",
            "centred": "y = MeanVarianceNormalization<normalize_variance=0>(x)",
            "across_channels": "y = MeanVarianceNormalization<across_channels=1>(x)",
            "copied": "h = MemcpyFromHost(x) y = Neg(h)",
        }.items()
    )


def _crops(mode, size):
    return case(
        f"crop_and_resize_{mode}_{size[0]}",
        f"""(float[2,3,H,W] x, float[3,4] r, int32[3] at, int32[2] size) => (y) {{
            y = {MS}.CropAndResize<mode="{mode}", extrapolation_value=7.0>(x, r, at, size) }}""",
        inputs={
            "r": [[0, 0, 1, 1], [0.9, 0.13, 0.21, 0.77], [-0.3, 0.41, 0.83, 1.4]],
            "at": [1, 0, 1],
            "size": size,
        },
    )


class TestRespelled(Suite):
    cases = (
        case(
            "shapes",
            f"""(float[N,3] x, int32 axis) => (y) {{ p = {MS}.Pad<mode="edge">(x, pads)
                t = {MS}.Trilu<upper=0>(p) s = {MS}.SampleOp(t) y = {MS}.ExpandDims(s, axis) }}""",
            weights={"pads": np.int64([[0, 1, 2, 0]])},
            inputs={"axis": -2},
        ),
        case(
            "range_and_gather",
            f"""(float[4,3] x, int32 n) => (y) <int32 z = {{0}}, int64[1] one = {{1}}> {{
                r = {MS}.Range(z, n) i = Unsqueeze(r, one) y = {MS}.GatherND(x, i) }}""",
            inputs={"n": 3},
        ),
        case(
            "grid_sample",
            f"""(float[1,2,H,W] x, float[1,3,2,2] g) => (y) {{
                y = {MS}.GridSample<mode="bicubic">(x, g) }}""",
        ),
        case(
            "unique",
            f"(float[6] x) => (y, at, counts) {{ y, at, counts = {MS}.Unique(x) }}",
            inputs={"x": [2, 1, 1, 3, 2, 1]},
        ),
        case(
            "transposed_product",
            f"(float[3,N] a, float[3,2] b) => (y) {{ y = {MS}.TransposeMatMul<transA=1>(a, b) }}",
        ),
        case(
            "unfold",
            f"(float[2,7,N] x) => (y) {{ y = {MS}.UnfoldTensor<dim=1, size=3, step=2>(x) }}",
        ),
        case(
            "wide_integer_product",
            f"(int16[2,3] a, int16[3,2] b) => (y) {{ y = {MS}.MatMulInteger16(a, b) }}",
            inputs={"a": [[32767, 32767, 32767], [-3, 2, 1]], "b": [[32767, 1]] * 3},
        ),
        case(
            "channels_last",
            f"""(uint8[1,H,W,2] x) => (y) <float s = {{0.1}}, uint8 z = {{3}}> {{
                c = {MS}.QLinearConv<channels_last=1, pads=[1,0,1,1]>(x, s, z, w, s, z, s, z)
                y = {MS}.NhwcMaxPool<kernel_shape=[2,2]>(c) }}""",
            weights={"w": np.arange(24, dtype=np.uint8).reshape(3, 2, 2, 2) % 7},
        ),
        case(
            "pads_at_run_time",
            f"""(float[1,2,H,W] x, int64[4] pads) => (y) {{
                y = {MS}.ConvTransposeWithDynamicPads<strides=[2,1]>(x, w, pads, b) }}""",
            weights={"w": (2, 3, 3, 3), "b": (3,)},
            inputs={"pads": [1, 0, 2, 1]},
        ),
        *(_crops(mode, size) for mode in ("bilinear", "nearest") for size in ([4, 3], [1, 2])),
    )


class TestMatrices(Suite):
    cases = (
        case("inverses", f"(float[N,3,3] x) => (y) {{ y = {MS}.Inverse(x) }}", rtol=1e-3),
        case("inverse_of_any_size", f"(double[N,N] x) => (y) {{ y = {MS}.Inverse(x) }}"),
        case(
            "inverse_needs_pivots",
            f"(float16[2,2] x) => (y) {{ y = {MS}.Inverse(x) }}",
            inputs={"x": [[0, 2], [4, 0]]},
        ),
        *(
            case(
                metric,
                f'(float[N,4] x) => (y) {{ y = {MS}.CDist<metric="{metric}">(x, w) }}',
                weights={"w": (5, 4)},
            )
            for metric in ("euclidean", "sqeuclidean")
        ),
    )


class TestFusedActivations(Suite):
    cases = (
        case(
            "conv_hard_swish",
            f'{IMAGE} {{ y = {MS}.FusedConv<activation="HardSwish">(x, w) }}',
            weights={"w": (3, 2, 3, 3)},
        ),
        *(
            case(
                name,
                f"""(float[N,3] x) => (y) {{ y = {MS}.FusedGemm<activation="{name}",
                    activation_alpha=2.0, activation_beta=0.5>(x, w) }}""",
                weights={"w": (3, 2)},
            )
            for name in ("Celu", "ParametricSoftplus", "ScaledTanh")
        ),
    )


class TestGates(Suite):
    cases = (
        case(
            "gated_sum_of_silu",
            f"""(float[N,4] x, float[N,1] g, float k) => (y) {{ a = {MS}.ScaledSiLU<alpha=0.5>(x)
                b = {MS}.ScaledSiLU(x, k) y = {MS}.GatedAdd(a, b, g) }}""",
        ),
        *(
            case(
                f"gated_norm_{dtype}",
                f"""({dtype}[N,8] x, {dtype}[N,8] g, {dtype}[4] w) => (y) {{
                    y = {MS}.GatedRMSNorm<activation="{activation}">(x, w, g) }}""",
            )
            for dtype, activation in (("float", "silu"), ("float16", "sigmoid"))
        ),
        case(
            "decay_and_rate",
            f"""(float[1,T,3] a, float[1,T,3] b) => (decay, rate) {{
                decay, rate = {MS}.LinearAttentionGate(a, shift, scale, b) }}""",
            weights={"shift": (3,), "scale": (3,)},
        ),
        case(
            "streams_side_by_side",
            f"""(float[N,6] x, float[N,2] before, float[N,2,3] after, float[N,2,2] m) => (y, z) {{
                n = {MS}.BranchwiseRMSNorm<num_branches=2>(x, w)
                h = {MS}.HyperConnectionPreMix<num_branches=2, reduction_scale=0.5>(n, before)
                z = {MS}.HyperConnectionPreMix<num_branches=2>(n, x)
                y = {MS}.HyperConnectionPostMix<num_branches=2>(x, h, after, m) }}""",
            weights={"w": (6,)},
        ),
        case(
            "streams_on_an_axis",
            f"""(float[N,2,3] x, float[N,2,1] before, float[N,2] after) => (y) {{
                n = {MS}.BranchwiseRMSNorm(x, w) h = {MS}.HyperConnectionPreMix(n, before)
                y = {MS}.HyperConnectionPostMix(x, h, after) }}""",
            weights={"w": (3,)},
        ),
        case(
            "engram",
            f"""(float[1,T,2,4] k, float[1,T,2,4] q, float[1,T,4] v) => (y, normed) {{
                y, normed = {MS}.EngramGate(k, q, v, a, b, c) }}""",
            weights=dict.fromkeys("abc", (2, 4)),
        ),
    )
