/// Like `layer.forward`, which can't take a batch of no matrices.
fn linear<const D: usize>(layer: &Linear, x: Tensor<D>) -> Tensor<D> {
    let mut shape = x.dims();
    shape[D - 1] = layer.weight.dims()[1];
    let options = (&x.device(), x.dtype());
    if shape.contains(&0) { Tensor::empty(shape, options) } else { layer.forward(x) }
}
