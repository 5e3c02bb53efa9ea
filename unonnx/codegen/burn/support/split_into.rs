/// Neighbouring parts of `x` along `axis`, one for each of `sizes`.
fn split_into<const N: usize, const D: usize, K: Basic>(
    x: Tensor<D, K>,
    sizes: [usize; N],
    axis: usize,
) -> [Tensor<D, K>; N] {
    let mut end = 0;
    sizes.map(|size| {
        end += size;
        x.clone().slice_dim(axis, end - size..end)
    })
}
