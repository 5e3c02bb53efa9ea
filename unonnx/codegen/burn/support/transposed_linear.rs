/// Like `module::linear`, for a weight of shape `[outputs, inputs]`.
fn transposed_linear<const D: usize>(
    x: Tensor<D>,
    weight: Tensor<2>,
    bias: Option<Tensor<1>>,
) -> Tensor<D> {
    let mut shape = x.dims();
    shape[D - 1] = weight.dims()[0];
    if shape.contains(&0) {
        return Tensor::empty(shape, (&x.device(), x.dtype()));
    }
    // On the CPU this is much faster than transposing the weight.
    let y = weight.matmul(x.flatten::<2>(0, D - 2).transpose()).transpose().reshape(shape);
    if let Some(bias) = bias { y + bias.unsqueeze() } else { y }
}
