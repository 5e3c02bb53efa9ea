/// The 8-bit codes, scale and zero point for a range that covers `x` and zero.
fn dynamic_quantize<const D: usize>(x: Tensor<D>) -> (Tensor<D>, Tensor<1>, Tensor<1, Int>) {
    let (low, high) = if x.dims().contains(&0) {
        (x.clone().sum(), x.clone().sum())
    } else {
        let (least, most) = (x.clone().min(), x.clone().max());
        (least.clamp_max(0.0), most.clamp_min(0.0))
    };
    let (low, high) = (low.detach(), high.detach());
    let span = high - low.clone();
    let scale = (span.clone() / 255.0).mask_fill(span.equal_scalar(0.0), 1.0);
    let offset = (-low / scale.clone()).round().clamp(0.0, 255.0);
    let zero_point = offset.cast(IntDType::U8);
    let codes = quantize(x, scale.clone(), zero_point.clone());
    (codes, scale, zero_point)
}
