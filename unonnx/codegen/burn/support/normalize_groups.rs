/// Like `layer.forward`, which can't take an empty tensor.
fn normalize_groups<const D: usize>(layer: &GroupNorm, x: Tensor<D>) -> Tensor<D> {
    if x.dims().contains(&0) { x } else { layer.forward(x) }
}
