fn fake_quantize<const D: usize, const S: usize, const Z: usize>(
    x: Tensor<D>,
    scale: Tensor<S>,
    zero_point: Tensor<Z, Int>,
) -> Tensor<D> {
    let codes = quantize(x, scale.clone(), zero_point.clone());
    (codes - zero_point.cast(FloatDType::F32).unsqueeze()) * scale.unsqueeze()
}
