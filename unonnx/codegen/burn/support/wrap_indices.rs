/// Counts negative indices from the end of an axis of this size.
fn wrap_indices<const D: usize>(indices: Tensor<D, Int>, size: usize) -> Tensor<D, Int> {
    let is_negative = indices.clone().lower_scalar(0);
    indices.clone().mask_where(is_negative, indices + size as i64)
}
