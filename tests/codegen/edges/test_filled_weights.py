"""Weights that the graph fills in have no place in the file, and so are no parameters."""

from tests.codegen.harness.cases import case
from tests.codegen.harness.suite import Suite

FILLS = """four = Constant<value = int64[1] {4}>()  zeros = ConstantOfShape(four)
ones = ConstantOfShape<value = float[1] {1}>(four)  k = Constant<value = float {0.3}>()"""


def filled(name, shape, steps, outputs="y", **weights):
    return case(name, f"(float[{shape}] x) => ({outputs}) {{ {FILLS} {steps} }}", weights=weights)


class TestFilledWeights(Suite):
    cases = (
        filled("layer_norm", "N,4", "y = LayerNormalization(x, w, zeros)", w=(4,)),
        filled("batch_norm", "N,4,3", "y = BatchNormalization(x, ones, w, zeros, ones)", w=(4,)),
        filled("instance_norm", "N,4,3", "y = InstanceNormalization(x, w, zeros)", w=(4,)),
        filled("conv", "N,4,3", "y = Conv(x, w, ones)", w=(4, 4, 1)),
        filled("gemm", "N,4", "z = Gemm(x, w, ones)  y = PRelu(z, zeros)", w=(4, 4)),
        filled("no_gradient", "N,4", "v = Mul(w, k)  z = MatMul(x, v)  y = ArgMax(z)", w=(4, 4)),
        filled("as_an_output", "N", "y = Mul(w, k)  z = Neg(x)", "y, z", w=(9, 4)),
        filled(
            "half_a_bias",
            "T,N,3",
            """axis = Constant<value = int64[1] {0}>()  row = Unsqueeze(zeros, axis)
            b = Concat<axis = 1>(c, row)  y = LSTM<hidden_size = 1>(x, w, r, b)""",
            w=(1, 4, 3),
            r=(1, 4, 1),
            c=(1, 4),
        ),
    )
