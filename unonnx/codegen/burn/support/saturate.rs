/// The nearest codes that the dtype of `zero_point` can hold. Ties go to even.
/// They are floats, so that a gradient passes straight through the rounding.
fn saturate<const D: usize, const Z: usize>(x: Tensor<D>, zero_point: Tensor<Z, Int>) -> Tensor<D> {
    let (low, high) = match zero_point.dtype() {
        DType::I8 => (-128.0, 127.0),
        DType::U8 => (0.0, 255.0),
        DType::I16 => (-32768.0, 32767.0),
        _ => (0.0, 65535.0),
    };
    let zero: Tensor<D> = zero_point.cast(FloatDType::F32).unsqueeze();
    let codes = (x.clone().detach().round() + zero.clone()).clamp(low, high);
    // With a margin, since the largest values round to the very ends of the range.
    let passing = (x + zero).clamp(low - 0.6, high + 0.6);
    codes + (passing.clone() - passing.detach())
}
