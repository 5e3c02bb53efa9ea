"""Files that break a rule of the format, and that onnxruntime runs all the same."""

import numpy as np
from onnx import helper, numpy_helper

from tests.codegen.harness import Suite, case

MATRIX = "(float[N,3] x) => (y)"


def _importing(made, **versions):
    del made.model.opset_import[:]
    for domain, version in versions.items():
        name = "com.microsoft" if domain == "microsoft" else ""
        made.model.opset_import.add(domain=name, version=version)
    return made


def _with_attribute(made, name):
    made.model.graph.node[0].attribute.append(helper.make_attribute(name, "a note"))
    return made


def _old(made):
    made.model.ir_version = 3
    return made


def _weight_among_the_inputs_of_a_body():
    made = case(
        "weight_among_the_inputs_of_a_body",
        """(float[3] x, int64 n) => (y) { y = Loop(n, "", x) <body = b
            (int64 i, bool go, float[3] v) => (bool go, float[3] next) { next = Add(v, w) }> }""",
        opset=9,
        inputs={"n": 2},
    )
    body = made.model.graph.node[0].attribute[0].g
    body.initializer.append(numpy_helper.from_array(np.float32([1, 2, 3]), "w"))
    body.input.append(helper.make_tensor_value_info("w", 1, [3]))
    return _old(made)


class TestSloppyFiles(Suite):
    cases = (
        _importing(
            case("contrib_not_imported", f"{MATRIX} {{ y = com.microsoft.Gelu(x) }}"), default=17
        ),
        _importing(
            case("default_not_imported", "(float[N,3,2] x) => (y) { y = Softmax(x) }"), microsoft=1
        ),
        _with_attribute(case("private_attribute", f"{MATRIX} {{ y = Relu(x) }}"), "__origin"),
        _with_attribute(
            case(
                "unchecked_attribute",
                f"{MATRIX} {{ y = LayerNormalization(x, w) }}",
                weights={"w": (3,)},
            ),
            "origin",
        ),
        _weight_among_the_inputs_of_a_body(),
        _old(
            case(
                "old_opset_with_unlisted_weights",
                "(float[N,2,3,3] x) => (y) { c = Conv(x, w) y = Reshape<shape=[0, -1]>(c) }",
                opset=4,
                weights={"w": (3, 2, 2, 2)},
            )
        ),
        case("bound_in_a_vector", "(float x, float[1] low) => (y) { y = Clip(x, low) }"),
        case(
            "rounding_left_empty",
            '(float[1,1,H,W] x) => (y) { y = Resize<nearest_mode="">(x, "", scales) }',
            weights={"scales": np.float32([1, 1, 1.7, 0.6])},
        ),
        case(
            "cubic_upsampling",
            """(float[1,1,H,W] x) => (y) {
                y = Upsample<mode="cubic", scales=[1.0, 1.0, 2.0, 1.5]>(x) }""",
            opset=7,
        ),
        case(
            "statistics_that_nothing_reads",
            "(float[N,2,3] x) => (y) { y, a, b, c, d = BatchNormalization(x, s, t, m, v) }",
            opset=9,
            weights={name: np.float32([1, 2]) for name in "stmv"},
        ),
    )
