/// Like `reshape`, which would read a size of 0 as "keep this axis".
fn reshape_exactly<const D: usize, const N: usize, K: Basic>(
    x: Tensor<D, K>,
    shape: [usize; N],
) -> Tensor<N, K> {
    let options = (&x.device(), x.dtype());
    if shape.contains(&0) { Tensor::empty(shape, options) } else { x.reshape(shape) }
}
