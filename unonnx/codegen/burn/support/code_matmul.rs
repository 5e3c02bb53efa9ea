fn code_matmul<const D: usize, const A: usize, const B: usize>(
    a: Tensor<D>,
    a_zero_point: Tensor<A, Int>,
    b: Tensor<D>,
    b_zero_point: Tensor<B, Int>,
) -> Tensor<D> {
    let a = a - a_zero_point.cast(FloatDType::F32).unsqueeze();
    matmul_or_empty(a, b - b_zero_point.cast(FloatDType::F32).unsqueeze())
}
