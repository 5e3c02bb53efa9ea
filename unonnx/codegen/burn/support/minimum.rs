/// Like `min_pair`, which would drop a NaN in `b`.
fn minimum<const D: usize>(a: Tensor<D>, b: Tensor<D>) -> Tensor<D> {
    a.min_pair(b.clone()).mask_where(b.clone().is_nan(), b)
}
