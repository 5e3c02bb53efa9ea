/// Applies a function along `axis`, which Burn can't do when that axis is empty.
fn unless_empty<const D: usize>(
    function: impl Fn(Tensor<D>, usize) -> Tensor<D>,
    x: Tensor<D>,
    axis: usize,
) -> Tensor<D> {
    if x.dims()[axis] == 0 { x } else { function(x, axis) }
}
