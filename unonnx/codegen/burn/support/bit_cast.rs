/// The same bits as another type of the same width.
fn bit_cast<const D: usize, A: Basic, B: Basic>(x: Tensor<D, A>, dtype: DType) -> Tensor<D, B> {
    let (shape, device) = (x.shape(), x.device());
    let data = TensorData::from_bytes(x.into_data().into_bytes(), shape, dtype);
    Tensor::from_data(data, (&device, dtype))
}
