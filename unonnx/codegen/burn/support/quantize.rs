fn quantize<const D: usize, const S: usize, const Z: usize>(
    x: Tensor<D>,
    scale: Tensor<S>,
    zero_point: Tensor<Z, Int>,
) -> Tensor<D> {
    saturate(x / scale.unsqueeze(), zero_point)
}
