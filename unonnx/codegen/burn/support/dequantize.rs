fn dequantize<const D: usize, const S: usize, const Z: usize>(
    codes: Tensor<D, Int>,
    scale: Tensor<S>,
    zero_point: Tensor<Z, Int>,
) -> Tensor<D> {
    let steps = codes.cast(FloatDType::F32) - zero_point.cast(FloatDType::F32).unsqueeze();
    steps.cast(scale.dtype()) * scale.unsqueeze()
}
