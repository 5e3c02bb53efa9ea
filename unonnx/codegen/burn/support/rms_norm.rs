fn rms_norm<const D: usize>(x: Tensor<D>, weight: Tensor<1>, epsilon: f64) -> Tensor<D> {
    let mean_square = x.clone().cast(FloatDType::F32).square().mean_dim(D - 1);
    let spread = (mean_square + epsilon).sqrt().cast(x.dtype());
    x / spread * weight.unsqueeze()
}
