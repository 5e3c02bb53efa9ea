/// `x`, rounded to 8 bits over its whole range, times 8-bit codes `[inputs, outputs]`.
fn int8_matmul<const D: usize>(
    x: Tensor<D>,
    weight: Tensor<2, Int>,
    scale: Tensor<1>,
    zero_point: Option<Tensor<1, Int>>,
) -> Tensor<D> {
    if let Some(y) = kernels::int8_matmul(&x, &weight, &scale, &zero_point) {
        return y;
    }
    let mut shape = x.dims();
    let inputs = core::mem::replace(&mut shape[D - 1], weight.dims()[1]);
    if shape.contains(&0) {
        return Tensor::empty(shape, (&x.device(), x.dtype()));
    }
    let (codes, step, zero) = dynamic_quantize(x.reshape([-1, inputs as i64]));
    let steps = codes - zero.cast(FloatDType::F32).unsqueeze();
    let mut matrix = weight.cast(FloatDType::F32);
    if let Some(zero_point) = zero_point {
        matrix = matrix - zero_point.cast(FloatDType::F32).unsqueeze();
    }
    (steps.matmul(matrix) * (step * scale).unsqueeze()).reshape(shape)
}
