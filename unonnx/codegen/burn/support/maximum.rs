/// Like `max_pair`, which would drop a NaN in `b`.
fn maximum<const D: usize>(a: Tensor<D>, b: Tensor<D>) -> Tensor<D> {
    a.max_pair(b.clone()).mask_where(b.clone().is_nan(), b)
}
