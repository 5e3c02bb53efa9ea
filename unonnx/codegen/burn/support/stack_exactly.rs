/// Like `Tensor::stack`, which can't put its new axis before an empty one.
fn stack_exactly<const D: usize, const N: usize, K: Basic>(
    items: Vec<Tensor<D, K>>,
    axis: usize,
) -> Tensor<N, K> {
    let parts = items.into_iter().map(|x| x.unsqueeze_dim::<N>(D).movedim(D, axis));
    Tensor::cat(parts.collect(), axis)
}
