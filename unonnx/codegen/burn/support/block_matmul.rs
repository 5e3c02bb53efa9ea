/// `x` times packed codes `[outputs, blocks, bytes]`. Only some rows are floats at a time.
fn block_matmul<const D: usize>(
    x: Tensor<D>,
    weight: Tensor<3, Int>,
    scale: Tensor<2>,
    zero_point: Option<Tensor<2, Int>>,
    bits: usize,
) -> Tensor<D> {
    if let Some(y) = kernels::block_matmul(&x, &weight, &scale, &zero_point, bits) {
        return y;
    }
    let [outputs, blocks, _] = weight.dims();
    let mut shape = x.dims();
    let inputs = core::mem::replace(&mut shape[D - 1], outputs);
    if shape.contains(&0) {
        return Tensor::empty(shape, (&x.device(), x.dtype()));
    }
    let dtype = x.dtype();
    let columns = x.cast(FloatDType::F32).reshape([-1, inputs as i64]).transpose();
    let zeros = zero_point.map(|packed| split_bytes(packed, bits).cast(FloatDType::F32));
    let product = |start: usize| {
        let rows = start..outputs.min(start + 256);
        let codes = split_bytes(weight.clone().slice_dim(0, rows.clone()), bits);
        let codes = codes.cast(FloatDType::F32);
        let steps = match zeros.clone() {
            Some(zeros) => codes - zeros.slice([rows.clone(), 0..blocks]).unsqueeze_dim(2),
            None => codes - (1 << (bits - 1)),
        };
        let scale = scale.clone().slice_dim(0, rows).cast(FloatDType::F32);
        (steps * scale.unsqueeze_dim(2)).flatten::<2>(1, 2).matmul(columns.clone())
    };
    let products = (0..outputs).step_by(256).map(product).collect();
    Tensor::cat(products, 0).transpose().reshape(shape).cast(dtype)
}
