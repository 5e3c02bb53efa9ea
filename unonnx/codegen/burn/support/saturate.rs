/// The nearest codes that the dtype of `zero_point` can hold. Ties go to even.
fn saturate<const D: usize, const Z: usize>(
    x: Tensor<D>,
    zero_point: Tensor<Z, Int>,
) -> Tensor<D, Int> {
    let (dtype, low, high) = match zero_point.dtype() {
        DType::I8 => (IntDType::I8, -128.0, 127.0),
        DType::U8 => (IntDType::U8, 0.0, 255.0),
        DType::I16 => (IntDType::I16, -32768.0, 32767.0),
        _ => (IntDType::U16, 0.0, 65535.0),
    };
    let shifted = x.round() + zero_point.cast(FloatDType::F32).unsqueeze();
    shifted.clamp(low, high).cast(dtype)
}
