/// Like `matmul`, which can't take a batch of no matrices.
fn matmul_or_empty<const D: usize, K: Numeric>(a: Tensor<D, K>, b: Tensor<D, K>) -> Tensor<D, K> {
    let (left, right) = (a.dims(), b.dims());
    let shape: [usize; D] = core::array::from_fn(|axis| {
        let is_right = axis == D - 1 || (axis < D - 2 && left[axis] == 1);
        if is_right { right[axis] } else { left[axis] }
    });
    let options = (&a.device(), a.dtype());
    if shape.contains(&0) { Tensor::empty(shape, options) } else { a.matmul(b) }
}
