/// The order that sorts `x` along `axis`. Unlike `argsort`, it keeps equal elements in turn.
fn stable_argsort<const D: usize, K: Ordered>(
    x: Tensor<D, K>,
    axis: usize,
    descending: bool,
) -> Tensor<D, Int> {
    let shape = x.dims();
    let length = shape[axis];
    if length == 1 || shape.contains(&0) {
        return Tensor::zeros(shape, (&x.device(), DType::I64));
    }
    let (sorted, order) = if descending {
        x.sort_descending_with_indices(axis)
    } else {
        x.sort_with_indices(axis)
    };
    let first = sorted.clone().slice_dim(axis, ..1);
    let previous = Tensor::cat(vec![first, sorted.clone().slice_dim(axis, ..length - 1)], axis);
    let ranks = sorted.not_equal(previous).cast(IntDType::I64).cumsum(axis);
    (ranks * length as i64 + order.cast(IntDType::I64)).sort(axis) % length as i64
}
