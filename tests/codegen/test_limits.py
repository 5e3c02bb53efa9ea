import numpy as np
import pytest
from onnx import helper, numpy_helper

from tests.codegen.harness import model_of, source_of
from unonnx.errors import ConversionError

_HEADER = '<domain: "local", opset_import: ["" : 21, "local" : 1]>'


def test_functions_that_multiply_are_refused_before_they_are_expanded():
    doubling = (
        f"{_HEADER} f{n} (x) => (y) {{ a = local.f{n + 1}(x)  y = local.f{n + 1}(a) }}"
        for n in range(40)
    )
    functions = f"{' '.join(doubling)} {_HEADER} f40 (x) => (y) {{ y = Relu(x) }}"
    model = model_of("(float[2] x) => (y) { y = local.f0(x) }", functions=functions)
    with pytest.raises(ConversionError, match="nodes, and the limit is 500,000"):
        source_of(model)


def test_a_function_that_calls_itself_is_refused():
    functions = f"{_HEADER} f (x) => (y) {{ y = local.f(x) }}"
    with pytest.raises(ConversionError, match="call each other more than 64 deep"):
        source_of(model_of("(float[2] x) => (y) { y = local.f(x) }", functions=functions))


def _nested(depth):
    body = "v0 = Relu(x)"
    for n in range(depth):
        branches = (
            f"then_branch = t () => (v{n}) {{ {body} }}, else_branch = e () => (w) {{ w = Neg(x) }}"
        )
        body = f"v{n + 1} = If<{branches}>(c)"
    return model_of(f"(float[2] x, bool c) => (v{depth}) {{ {body} }}")


def test_nesting_is_limited():
    assert "F.relu(x)" in source_of(_nested(16))
    with pytest.raises(ConversionError, match="nest 17 deep, and the limit is 16"):
        source_of(_nested(17))


@pytest.mark.parametrize(
    ("shape", "index", "reason"),
    [([2**20, 2**20], 0, "once dense, and the limit is"), ([4], 9, "don't fit its shape")],
)
def test_a_sparse_tensor_that_can_not_be_made_dense_is_refused(shape, index, reason):
    model = model_of("(float[1] x) => (y) { y = Add(x, w) }")
    values = numpy_helper.from_array(np.float32([1]), "w")
    indices = numpy_helper.from_array(np.int64([index]))
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(values, indices, shape))
    with pytest.raises(ConversionError, match=reason):
        source_of(model)
